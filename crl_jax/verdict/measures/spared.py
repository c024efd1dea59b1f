"""Does every mechanism stay as it is, in every environment that spares it?

`misfit` asks that of the average, on held-out rows. All rows can tell it of each one.
"""

from typing import Any

import numpy as np

from crl_jax.verdict import null
from crl_jax.verdict.evidence import Evidence

MOST_ROWS = 3000
_FLOOR = 0.055
# An encoder of the features learns few rows by heart. It adds so many errors of estimation.
_OVERFIT = 5


def measure(noise: Any, d: int) -> Any:
    """Return the most that one of the first `d` of `noise` (rows, k) is off white, in half nats."""
    n, k = noise.shape
    x = noise.clip(-4, 4)
    x = x - (mean := x.mean(0))
    off = x.T @ x / (n - 1) - np.eye(k)
    each = mean**2 + (off**2).sum(1) - off.diagonal() ** 2 / 2
    return each[:d].max() - (k + 1) / n


def ratios(found: Evidence, largest: np.ndarray) -> np.ndarray:
    """Divide each environment's `measure` (environments,) by the most that a sound fit gives."""
    k, rows = found.dimensions, np.minimum(found.rows, MOST_ROWS)
    # A learned law magnifies the encoder's error at a sharp edge.
    floor = _FLOOR * found.growth * found.leeway * (1 + (found.shaped > 0))
    chance = null.excess(k + 1, k * len(rows)) / rows
    overfit = _OVERFIT * found.estimation * (found.through_noise is None)
    return largest / (null.bound(floor, chance) + overfit)
