"""Telling counts, which may be fractional, from their logarithms."""

from typing import Any

import numpy as np
from scipy import sparse

_PROBE_ROWS = 200
# No cell has e^25 counts of a gene.
_LARGEST_LOG = 25


def refuse_logged(rows: Any) -> None:
    """Raise if the first of `rows` (rows, features), dense or sparse, look like log(1 + counts)."""
    x = rows[:_PROBE_ROWS]
    x = np.asarray(x.toarray() if sparse.issparse(x) else x, float)
    x = x[x.any(1)]
    if x.size and x.max() < _LARGEST_LOG and _is_logged(x):
        raise ValueError(
            "normalize='counts' needs raw counts, but these values look already logged. Pass the "
            "counts themselves: in an AnnData they are often in layer='counts' or layer='raw'. If "
            "they are lost, fit the logged values with normalize=None."
        )


def _is_logged(x: np.ndarray) -> bool:
    # Counts that were only divided by their row's total are multiples of one step, too.
    if _whole(x, x > 0) or _on_a_lattice(x) or (len(x) > 1 and _equal_totals(x)):
        return False
    for base in (np.e, 2.0, 10.0):
        undone = np.expm1(x * np.log(base))
        if _whole(undone, x > 0) or _on_a_lattice(undone) or (len(x) > 2 and _equal_totals(undone)):
            return True
    # Counts vary at least as much as a Poisson law, and logarithms of large ones far less.
    top = x[:, np.argsort(x.mean(0))[-10:]]
    return len(x) >= 20 and top.mean() > 1.5 and np.median(top.var(0) / (top.mean(0) + 1e-9)) < 0.2


def _whole(x: np.ndarray, tested: np.ndarray) -> bool:
    values = x[tested & (x < 1000)]
    return values.size >= 3 and (np.abs(values - values.round()) < 0.02).mean() > 0.8


def _on_a_lattice(x: np.ndarray) -> bool:
    steps = x / np.where(x > 0, x, np.inf).min(1, keepdims=True)
    return _whole(steps, steps > 1.02)


def _equal_totals(x: np.ndarray) -> bool:
    return bool(np.ptp(x.sum(1)) < 1e-3 * x.sum(1).max())
