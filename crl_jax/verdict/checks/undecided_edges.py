"""Can the data decide the edges? A model can fit well while its faint ones are a toss-up."""

from collections.abc import Iterator

import numpy as np

from crl_jax.verdict.finding import Case, Finding, measured

# The wrong entries to be expected, per latent. One open pair alone is no doubt.
_DOUBT, _FEWEST_LATENTS = 0.22, 5
_NAMED = 3


def check(case: Case) -> Iterator[Finding]:
    if (closer := case.evidence.scrutiny) is None or (wrong := closer.undecided) is None:
        return
    pairs = np.triu(wrong + wrong.T)
    worst = np.argsort(-pairs, axis=None)[: min(_NAMED, (pairs > pairs.max() / 4).sum())]
    names = (f"{case.names[at // case.d]!r} and {case.names[at % case.d]!r}" for at in worst)
    rows = case.evidence.rows[1:][case.evidence.active].min()
    yield measured(
        "undecided_edges",
        float(wrong.sum()) / max(case.d, _FEWEST_LATENTS),
        (_DOUBT, np.inf),
        f"The data barely decide some edges, most of all between {'; '.join(names)}. Expect about "
        f"{wrong.sum():.0f} wrong entries in the graph, or more. Those edges are faint for the "
        f"{rows:,.0f} rows of the smallest intervention. Add rows, or interventions that move a "
        "latent's mean and narrow its spread; or try mechanisms='nonlinear'.",
        claim="graph",
    )
