"""The informative features of a wide table. No label is used, so later tests keep their level."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from crl_jax.observations.columns import Columns, Values
from crl_jax.support.spacing import drawn
from crl_jax.support.subspace import leading_axes

MOST_FEATURES = 2000
_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 50_000_000
_COMPONENTS = 64
_RARE, _RARITY_ROWS, _ROWS_PER_RARE = 0.03, 3000, 100


def narrow(
    columns: Columns, values: Values, n_rows: int, bursts: np.ndarray | None = None
) -> Columns:
    """Keep the features that vary most with others, then those that vary most by themselves.

    Args:
        bursts: (features,), how large each is where it is seen, if its values do not tell.
    """
    if bursts is None:
        square, mean = columns.mean**2 + columns.scale**2, np.abs(columns.mean)
        bursts = square - mean * np.median((square / np.maximum(mean, 1e-30))[columns.kept])
    columns = _only(columns, _seen_enough(columns, values, n_rows, bursts))
    if len(columns.kept) <= MOST_FEATURES:
        return columns
    shared = _communality(columns, values, n_rows)
    priority = np.abs(columns.scale[columns.kept])
    best = np.argsort(-shared, kind="stable")[: MOST_FEATURES * 3 // 4]
    priority[best[shared[best] > 0]] = np.inf
    return _only(columns, np.sort(np.argsort(-priority, kind="stable")[:MOST_FEATURES]))


def _only(columns: Columns, chosen: np.ndarray) -> Columns:
    """Keep the inputs with the sorted numbers `chosen`."""
    return replace(
        columns,
        scale=columns.scale * np.isin(columns.origin, chosen),
        kept=columns.kept[chosen],
        origin=np.searchsorted(chosen, columns.origin).clip(max=len(chosen) - 1),
        basis=None,
    )


def _seen_enough(columns: Columns, values: Values, n_rows: int, bursts: np.ndarray) -> np.ndarray:
    """Return the numbers of the inputs that are often not 0, and of a few that seldom are.

    Among many rare features, some meet in a row by chance, and would pass for a factor.
    """
    rows = drawn(np.arange(n_rows), _RARITY_ROWS)
    seen = sum((block != 0).sum(0) for _, block in values(rows))[columns.kept]  # type: ignore[index]
    rare, room = np.flatnonzero(seen < _RARE * len(rows)), max(n_rows // _ROWS_PER_RARE, 10)
    if len(rare) > room:
        # A gene that an intervention switches on is rare too, but is large where it is seen.
        ranked = rare[np.argsort(-bursts[columns.kept[rare]], kind="stable")]
        return np.delete(np.arange(len(seen)), ranked[room:])
    return np.arange(len(seen))


def _communality(columns: Columns, values: Values, n_rows: int) -> np.ndarray:
    """Return (inputs,): each one's variance in the principal components that stand out of noise."""
    rng, kept = np.random.default_rng(0), columns.kept
    at, probe = next(values(np.sort(rng.choice(n_rows, min(n_rows, 50), replace=False))))
    n = int(min(n_rows, _SAMPLE_ROWS, _SAMPLE_VALUES * len(at) / max(probe.size, 1)))
    blocks = [block for _, block in values(np.sort(rng.choice(n_rows, n, replace=False)))]
    centre = np.zeros(len(kept), np.float32)
    if sparse.issparse(probe):
        # Centring would fill the blocks, so it is done on their products.
        weight = (1 / columns.scale[kept]).astype(np.float32)
        centre += columns.mean[kept] * weight
        for index, block in enumerate(blocks):
            blocks[index] = (block[:, kept] @ sparse.diags_array(weight)).astype(np.float32)
    else:
        for index, block in enumerate(blocks):
            blocks[index] = columns.standardise(block)

    def times(axes: np.ndarray) -> Any:
        pairs = ((x, x @ axes - centre @ axes) for x in blocks)
        return sum(x.T @ scores - np.outer(centre, scores.sum(0)) for x, scores in pairs) / n

    start = rng.standard_normal((len(kept), _COMPONENTS), np.float32)
    variance, axes = leading_axes(times, start, 5)
    return axes**2 @ np.maximum(variance - (1 + (len(kept) / n) ** 0.5) ** 2, 0)
