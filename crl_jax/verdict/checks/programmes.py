"""Latents without a graph: does each intervention act along one, and how well is it measured?"""

from collections.abc import Iterator

from crl_jax.discover.grouping import ALIKE
from crl_jax.verdict.checks import reliability
from crl_jax.verdict.evidence import NoisyEvidence
from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding, measured

_CLOSE = 0.85
_DOUBT, _FAILURE = 0.1, 0.5


def check(case: Case[NoisyEvidence]) -> Iterator[Finding]:
    found = case.evidence
    yield Finding(
        DOUBTFUL,
        f"No graph is claimed: {found.no_graph}. Each latent is instead a programme: the whole "
        "change, direct and downstream, that its interventions make.",
        no_graph=True,
    )
    placed = found.targets >= 0
    loose, astray = placed & (found.fit < _CLOSE), placed & (found.fit < ALIKE)
    yield measured(
        "loosely_placed",
        float(max(min(loose.sum() / placed.sum(), _FAILURE), astray.sum() / placed.sum())),
        (_DOUBT, _FAILURE),
        f"{case.name(loose)} also move the data beside the latent that each is placed on. They may "
        "have several targets. Take their latent as the nearest one, and measure more features.",
        claim="targets",
    )
    if (missed := found.certain & ~placed).any():
        yield Finding(
            DOUBTFUL,
            f"{case.name(missed)} clearly act, but along none of the latents, so some are missing. "
            "Allow more with n_latents, or measure more features.",
            claim="targets",
        )
    if (unplaced := found.active & ~placed & ~missed).any():
        yield Finding(OK, f"{case.name(unplaced)} had an effect, but too faint a one to place.")
    if not found.active.all():
        yield Finding(OK, f"No effect was found for {case.name(~found.active)}.")
    yield from reliability.of_factors(case, found.reliability)
