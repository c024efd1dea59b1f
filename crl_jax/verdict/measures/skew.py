"""Are the noise terms skewed, alone or together? All rows show far less of it than held-out ones.

An encoder can bend the boundary of a lost sign until no direction has a short tail. This stays.
"""

from math import comb
from typing import Any, NamedTuple

from crl_jax.support.either import library, total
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


def _mardia(noise: Any) -> Any:
    """Return Mardia's statistic of skewness of `noise` (rows, d)."""
    (n, d), x = noise.shape, (noise - noise.mean(0)).T
    values, axes = library(x).linalg.eigh(x @ x.T / n)
    x = (axes / values.clip(1e-12) ** 0.5).T @ x
    # A few far rows would decide it.
    farthest = d**0.5 + 2.5
    x = x * farthest / ((x * x).sum(0) ** 0.5).clip(farthest)
    return (((x[:, None] * x).reshape(-1, n) @ x.T) ** 2).sum() / 6 / n


def measure(groups: Any) -> Skew | None:
    """Pool the noise terms (rows, d) of each environment that has enough rows."""
    d = groups[0].shape[1]
    enough = [noise for noise in groups if len(noise) >= _ROWS_A_LATENT * (d + 1)]
    if d > _MOST_LATENTS or not enough:
        return None
    freedom, scale = len(enough) * comb(d + 2, 3), 2 * d * sum(map(len, enough))
    found = total(_mardia, groups if len(enough) == len(groups) else enough)
    return Skew((found - freedom) / scale, null.excess(freedom) / scale)


def ratio(case: Case[Evidence]) -> float:
    """Divide the skew by the most that a sound fit gives. It is 0 where none was measured."""
    if (closer := case.evidence.all_rows) is None or (skew := closer.skew) is None:
        return 0.0
    # A learned law magnifies the encoder's error at a sharp edge.
    floor = _FLOOR * case.evidence.leeway * max(case.d / _FEW, 1) * (1 + (case.evidence.shaped > 0))
    return float(skew.value / null.bound(floor, skew.chance))
