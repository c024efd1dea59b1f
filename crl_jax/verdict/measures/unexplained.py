"""Is what the decoder misses only noise? If neighbouring rows share it, the latents are wrong."""

from typing import Any

import numpy as np

from crl_jax.support.either import library
from crl_jax.support.spacing import spaced
from crl_jax.verdict.evidence import Evidence

ROWS, _ASKED = 4000, 500
DOUBT = 0.03


def measure(x: Any, residual: Any) -> Any:
    """Return the variance of `residual` that a row's neighbour in `x` shares, both (rows, p).

    Half of the features choose the neighbour and the others are compared, so that noise gives 0.
    """
    if x.shape[1] < 2:
        return 0.0
    asked, half = spaced(np.arange(len(x)), _ASKED), x[:, ::2]
    distance = (half**2).sum(1) - 2 * half[asked] @ half.T
    distance += np.float32(1e30) * (library(x).arange(len(x)) == asked[:, None])
    return (residual[asked, 1::2] * residual[distance.argmin(1), 1::2]).mean()


def is_found(found: Evidence) -> bool:
    return found.all_rows is not None and (found.all_rows.unexplained or 0) > DOUBT
