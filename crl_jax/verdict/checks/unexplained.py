"""Is what the decoder misses only noise? If neighbouring rows share it, the latents are wrong."""

from collections.abc import Iterator

import numpy as np

from crl_jax.support.spacing import spaced
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.finding import Case, Finding, measured

ROWS, _ASKED = 4000, 500
DOUBT, _FAILURE = 0.03, 0.05


def measure(x: np.ndarray, residual: np.ndarray) -> float:
    """Return the variance of `residual` that a row's neighbour in `x` shares, both (rows, p).

    Half of the features choose the neighbour and the others are compared, so that noise gives 0.
    """
    if x.shape[1] < 2:
        return 0.0
    asked, half = spaced(np.arange(len(x)), _ASKED), x[:, ::2]
    distance = (half**2).sum(1) - 2 * half[asked] @ half.T
    distance[np.arange(len(asked)), asked] = np.inf
    return float((residual[asked, 1::2] * residual[distance.argmin(1), 1::2]).mean())


def is_found(found: Evidence) -> bool:
    return found.scrutiny is not None and (found.scrutiny.unexplained or 0) > DOUBT


def check(case: Case) -> Iterator[Finding]:
    found = case.evidence
    if found.scrutiny is not None and (share := found.scrutiny.unexplained) is not None:
        # Missing latents are the other way to leave structure behind, and do less harm.
        failure = np.inf if found.missing_dimensions else _FAILURE
        yield measured(
            "unexplained",
            share,
            (DOUBT, failure),
            f"The decoder misses {found.reconstruction:.0%} of the variance, and that is not all "
            "noise: neighbouring rows share it. The fit is a bad optimum, or has too few "
            "dimensions for this mixing. Train for more steps, or raise n_context.",
            claim="targets",
        )
