"""Are the noise terms skewed, alone or together? All rows show far less of it than held-out ones.

An encoder can bend the boundary of a lost sign until no direction has a short tail. This stays.
"""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from crl_jax.verdict import null
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.finding import Case

# In nats per latent. A sound encoder's error grows in proportion past this many latents.
_FLOOR, _FEW = 0.005, 5
# The moments grow with the cube of the latents, and chance is chi-squared only in enough rows.
_MOST_LATENTS, _ROWS_A_LATENT = 20, 20


class Skew(NamedTuple):
    """In nats per latent: what lies beyond the mean of chance, and the most that chance adds."""

    value: float
    chance: float


def _mardia(noise: np.ndarray) -> float:
    """Return Mardia's statistic of skewness of `noise` (rows, d)."""
    white = np.linalg.svd(noise - noise.mean(0), full_matrices=False)[0] * len(noise) ** 0.5
    # A few far rows would decide it.
    farthest = noise.shape[1] ** 0.5 + 2.5
    x = white * farthest / np.linalg.norm(white, axis=1, keepdims=True).clip(farthest)
    return float(sum((((x.T * column) @ x) ** 2).sum() for column in x.T) / 6 / len(x))


def measure(groups: Sequence[np.ndarray]) -> Skew | None:
    """Pool the noise terms (rows, d) of each environment that has enough rows."""
    d = groups[0].shape[1]
    groups = [noise for noise in groups if len(noise) >= _ROWS_A_LATENT * (d + 1)]
    if d > _MOST_LATENTS or not groups:
        return None
    freedom, scale = len(groups) * comb(d + 2, 3), 2 * d * sum(map(len, groups))
    return Skew((sum(map(_mardia, groups)) - freedom) / scale, null.excess(freedom) / scale)


def ratio(case: Case[Evidence]) -> float:
    """Divide the skew by the most that a sound fit gives. It is 0 where none was measured."""
    if (closer := case.evidence.all_rows) is None or (skew := closer.skew) is None:
        return 0.0
    # A learned law magnifies the encoder's error at a sharp edge.
    floor = _FLOOR * case.evidence.leeway * max(case.d / _FEW, 1) * (1 + (case.evidence.shaped > 0))
    return float(skew.value / null.bound(floor, skew.chance))
