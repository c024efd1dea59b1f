"""Taking some of many rows, for estimates that need no more."""

from typing import Any, TypeVar

import numpy as np
from jax import Array

_Rows = TypeVar("_Rows", np.ndarray, Array, list[Any])


def spaced(rows: _Rows, most: int) -> _Rows:
    """Return `most` of `rows` or fewer, evenly spaced from the first."""
    return rows[:: -(-len(rows) // most)]


def drawn(rows: np.ndarray, most: int) -> np.ndarray:
    """Return `most` of the sorted `rows` or all, drawn with no regard to their order."""
    if most >= len(rows):
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
