"""A large CSR matrix in an `.h5ad` file, which stays there."""

from typing import Any

import anndata
import h5py
import numpy as np

from crl_jax.io import dense


def stays_in_file(stored: Any) -> bool:
    """Zarr would unpack a whole chunk for each scattered row, so its matrices do not."""
    return (
        isinstance(stored, h5py.Group)
        and stored.attrs.get("encoding-type") == "csr_matrix"
        and stored["data"].nbytes + stored["indices"].nbytes > dense.MOST_IN_MEMORY
    )


class SparseRows:
    """Behaves as a backed matrix of anndata, with only some of its `columns`."""

    def __init__(self, stored: h5py.Group, columns: np.ndarray, guard: dense.Guard) -> None:
        with guard():
            self._matrix = anndata.io.sparse_dataset(stored)
            (rows, width), self.dtype = self._matrix.shape, self._matrix.dtype
            if (np.diff(ends := stored["indptr"][:]) < 0).any() or ends[-1] > len(stored["data"]):
                raise ValueError("its rows do not follow one another.")
        self._columns = None if np.array_equal(columns, np.arange(width)) else columns
        self.shape, self._guard = (rows, len(columns)), guard

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        with self._guard():
            block = self._matrix[rows]
            # SciPy trusts the indices, and would read outside its arrays.
            block.check_format(full_check=True)
        return block if self._columns is None else block[:, self._columns]

    def to_memory(self) -> Any:
        return self[:]
