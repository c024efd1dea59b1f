"""Does the fit still look folded after its repairs?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding

# A repair only costs time, so it takes less of a flaw than a doubt does.
_MARGIN = 0.003


def check(case: Case) -> Iterator[Finding]:
    found = case.evidence
    if found.reconstruction is not None and found.flaw > found.usual_flaw + _MARGIN:
        yield Finding(
            DOUBTFUL,
            f"Held-out rows fit the model less well than they do after a sound fit "
            f"({found.flaw:.3f} nats per dimension, against {found.usual_flaw:.3f} at most). "
            "Training may have stopped in a bad optimum, or the latents may not be quite Gaussian. "
            "Compare several restarts, or add rows.",
            last_resort=True,
        )
