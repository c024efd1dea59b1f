"""Is what the decoder misses only noise? If neighbouring rows share it, the latents are wrong."""

import numpy as np

from crl_jax.support.spacing import spaced
from crl_jax.verdict.evidence import Evidence

ROWS, _ASKED = 4000, 500
DOUBT = 0.03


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
    return found.all_rows is not None and (found.all_rows.unexplained or 0) > DOUBT
