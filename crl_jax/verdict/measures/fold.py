"""Do the rows end at a boundary that no intervention moves? A mixing that loses a sign builds one.

An encoder stretches a boundary into something like a tail, so distances are measured along the
decoded surface. A bounded law of noise has one too, but it moves with its causes and interventions.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri

_ROWS = 1500
_TAIL, _SMOOTHED, _MOST_ROWS, _FEWEST_ROWS = 0.02, 21, 20_000, 200
# A Gaussian's tail has the depth 1, and half of one has 0.29.
_GAUSSIAN = (np.exp(-(ndtri(_TAIL) ** 2) / 2) / (2 * np.pi) ** 0.5 / _TAIL + ndtri(0.25)) / (
    2 * ndtri(0.75)
)
# The search's starts and steps: in few dimensions, where it is cheap, and in more.
_FEW, _THOROUGH, _QUICK = 6, (6, (0.8, 0.4, 0.4, 0.2, 0.1)), (2, (0.5, 0.2))
# Below this depth an end is abrupt.
_ABRUPT = 0.75


class Boundary(NamedTuple):
    """The most abrupt end of the rows.

    Attributes:
        depth: Of the tail along the decoded surface, as a share of a Gaussian's.
        opposite: The same at the other end. Saturation or a bounded noise shortens both.
        encoded: The same in the representation. A mixing that only saturates leaves it at 1.
        gap: Between the environments' ends, in interquartile ranges.
        moved: The part of that which a fold cannot explain: by an environment that passes the
            others' end, or that stops as abruptly before it.
        latent: The nearest to its direction, or -1 for a context latent.
        modelled: The `encoded` of rows drawn from a model with Gaussian noise, at an abrupt end.
    """

    depth: float
    opposite: float
    encoded: float
    gap: float
    moved: float
    latent: int
    modelled: float = 1.0


def _depth(ranked: np.ndarray) -> float:
    n = len(ranked)
    low, high, tail = ranked[n // 4], ranked[3 * n // 4], ranked[: int(_TAIL * n)].mean()
    return float((low - tail) / max(high - low, 1e-12) / _GAUSSIAN)


class _Surface:
    """Some rows (rows, k) of the nodes, whitened, and the decoder's `metric` (rows, k, k) there."""

    def __init__(self, some: np.ndarray, metric: np.ndarray | None) -> None:
        eye = np.eye(some.shape[1])
        self.colour = np.linalg.cholesky(np.atleast_2d(np.cov(some.T)) + 1e-9 * eye)
        self.whiten, self._inverse = np.linalg.inv(self.colour), None
        self._z = ((some - some.mean(0)) @ self.whiten.T).astype(np.float32)
        # The latents, what is each one's own, and the way in which the decoded volume shrinks.
        self._starts = [*self.colour, *self.whiten.T]
        if metric is not None:
            ridge = (1e-5 * np.einsum("nii", metric).mean() + 1e-12) * eye
            inverse, volume = np.empty(metric.shape, np.float32), np.empty(len(metric))
            # With many latents the metric is large, so it is never copied whole.
            for rows in np.array_split(np.arange(len(metric)), 16):
                part = metric[rows] + ridge
                inverse[rows] = self.whiten @ np.linalg.inv(part) @ self.whiten.T
                volume[rows] = np.linalg.slogdet(part)[1]
            self._inverse = inverse.reshape(len(some), -1)
            self._starts.append(volume @ self._z + 1e-9)

    def profile(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' sorted places (rows,) along `w` (k,), and how far those are decoded."""
        along = self._z @ (w := w.astype(np.float32))
        if self._inverse is None:
            return (ranked := np.sort(along)), ranked
        ranked = along[order := np.argsort(along)]
        slowness = np.log(np.abs(self._inverse @ np.outer(w, w).ravel()) + 1e-30)[order]
        speed = np.exp(-0.5 * uniform_filter1d(slowness, _SMOOTHED))
        return ranked, np.cumsum(np.diff(ranked, prepend=ranked[0]) * speed)

    def _depth(self, w: np.ndarray) -> float:
        return _depth(self.profile(w)[1])

    def _turned(self, w: np.ndarray, steps: Sequence[float]) -> np.ndarray:
        least, eye = self._depth(w), np.eye(len(w))
        for step in steps:
            for axis in (*eye, *-eye):
                if (rival := self._depth(v := w + step * axis)) < least:
                    least, w = rival, v / np.linalg.norm(v)
        return w

    def shallowest(self) -> np.ndarray:
        """Return the direction (k,) whose low end is the most abrupt that a local search finds."""
        starts = [sign * w / np.linalg.norm(w) for w in self._starts for sign in (1, -1)]
        count, steps = _THOROUGH if len(self.colour) <= _FEW else _QUICK
        best = sorted(starts, key=self._depth)[:count]
        return min((self._turned(w, steps) for w in best), key=self._depth)


def some_rows(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Draw (rows, k) from the `groups`, as many as `measure` needs."""
    pooled = np.concatenate(groups)
    return pooled[np.random.default_rng(0).choice(len(pooled), min(_ROWS, len(pooled)), False)]


def measure(
    nodes: Sequence[np.ndarray],
    some: np.ndarray,
    metric: np.ndarray | None,
    d: int,
    draw: Callable[[], np.ndarray] | None = None,
) -> Boundary | None:
    """Search the directions for a boundary, or return None for too few rows.

    Args:
        nodes: (rows, k) in each environment: the `d` latents, then the context.
        some: (rows, k), of those.
        metric: (rows, k, k), the decoder's squared lengths there, or None if it is linear.
        draw: Gives (rows, k), as a model with Gaussian noise has all rows.
    """
    if len(some) < 2 * _FEWEST_ROWS:
        return None
    surface = _Surface(some, metric)
    w, colour, whiten = surface.shallowest(), surface.colour, surface.whiten
    stride, (knots, lengths) = -(-sum(map(len, nodes)) // _MOST_ROWS), surface.profile(w)
    along = [(own[::stride] - some.mean(0)) @ (w @ whiten) for own in nodes]
    arcs = [np.interp(own, knots, lengths) for own in along]
    pooled = np.sort(np.concatenate(arcs))
    small = np.concatenate([own[: len(own) * (len(own) < _FEWEST_ROWS)] for own in arcs])
    large = [np.sort(own) for own in (*arcs, small) if len(own) >= _FEWEST_ROWS]
    if len(large) < 2:
        return None
    ends = np.array([own[int(_TAIL * len(own))] for own in large])
    ends = (ends - np.median(ends)) / max(np.ptp(np.quantile(pooled, [0.25, 0.75])), 1e-12)
    moved = np.abs(ends) * ((ends < 0) | (np.array([_depth(own) for own in large]) < _ABRUPT))
    # One shifted environment lengthens the pooled tail, and one that never nears it its own.
    opposite = min(_depth(-pooled[::-1]), float(np.median([_depth(-own[::-1]) for own in large])))
    nearest = int(np.abs(colour @ w / np.linalg.norm(colour, axis=1)).argmax())
    encoded = _depth(np.sort(np.concatenate(along)))
    return Boundary(
        _depth(pooled),
        opposite,
        encoded,
        np.ptp(ends),
        moved.max(),
        nearest if nearest < d else -1,
        _depth(np.sort(draw() @ (w @ whiten))) if draw and _depth(pooled) < _ABRUPT else 1.0,
    )
