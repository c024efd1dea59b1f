"""The rows of several inputs as one array."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


class Stack:
    """Arrays one below another, with the names of their columns, and without a copy.

    A slice of rows is sparse if all the arrays are.
    """

    def __init__(self, arrays: list[Any], feature_names: list[str] | None) -> None:
        self._arrays, self.feature_names = arrays, feature_names
        self._starts = np.cumsum([0, *(array.shape[0] for array in arrays)])
        self._sparse = all(sparse.issparse(one) or hasattr(one, "to_memory") for one in arrays)
        self.shape = (int(self._starts[-1]), *arrays[0].shape[1:])
        self.dtype = np.result_type(*(array.dtype for array in arrays))

    def __getitem__(self, rows: slice) -> Any:
        blocks = [
            array[max(rows.start - start, 0) : min(rows.stop - start, array.shape[0])]
            for array, start in zip(self._arrays, self._starts, strict=False)
            if rows.start < start + array.shape[0] and start < rows.stop
        ]
        if self._sparse:
            return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
        return np.concatenate([b.toarray() if sparse.issparse(b) else b for b in blocks])

    def unwrapped(self) -> Any:
        """Return a lone matrix itself, with its names: scattered rows are read faster from it."""
        (first, *others), names = self._arrays, self.feature_names
        if others:
            return self
        if self._sparse:
            matrix = sparse.csr_array(first) if sparse.issparse(first) else first
            matrix.feature_names = names
            return matrix
        if names is None:
            return first
        # The estimator would copy a DataFrame of other types, and refuses one with a name twice.
        plain = self.dtype in (np.float32, np.float64) and len(set(names)) == len(names)
        in_memory = isinstance(first, np.ndarray)
        return pd.DataFrame(first, columns=names, copy=False) if plain and in_memory else self
