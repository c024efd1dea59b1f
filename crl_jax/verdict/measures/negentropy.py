"""Are the latents Gaussian within each environment?"""

from collections.abc import Sequence

import numpy as np

from crl_jax.infer.goodness import negentropy

_FEWEST_ROWS = 40


def measure_each(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return (groups,). Those with too few rows for fourth moments are measured together."""
    small = [rows for rows in groups if len(rows) < _FEWEST_ROWS]
    shared = negentropy(np.concatenate(small)) if small else 0.0
    return np.array([shared if len(rows) < _FEWEST_ROWS else negentropy(rows) for rows in groups])
