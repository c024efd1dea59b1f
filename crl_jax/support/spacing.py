"""Taking some of many rows, for estimates that need no more."""

from typing import Any, TypeVar

import numpy as np

_Rows = TypeVar("_Rows", np.ndarray, list[Any])


def spaced(rows: _Rows, most: int) -> _Rows:
    """Return `most` of `rows` or fewer, evenly spaced from the first."""
    return rows[:: -(-len(rows) // most)]
