"""Are the latents Gaussian within each environment?"""

from collections.abc import Iterator, Sequence

import numpy as np

from crl_jax.infer.goodness import negentropy
from crl_jax.verdict.finding import Case, Finding, measured

_DOUBT, _FAILURE = 0.02, 0.2
_FEWEST_ROWS = 40


def measure_each(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return (groups,). Those with too few rows for fourth moments are measured together."""
    small = [rows for rows in groups if len(rows) < _FEWEST_ROWS]
    shared = negentropy(np.concatenate(small)) if small else 0.0
    return np.array([shared if len(rows) < _FEWEST_ROWS else negentropy(rows) for rows in groups])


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
