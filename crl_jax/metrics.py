"""Scores against a known truth. A fit uses a few too, but only on its own results.

Under `jit` or `vmap` they give arrays. Elsewhere they compute in float64, and give Python numbers.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

__all__ = ["auroc", "evaluate", "match", "mcc", "r2", "shd", "shd_top_k"]


def _arrays(*values: Any) -> tuple[Any, ...]:
    """Return the library that suits `values`, then each as its floats."""
    xp = jnp if any(isinstance(value, jax.core.Tracer) for value in values) else np
    return xp, *(xp.asarray(value, float) for value in values)


def _scalar(value: Any) -> Any:
    return value if isinstance(value, jax.Array) else value.item()


def _latents(true: ArrayLike, learned: ArrayLike) -> tuple[Any, ...]:
    """Return the library, and both tables with centred columns of length 1, or 0."""
    xp, a, b = _arrays(true, learned)
    if a.ndim != 2 or b.ndim != 2 or len(a) != len(b):
        raise ValueError(f"Expected two tables with the same rows, not {a.shape} and {b.shape}.")
    centred = a - a.mean(0), b - b.mean(0)
    return xp, *(x / xp.sqrt((x**2).sum(0).clip(xp.finfo(x.dtype).tiny)) for x in centred)


@jax.default_matmul_precision("highest")
def _matched(true: ArrayLike, learned: ArrayLike) -> tuple[Any, Any, Any]:
    xp, a, b = _latents(true, learned)
    correlation = xp.abs(a.T @ b)
    if xp is np:
        return correlation, *linear_sum_assignment(correlation, maximize=True)
    from optax.assignment import hungarian_algorithm

    ours, theirs = hungarian_algorithm(-jnp.nan_to_num(jax.lax.stop_gradient(correlation)))
    return correlation, ours.sort(), theirs[ours.argsort()]


def match(true: ArrayLike, learned: ArrayLike) -> tuple[Any, Any]:
    """Pair columns of `true` (rows, d) and `learned` (rows, d') for the most correlation.

    Returns:
        The paired columns of each, (min(d, d'),).
    """
    return _matched(true, learned)[1:]


def mcc(true: ArrayLike, learned: ArrayLike) -> Any:
    """Mean absolute correlation after matching. A true latent without a partner counts as 0."""
    correlation, ours, theirs = _matched(true, learned)
    return _scalar(correlation[ours, theirs].sum() / len(correlation))


@jax.default_matmul_precision("highest")
def r2(true: ArrayLike, learned: ArrayLike) -> Any:
    """Mean R² of the linear regression of each true latent on all the learned ones."""
    xp, a, b = _latents(true, learned)
    # JAX's own cut-off grows with the rows, and would drop real directions in float32.
    slopes = xp.linalg.lstsq(b, a, 100 * xp.finfo(b.dtype).eps if xp is jnp else None)[0]
    return _scalar(1 - ((a - b @ slopes).var(0) / a.var(0)).mean())


def _pairs(true: ArrayLike, learned: ArrayLike) -> tuple[Any, Any, Any]:
    """Return the library, and of the pairs off the diagonal, the true edges and the values."""
    xp, a, b = _arrays(true, learned)
    if a.ndim != 2 or a.shape != b.shape or a.shape != a.shape[::-1]:
        raise ValueError(f"Expected two square matrices of one size, not {a.shape} and {b.shape}.")
    off_diagonal = ~np.eye(len(a), dtype=bool)
    return xp, a[off_diagonal] != 0, xp.abs(b[off_diagonal])


def _wins(xp: Any, ranked: Any, values: Any) -> Any:
    """Count the sorted `ranked` that lie below each of `values`. Ties halve."""
    return sum(xp.searchsorted(ranked, values, side) for side in ("left", "right")) / 2


def area_under_curve(positive: ArrayLike, negative: ArrayLike) -> Any:
    """Return the chance that one of `positive` (m,) exceeds one of `negative` (n,). Ties halve."""
    xp, a, b = _arrays(positive, negative)
    return _scalar(_wins(xp, xp.sort(b), a).mean() / len(b))


def auroc(true: ArrayLike, scores: ArrayLike) -> Any:
    """How well `scores` (d, d) rank the edges of `true` (d, d). NaN if it has none."""
    xp, edges, values = _pairs(true, scores)
    # Among themselves, the edges win half of their comparisons.
    wins = (_wins(xp, xp.sort(values), values) * edges).sum() - edges.sum(
        dtype=values.dtype
    ) ** 2 / 2
    pairs = edges.sum(dtype=values.dtype) * (~edges).sum()
    return _scalar(wins / xp.where(pairs > 0, pairs, xp.nan))


def shd(true: ArrayLike, learned: ArrayLike) -> Any:
    """Entries of two adjacency matrices (d, d) that differ. A reversed edge costs 2."""
    _, edges, values = _pairs(true, learned)
    return _scalar((edges != (values != 0)).sum())


def shd_top_k(true: ArrayLike, scores: ArrayLike, k: int) -> Any:
    """The paper's SHD: that of the `k` highest non-zero `scores` (d, d)."""
    xp, edges, values = _pairs(true, scores)
    kept = (xp.argsort(-values, stable=True).argsort() < k) & (values != 0)
    return _scalar((edges != kept).sum())


def evaluate(
    true_latents: ArrayLike,
    latents: ArrayLike,
    true_adjacency: ArrayLike,
    adjacency: ArrayLike,
    scores: ArrayLike,
    k: int,
) -> dict[str, Any]:
    """Return every metric, comparing the graphs after matching the latents.

    Latents without a partner stay in the comparison, so their edges count as errors.
    """
    xp, a, b, *graphs = _arrays(true_latents, latents, true_adjacency, adjacency, scores)
    size = max(map(len, graphs))

    def placed(matrix: Any, paired: Any) -> Any:
        """Pad `matrix`, and put its `paired` nodes first."""
        is_paired = (paired[:, None] == np.arange(size)).any(0)
        order = xp.concatenate([paired, xp.argsort(is_paired, stable=True)[: size - len(paired)]])
        return xp.pad(matrix, (0, size - len(matrix)))[order][:, order]

    ours, theirs = match(a, b)
    truth, graph, ranks = map(placed, graphs, (ours, theirs, theirs))
    return {
        "mcc": mcc(a, b),
        "r2": r2(a, b),
        "auroc": auroc(truth, ranks),
        "shd": shd(truth, graph),
        "shd_top_k": shd_top_k(truth, ranks, k),
    }
