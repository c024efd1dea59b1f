"""Scores against a known truth. A fit uses a few too, but only on its own results."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

__all__ = ["auroc", "evaluate", "match", "mcc", "r2", "shd", "shd_top_k"]


def _latents(true: ArrayLike, learned: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.asarray(true, float), np.asarray(learned, float)
    if a.ndim != 2 or b.ndim != 2 or len(a) != len(b):
        raise ValueError(f"Expected two tables with the same rows, not {a.shape} and {b.shape}.")
    return a - a.mean(0), b - b.mean(0)


def _correlation(true: ArrayLike, learned: ArrayLike) -> np.ndarray:
    a, b = (x / np.maximum(np.linalg.norm(x, axis=0), 1e-300) for x in _latents(true, learned))
    return np.abs(a.T @ b)


def match(true: ArrayLike, learned: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Pair columns of `true` (rows, d) and `learned` (rows, d') for the most correlation.

    Returns:
        The paired columns of each, (min(d, d'),).
    """
    return linear_sum_assignment(_correlation(true, learned), maximize=True)


def mcc(true: ArrayLike, learned: ArrayLike) -> float:
    """Mean absolute correlation after matching. A true latent without a partner counts as 0."""
    correlation = _correlation(true, learned)
    return float(correlation[match(true, learned)].sum() / len(correlation))


def r2(true: ArrayLike, learned: ArrayLike) -> float:
    """Mean R² of the linear regression of each true latent on all the learned ones."""
    a, b = _latents(true, learned)
    return float(1 - ((a - b @ np.linalg.lstsq(b, a)[0]).var(0) / a.var(0)).mean())


def _pairs(true: ArrayLike, learned: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.asarray(true), np.asarray(learned, float)
    if a.ndim != 2 or a.shape != b.shape or a.shape != a.shape[::-1]:
        raise ValueError(f"Expected two square matrices of one size, not {a.shape} and {b.shape}.")
    off_diagonal = ~np.eye(len(a), dtype=bool)
    return a[off_diagonal] != 0, np.abs(b[off_diagonal])


def area_under_curve(positive: np.ndarray, negative: np.ndarray) -> float:
    """Return the chance that one of `positive` (m,) exceeds one of `negative` (n,). Ties halve."""
    ranked = np.sort(negative)
    below = sum(np.searchsorted(ranked, positive, side).mean() for side in ("left", "right"))
    return float(below / 2 / len(ranked))


def auroc(true: ArrayLike, scores: ArrayLike) -> float:
    """How well `scores` (d, d) rank the edges of `true` (d, d). NaN if it has none."""
    edges, values = _pairs(true, scores)
    if edges.all() or not edges.any():
        return float("nan")
    return area_under_curve(values[edges], values[~edges])


def shd(true: ArrayLike, learned: ArrayLike) -> int:
    """Entries of two adjacency matrices (d, d) that differ. A reversed edge costs 2."""
    edges, values = _pairs(true, learned)
    return int((edges != (values != 0)).sum())


def shd_top_k(true: ArrayLike, scores: ArrayLike, k: int) -> int:
    """The paper's SHD: that of the `k` highest non-zero `scores` (d, d)."""
    edges, values = _pairs(true, scores)
    values[np.argsort(-values, kind="stable")[k:]] = 0
    return int((edges != (values != 0)).sum())


def evaluate(
    true_latents: ArrayLike,
    latents: ArrayLike,
    true_adjacency: ArrayLike,
    adjacency: ArrayLike,
    scores: ArrayLike,
    k: int,
) -> dict[str, float]:
    """Return every metric, comparing the graphs after matching the latents.

    Latents without a partner stay in the comparison, so their edges count as errors.
    """
    paired, partners = match(true_latents, latents)
    d, found = len(np.asarray(true_adjacency)), len(np.asarray(adjacency))
    size, place = max(d, found), np.full(found, -1)
    place[partners] = paired
    place[place < 0] = np.arange(d, size)

    def placed(matrix: ArrayLike, where: np.ndarray) -> np.ndarray:
        out = np.zeros((size, size))
        out[np.ix_(where, where)] = matrix
        return out

    truth = placed(true_adjacency, np.arange(d))
    return {
        "mcc": mcc(true_latents, latents),
        "r2": r2(true_latents, latents),
        "auroc": auroc(truth, placed(scores, place)),
        "shd": shd(truth, placed(adjacency, place)),
        "shd_top_k": shd_top_k(truth, placed(scores, place), k),
    }
