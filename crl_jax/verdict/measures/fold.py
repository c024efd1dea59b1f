"""Do the rows end at a boundary that no intervention moves? A mixing that loses a sign builds one.

An encoder stretches a boundary into something like a tail, so distances are measured along the
decoded surface. A bounded law of noise has one too, but it moves with its causes and interventions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from crl_jax.support.either import carry, each, library

_ROWS = 1500
_TAIL, _SMOOTHED, _MOST_ROWS, _FEWEST_ROWS = 0.02, 21, 20_000, 200
# A Gaussian's tail has the depth 1, and half of one has 0.29.
_GAUSSIAN = (np.exp(-(ndtri(_TAIL) ** 2) / 2) / (2 * np.pi) ** 0.5 / _TAIL + ndtri(0.25)) / (
    2 * ndtri(0.75)
)
# The search's starts and steps: in few dimensions, where it is cheap, and in more.
_FEW, _THOROUGH, _QUICK = 6, (6, (0.8, 0.4, 0.4, 0.2, 0.1)), (2, (0.5, 0.2))
# Below this depth an end is abrupt.
ABRUPT = 0.75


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


def _depth(ranked: Any) -> Any:
    n = len(ranked)
    low, high, tail = ranked[n // 4], ranked[3 * n // 4], ranked[: int(_TAIL * n)].mean()
    return (low - tail) / (high - low).clip(1e-12) / _GAUSSIAN


class _Surface:
    """Some rows (rows, k) of the nodes, whitened, and the decoder's `metric` (rows, k, k) there."""

    def __init__(self, some: Any, metric: Any) -> None:
        (n, k), centred, xp = some.shape, some - some.mean(0), library(some)
        self.colour = xp.linalg.cholesky(centred.T @ centred / (n - 1) + 1e-9 * np.eye(k))
        self.whiten, self._inverse, self._xp = xp.linalg.inv(self.colour), None, xp
        self._z = (centred @ self.whiten.T).astype(np.float32)
        # The latents, what is each one's own, and the way in which the decoded volume shrinks.
        self._starts = xp.vstack([self.colour, self.whiten.T])
        if metric is not None:
            ridge = (1e-5 * metric.diagonal(0, 1, 2).mean() * k + 1e-12) * np.eye(k)

            def inverted(part: Any) -> tuple[Any, Any]:
                inverse = self.whiten @ xp.linalg.inv(part + ridge) @ self.whiten.T
                return inverse.astype(np.float32), xp.linalg.slogdet(part + ridge)[1]

            # With many latents the metric is large, so it is never copied whole.
            parts = map(inverted, xp.array_split(metric, -(-metric.size // 1_000_000)))
            inverse, volume = map(xp.concatenate, zip(*parts, strict=True))
            self._inverse = inverse.reshape(n, -1)
            self._starts = xp.vstack([self._starts, volume @ self._z + 1e-9])

    def profile(self, w: Any) -> tuple[Any, Any]:
        """Return the rows' sorted places (rows,) along `w` (k,), and how far those are decoded."""
        xp, along = self._xp, self._z @ (w := w.astype(np.float32))
        if self._inverse is None:
            return (ranked := xp.sort(along)), ranked
        ranked = along[order := xp.argsort(along)]
        slowness = xp.log(abs(self._inverse @ xp.outer(w, w).ravel()) + 1e-30)[order]
        mirrored = xp.pad(slowness, _SMOOTHED // 2, "symmetric")
        speed = xp.exp(-0.5 * xp.convolve(mirrored, np.full(_SMOOTHED, 1 / _SMOOTHED), "valid"))
        return ranked, xp.cumsum(xp.diff(ranked, prepend=ranked[0]) * speed)

    def _depth(self, w: Any) -> Any:
        return _depth(self.profile(w)[1])

    def shallowest(self) -> Any:
        """Return the direction (k,) whose low end is the most abrupt that a local search finds."""
        xp, eye = self._xp, np.eye(len(self.colour), dtype=np.float32)
        starts = self._starts / xp.linalg.norm(self._starts, axis=1, keepdims=True)
        starts = xp.stack([starts, -starts], 1).reshape(-1, len(eye))
        count, steps = _THOROUGH if len(eye) <= _FEW else _QUICK
        moves = np.concatenate([step * np.vstack([eye, -eye]) for step in steps])

        def turn(best: tuple[Any, Any], move: Any) -> tuple[Any, Any]:
            least, w = best
            rival = self._depth(v := w + move)
            return xp.minimum(rival, least), xp.where(rival < least, v / xp.linalg.norm(v), w)

        depths = each(self._depth, starts)
        best = xp.argsort(depths, stable=True)[:count]
        depths, found = each(lambda *one: carry(turn, one, moves), depths[best], starts[best])
        return found[depths.argmin()]


def some_rows(groups: Any) -> Any:
    """Draw (rows, k) from the `groups`, as many as `measure` needs."""
    pooled = library(groups).concatenate(groups)
    return pooled[np.random.default_rng(0).choice(len(pooled), min(_ROWS, len(pooled)), False)]


def _large(arcs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the groups that have enough rows. The others count as one."""
    small = np.concatenate([own[: len(own) * (len(own) < _FEWEST_ROWS)] for own in arcs])
    return [own for own in (*arcs, small) if len(own) >= _FEWEST_ROWS]


def measure(
    nodes: Any, some: Any, metric: Any, d: int, draw: Callable[[], np.ndarray] | None = None
) -> Boundary | None:
    """Search the directions for a boundary, or return None for too few rows.

    Args:
        nodes: (rows, k) in each environment: the `d` latents, then the context. Traced
            environments must be large enough to count alone.
        some: (rows, k), of those.
        metric: (rows, k, k), the decoder's squared lengths there, or None if it is linear.
        draw: Gives (rows, k), as a model with Gaussian noise has all rows.
    """
    if len(some) < 2 * _FEWEST_ROWS:
        return None
    surface, xp = _Surface(some, metric), library(some)
    w, colour, whiten = surface.shallowest(), surface.colour, surface.whiten
    stride, (knots, lengths) = -(-sum(map(len, nodes)) // _MOST_ROWS), surface.profile(w)
    thinned = [own[::stride] for own in nodes]
    along = (xp.concatenate(thinned) - some.mean(0)) @ (w @ whiten)
    pooled = xp.interp(along, knots, lengths)
    if xp is np:
        large: Any = _large(np.split(pooled, np.cumsum([len(own) for own in thinned])[:-1]))
    else:
        large = pooled.reshape(len(nodes), -1)
    if len(large) < 2:
        return None

    def ends_of(arc: Any) -> tuple[Any, Any, Any]:
        arc = xp.sort(arc)
        return arc[int(_TAIL * len(arc))], _depth(arc), _depth(-arc[::-1])

    (ends, depths, far), (_, depth, pooled_far) = each(ends_of, large), ends_of(pooled)
    ends = (ends - xp.median(ends)) / xp.ptp(xp.quantile(pooled, xp.array([0.25, 0.75]))).clip(
        1e-12
    )
    nearest = abs(colour @ w / xp.linalg.norm(colour, axis=1)).argmax()
    return Boundary(
        depth,
        # One shifted environment lengthens the pooled tail, and one that never nears it its own.
        xp.minimum(pooled_far, xp.median(far)),
        _depth(xp.sort(along)),
        xp.ptp(ends),
        (abs(ends) * ((ends < 0) | (depths < ABRUPT))).max(),
        nearest - (nearest + 1) * (nearest >= d),
        _depth(np.sort(draw() @ (w @ whiten))) if draw and depth < ABRUPT else 1.0,
    )
