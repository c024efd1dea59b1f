"""Does every mechanism stay as it is, in every environment that spares it?

`misfit` asks that of the average, on held-out rows. All rows can tell it of each one.
"""

import numpy as np

from crl_jax.verdict import null
from crl_jax.verdict.evidence import Evidence

MOST_ROWS = 3000
_FLOOR = 0.055
# An encoder of the features learns few rows by heart. It adds so many errors of estimation.
_OVERFIT = 5


def measure(noise: np.ndarray, d: int) -> float:
    """Return the most that one of the first `d` of `noise` (rows, k) is off white, in half nats."""
    n, k = noise.shape
    x = np.clip(noise, -4, 4)
    off = np.atleast_2d(np.cov(x.T)) - np.eye(k)
    each = x.mean(0) ** 2 + (off**2).sum(1) - off.diagonal() ** 2 / 2
    return float(each[:d].max() - (k + 1) / n)


def ratios(found: Evidence, largest: np.ndarray) -> np.ndarray:
    """Divide each environment's `measure` (environments,) by the most that a sound fit gives."""
    k, rows = found.dimensions, np.minimum(found.rows, MOST_ROWS)
    # A learned law magnifies the encoder's error at a sharp edge.
    floor = _FLOOR * found.growth * found.leeway * (1 + (found.shaped > 0))
    chance = null.excess(k + 1, k * len(rows)) / rows
    overfit = _OVERFIT * found.estimation * (found.through_noise is None)
    return largest / (null.bound(floor, chance) + overfit)
