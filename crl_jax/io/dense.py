"""A dense matrix in an HDF5 file or a Zarr store, which is never held whole if it is large."""

import tempfile
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import h5py
import numpy as np

MOST_IN_MEMORY = 1 << 28
_TILE_VALUES = 1 << 22
# Returns a context that explains the errors of a damaged file.
Guard = Callable[[], AbstractContextManager[Any]]


def is_dense(stored: Any) -> bool:
    return len(getattr(stored, "shape", ())) == 2 and stored.dtype.kind in "biuf"


def copy_columns(stored: Any, columns: np.ndarray, into: Any, guard: Guard) -> None:
    """Copy the sorted `columns` of `stored` into (rows, columns), unpacking each chunk once."""
    rows, width = stored.shape
    high, wide = stored.chunks or (1, 1)
    wide *= max(min(_TILE_VALUES // high, width) // wide, 1)
    high *= max(_TILE_VALUES // wide // high, 1)
    for places in np.split(np.arange(len(columns)), np.flatnonzero(np.diff(columns // wide)) + 1):
        for top in range(0, rows if len(places) else 0, high):
            band, own = slice(top, min(top + high, rows)), columns[places]
            with guard():
                tile = stored[band, int(own[0]) : int(own[-1]) + 1]
            gaps = tile.shape[1] > len(own)
            into[band, places[0] : places[-1] + 1] = tile.take(own - own[0], 1) if gaps else tile


class _Rows:
    """Behaves as an array (rows, columns): some columns of an unchunked HDF5 dataset."""

    def __init__(self, dataset: h5py.Dataset, columns: np.ndarray, guard: Guard) -> None:
        self._dataset, self._guard = dataset, guard
        self._columns = None if _is_range(columns) else columns
        self.shape, self.dtype = dataset.shape, dataset.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        with self._guard():
            block = self._dataset[rows]
        return block if self._columns is None else block.take(self._columns, 1)


def _is_range(columns: np.ndarray) -> bool:
    return np.array_equal(columns, np.arange(len(columns)))


def read_dense(stored: Any, columns: np.ndarray, guard: Guard) -> Any:
    """Return (rows, columns): an array if it is small, and else what reads slices of rows.

    Args:
        columns: (columns,), distinct and in any order.
    """
    ranked, order = np.unique(columns, return_inverse=True)
    shape = (stored.shape[0], len(columns))
    if shape[0] * shape[1] * stored.dtype.itemsize <= MOST_IN_MEMORY:
        copy_columns(stored, ranked, x := np.empty(shape, stored.dtype.newbyteorder("=")), guard)
        return x if _is_range(order) else x.take(order, 1)
    if stored.chunks is None and shape == stored.shape:
        return _Rows(stored, order, guard)
    # A fit reads scattered rows many times, and each would unpack all the chunks that it crosses.
    try:
        with ExitStack() as stack:
            # The file has no name, so not even a kill leaves it behind.
            spare = stack.enter_context(tempfile.TemporaryFile())
            copy = stack.enter_context(h5py.File(spare, "w")).create_dataset(
                "x", shape, stored.dtype
            )
            copy_columns(stored, ranked, copy, guard)
            # HDF5 calls back into Python to close it, so that cannot wait for the process to end.
            weakref.finalize(rows := _Rows(copy, order, guard), stack.pop_all().close)
            return rows
    except OSError as error:
        raise ValueError(
            f"The matrix could not be unpacked into {tempfile.gettempdir()} ({error}). Set TMPDIR "
            "to a folder with more room."
        ) from None
