"""Do the rows end at a wall that no intervention moves? A mixing that loses a sign builds one.

An encoder stretches a wall into something like a tail, so distances are measured along the decoded
surface. A bounded law of noise has a wall too, but that moves with its causes and interventions.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri

from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding, listed

ROWS = 1500
_TAIL, _SMOOTHED, _MOST_ROWS, _FEWEST_ROWS = 0.02, 21, 20_000, 200
# A Gaussian's tail has the depth 1, and half of one has 0.29.
_GAUSSIAN = (np.exp(-(ndtri(_TAIL) ** 2) / 2) / (2 * np.pi) ** 0.5 / _TAIL + ndtri(0.25)) / (
    2 * ndtri(0.75)
)
_WORTH_TURNING, _STEPS = 0.75, (0.4, 0.2, 0.1)
_ABRUPT = 0.75
_WIDEST_GAP, _BLUR = 0.4, 0.1
# The depths, decoded and encoded, below which a wall is a doubt, and below which it is a hint.
_WALL, _STRETCHED, _HINT, _HINT_STRETCHED = 0.62, 0.8, 0.76, 0.85


class Wall(NamedTuple):
    """The most abrupt end of the rows.

    Attributes:
        depth: Of the tail along the decoded surface, as a share of a Gaussian's.
        encoded: The same in the representation. A mixing that only saturates leaves it at 1.
        gap: Between the environments' ends, in interquartile ranges.
        moved: The part of that which a fold cannot explain: by an environment that passes the
            others' end, or that stops as abruptly before it.
        latent: The nearest to its direction, or -1 for a context latent.
    """

    depth: float
    encoded: float
    gap: float
    moved: float
    latent: int


def _depth(ranked: np.ndarray) -> float:
    n = len(ranked)
    low, high, tail = ranked[n // 4], ranked[3 * n // 4], ranked[: int(_TAIL * n)].mean()
    return float((low - tail) / max(high - low, 1e-12) / _GAUSSIAN)


def measure(
    nodes: Sequence[np.ndarray], some: np.ndarray, metric: np.ndarray, d: int
) -> Wall | None:
    """Search the directions for a wall, or return None for too few rows.

    Args:
        nodes: (rows, k) in each environment: the `d` latents, then the context.
        some: (rows, k), up to `ROWS` of those.
        metric: (rows, k, k), the decoder's squared lengths there.
    """
    n, k = some.shape
    if n < 2 * _FEWEST_ROWS:
        return None
    colour = np.linalg.cholesky(np.atleast_2d(np.cov(some.T)) + 1e-9 * np.eye(k))
    whiten, ridge = np.linalg.inv(colour), 1e-6 * np.einsum("nii", metric).mean() + 1e-12
    z, metric = (some - some.mean(0)) @ whiten.T, metric + ridge * np.eye(k)
    inverse = (whiten @ np.linalg.inv(metric) @ whiten.T).reshape(n, -1)

    def profile(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(along := z @ w)
        slowness = np.log(inverse @ np.outer(w, w).ravel())[order]
        speed = np.exp(-0.5 * uniform_filter1d(slowness, _SMOOTHED))
        return along[order], np.cumsum(np.diff(along[order], prepend=along.min()) * speed)

    def depth(w: np.ndarray) -> float:
        return _depth(profile(w)[1])

    def turned(w: np.ndarray) -> np.ndarray:
        least = depth(w)
        for step in _STEPS * (least < _WORTH_TURNING):
            for axis in np.vstack([np.eye(k), -np.eye(k)]):
                if (rival := depth(v := w + step * axis)) < least:
                    least, w = rival, v / np.linalg.norm(v)
        return w

    # The latents, what is each one's own, and the way in which the decoded volume shrinks.
    starts = np.vstack([colour, whiten.T, np.linalg.slogdet(metric)[1] @ z + 1e-9])
    starts /= np.linalg.norm(starts, axis=1, keepdims=True)
    w = min(map(turned, sorted([*starts, *-starts], key=depth)[:3]), key=depth)

    stride, (knots, lengths) = -(-sum(map(len, nodes)) // _MOST_ROWS), profile(w)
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
    nearest = int(np.abs(colour @ w / np.linalg.norm(colour, axis=1)).argmax())
    encoded = _depth(np.sort(np.concatenate(along)))
    return Wall(_depth(pooled), encoded, np.ptp(ends), moved.max(), nearest if nearest < d else -1)


def check(case: Case) -> Iterator[Finding]:
    if (wall := case.evidence.wall) is None:
        return
    # An intervention can shift its rows clear of the wall, so a gap counts only so far.
    hint = wall.depth + min(wall.gap, _WIDEST_GAP) / 2
    score = max(hint, wall.depth + wall.moved - _BLUR)
    yield Finding(OK, None, {"tail_depth": score})
    if wall.encoded < _HINT_STRETCHED and hint < _HINT:
        where = listed([case.names[wall.latent]]) if wall.latent >= 0 else "a context latent"
        yield Finding(
            DOUBTFUL,
            f"Along {where}, the rows of all environments end abruptly at about one value. The "
            "mixing may lose a latent's sign, as a square or a magnitude does, or the fit is a "
            "bad optimum that folds it. Add features that tell its two sides apart.",
            claim="targets",
            explains=score >= _WALL or wall.encoded >= _STRETCHED,
        )
