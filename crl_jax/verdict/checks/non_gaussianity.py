"""Are the latents Gaussian within each environment?"""

from collections.abc import Iterator, Sequence

import numpy as np

from crl_jax.verdict.evidence import squared_mean
from crl_jax.verdict.finding import Case, Finding, measured

_DOUBT, _FAILURE = 0.02, 0.2
_FEWEST_ROWS = 40


def measure(noise: np.ndarray) -> float:
    """Estimate the negentropy per dimension of `noise` (rows, k), from third and fourth moments.

    Moments of pairs are included, since a fold shows as one term's spread depending on another.
    """
    n, k = noise.shape
    x = np.clip((noise - noise.mean(0)) / (noise.std(0) + 1e-12), -4, 4)
    even, own = (
        (x**2 - 1) / 2**0.5,
        np.array([(x**3 - 3 * x) / 6**0.5, (x**4 - 6 * x**2 + 3) / 24**0.5]),
    )
    total = squared_mean(own.sum(1), (own**2).sum(1), n).sum()
    for other, weight in ((x, 1.0), (even, 0.5)):
        pairs = squared_mean(even.T @ other, (even**2).T @ other**2, n)
        total += weight * (pairs.sum() - pairs.trace())
    return float(total / 2 / k)


def measure_each(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return (groups,). Those with too few rows for fourth moments are measured together."""
    small = [rows for rows in groups if len(rows) < _FEWEST_ROWS]
    shared = measure(np.concatenate(small)) if small else 0.0
    return np.array([shared if len(rows) < _FEWEST_ROWS else measure(rows) for rows in groups])


def check(case: Case) -> Iterator[Finding]:
    found = case.evidence
    skew = found.typical(found.non_gaussianity)
    yield measured(
        "non_gaussianity",
        skew,
        (_DOUBT + found.allowance, _FAILURE + found.allowance),
        f"The latents are not Gaussian within environments (negentropy {skew:.3f}), as the method "
        "assumes. Look at their distributions, normalise skewed features, and split mixed "
        "populations.",
    )
