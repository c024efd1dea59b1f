"""Rows from whatever holds them, read in blocks."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse

from crl_jax.data.containers import is_a, refuse_container
from crl_jax.data.names import Name, as_pandas, places, plain

MAX_ROWS = 50_000_000
MAX_FEATURES = 100_000
MAX_PIXELS = 4096**2
MAX_CHANNELS = 16
_BLOCK_VALUES = 1 << 21
_SPARSE_BLOCK = 1024
# Rows of a file that are fewer than so many apart are read with those between them.
_NEARBY = 6


class Source:
    """A checked view of `X`. Only `shape`, `dtype` and slices of rows are asked of it.

    Attributes:
        shape: (rows, features) or (rows, height, width, channels).
        names: The columns' names, if `X` has them.
        size: (rows,), each row's total count, if the user gave it.
        design: (rows, columns), sparse: the encoded covariates, if there are any.
        known: What a pass over all rows has measured, by its name, so that none is made twice.
    """

    def __init__(
        self,
        X: Any,
        columns: list[Name] | None = None,
        names: list[Name] | None = None,
        among: np.ndarray | None = None,
    ) -> None:
        """With `columns`, those of a frame, or of an `X` with `names`, are picked by name.

        Args:
            among: The sorted places of the only `names` that count.
        """
        self.size: np.ndarray | None = None
        self.design: Any = None
        self.known: dict[Any, Any] = {}
        self._picked, X = None, as_pandas(X)
        self._widening: tuple[np.ndarray, np.ndarray] | None = None
        refuse_container(X, "X")
        if is_a(X, "dask.dataframe", "DataFrame"):
            raise ValueError("X is a DataFrame of dask, whose rows have no numbers. Compute it.")
        if hasattr(X, "iloc") and hasattr(X, "columns"):
            X, names = _from_frame(X, columns)
        elif names:
            if among is not None and len(among) < len(names):
                self._picked, names = among, [names[j] for j in among]
            if (picked := places(columns, names)) is not None:
                self._picked, names = picked if among is None else among[picked], columns
        self.names = names or (None if hasattr(X, "iloc") else getattr(X, "feature_names", None))
        if sparse.issparse(X):
            X = X.tocsr()
        elif isinstance(X, np.matrix) or not _serves_rows(X):
            X = _from_sequence(X)
        elif isinstance(X, np.ndarray) and X.dtype == object:
            refuse_container(X := X.tolist(), "X")
            X = _from_sequence(X)
        elif isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float), np.nan)
        if not all(isinstance(side, Integral) for side in X.shape):
            raise ValueError(f"X does not know its own size: its shape is {X.shape}. Compute it.")
        self._data, self.shape = X, tuple(map(int, X.shape))
        if self._picked is not None:
            self.shape = (self.shape[0], len(self._picked))
        self.dtype = np.dtype(X.dtype)
        if self.dtype.kind not in "biuf":
            raise ValueError(f"X must hold real numbers, not {self.dtype}.")
        check_shape(self.shape)
        # Dense rows are read whole, however few of their columns are picked.
        read = self.shape if self._picked is None or self.is_sparse else X.shape
        self.block = max(_BLOCK_VALUES // int(np.prod(read[1:])), 1)

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 4

    def with_design(self, design: Any) -> Self:
        """Return the same rows with other covariates."""
        other = copy(self)
        other.design = design
        return other

    def widened(self, live: np.ndarray, places: np.ndarray, blank: np.ndarray) -> Self:
        """Return rows like `blank` (features,), with the columns `live` of these at `places`."""
        other = copy(self)
        other._picked = live if self._picked is None else self._picked[live]
        other._widening, other.shape, other.known = (places, blank), (self.shape[0], len(blank)), {}
        if self.names:
            names = dict(zip(places.tolist(), (self.names[j] for j in live), strict=True))
            other.names = [names.get(j, "") for j in range(len(blank))]
        return other

    def constant_columns(self, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those true in `among` (features,) with one value, which may be NaN, and that."""
        found, first, start, step = np.flatnonzero(among), np.zeros(0), 0, 64
        while found.size and start < self.shape[0]:
            rows: Any = self._rows(slice(start, min(start + step, self.shape[0])))
            rows = sparse.csr_array(rows) if sparse.issparse(rows) else np.asarray(rows)
            rows = rows[:, found if self._picked is None else self._picked[found]]
            rows = rows.toarray() if sparse.issparse(rows) else rows
            first = first if start else rows[0]
            same = ((rows == first) | ((rows != rows) & (first != first))).all(0)
            found, first, start, step = (
                found[same],
                first[same],
                start + step,
                max(self.block, step),
            )
        return found, first

    def column(self, index: int) -> str:
        """Name a column for a message."""
        return repr(self.names[index]) if self.names else str(index)

    @cached_property
    def is_sparse(self) -> bool:
        return sparse.issparse(self._rows(slice(0, 1)))

    def _rows(self, which: slice | np.ndarray) -> Any:
        rows = self._data[which]
        # NumPy can ask dask for dense rows, but not for sparse ones.
        return rows.compute() if is_a(rows, "dask.array", "Array") else rows

    def _take(self, which: slice | np.ndarray, at: np.ndarray, keep_sparse: bool) -> Any:
        rows: Any = self._rows(which)
        rows = sparse.csr_array(rows) if sparse.issparse(rows) else np.asarray(rows)
        if self._picked is not None:
            rows = rows[:, self._picked]
        if self._widening:
            rows = _widened(rows, *self._widening)
        if rows.shape != (len(at), *self.shape[1:]):
            raise ValueError(f"X has the shape {self.shape}, but its rows came as {rows.shape}.")
        if sparse.issparse(rows):
            if keep_sparse and np.isfinite(rows.data).all():
                return rows if rows.has_canonical_format else rows.tocoo().tocsr()
            rows = rows.toarray()
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            place = np.argwhere(~np.isfinite(rows))[0]
            kind = "a missing value (NaN)" if np.isnan(rows[tuple(place)]) else "an infinite value"
            where = "" if self.is_images else f", column {self.column(place[1])}"
            raise ValueError(f"X has {kind} in row {at[place[0]]}{where}. Drop or replace it.")
        return rows

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the rows from `start` to `stop`, dense and finite."""
        return self._take(slice(start, stop), np.arange(start, stop), False)

    def numbered(
        self, rows: np.ndarray | None = None, keep_sparse: bool = False
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield all rows, or the sorted `rows`, a few megabytes at a time, after their numbers."""
        block = max(self.block, _SPARSE_BLOCK) if keep_sparse and self.is_sparse else self.block
        if rows is None or len(rows) == 0:
            for start in range(0, self.shape[0] if rows is None else 0, block):
                at = np.arange(start, min(start + block, self.shape[0]))
                yield at, self._take(slice(start, start + len(at)), at, keep_sparse)
        elif type(self._data) is np.ndarray or sparse.issparse(self._data):
            for start in range(0, len(rows), block):
                at = rows[start : start + block]
                yield at, self._take(at, at, keep_sparse)
        elif hasattr(self._data, "to_memory") and self.is_sparse:
            # A backed matrix takes as long to cut as to read hundreds of rows, and can pick them.
            for at in np.split(rows, range(block, len(rows), block)):
                first, stop = int(at[0]), int(at[-1]) + 1
                if stop - first > _NEARBY * len(at):
                    run = self._take(read := np.unique(at), read, True)
                else:
                    run = self._take(slice(first, stop), read := np.arange(first, stop), True)
                run = run if np.array_equal(at, read) else run[np.searchsorted(read, at)]
                yield at, run if keep_sparse or not sparse.issparse(run) else run.toarray()
        else:
            breaks = (np.diff(rows // block) > 0) | (np.diff(rows) > block // 8 + 1)
            for at in np.split(rows, np.flatnonzero(breaks) + 1):
                first, stop = int(at[0]), int(at[-1]) + 1
                run = self._take(slice(first, stop), np.arange(first, stop), keep_sparse)
                yield at, run[at - first]

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the dense blocks of `numbered` alone."""
        return (block for _, block in self.numbered(rows))


def _widened(rows: Any, places: np.ndarray, blank: np.ndarray) -> Any:
    shape = rows.shape[0], len(blank)
    if sparse.issparse(rows) and not blank.any():
        return sparse.csr_array((rows.data, places[rows.indices], rows.indptr), shape)
    wide = np.tile(blank.astype(np.result_type(rows.dtype, np.float32)), (shape[0], 1))
    wide[:, places] = rows.toarray() if sparse.issparse(rows) else rows
    return wide


def _serves_rows(X: Any) -> bool:
    """Whether `X` has a shape, row indexing and a dtype that NumPy knows."""
    try:
        np.dtype(X.dtype)
    except (AttributeError, TypeError):
        return False
    return hasattr(X, "shape") and hasattr(X, "__getitem__")


def _from_frame(frame: Any, columns: list[Name] | None) -> tuple[Any, list[Name]]:
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"Two columns are named {twice!r}. Rename or drop one.")
    if (picked := places(columns, list(map(plain, frame.columns)))) is not None:
        frame = frame.iloc[:, picked]
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"Column {name!r} holds {dtype}, not numbers. Drop or convert it.")
    names = list(map(plain, frame.columns))
    fills = [getattr(dtype, "fill_value", None) for dtype in frame.dtypes]
    for j, fill in enumerate(fills):
        if str(fill) in ("nan", "<NA>") and frame.iloc[:, j].sparse.density < 1:
            raise ValueError(
                f"The sparse column {names[j]!r} has the fill value NaN, so its gaps are missing "
                "values. If they stand for zeros, pass X.fillna(0)."
            )
    # The gaps of a sparse matrix are zeros, whatever those of the frame were.
    if set(fills) == {0}:
        return from_sparse_frame(frame), names
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    return frame.to_numpy(np.float32 if single else float, na_value=np.nan), names


def from_sparse_frame(frame: Any) -> Any:
    arrays = [column.array for _, column in frame.items()]
    values = np.concatenate([array.sp_values for array in arrays])
    rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
    starts = np.cumsum([0, *(array.npoints for array in arrays)])
    return sparse.csc_array((values, rows, starts), frame.shape)


def _from_sequence(X: Any) -> np.ndarray:
    if isinstance(X, list | tuple):
        shapes = [np.shape(row) for row in X]
        for index, shape in enumerate(shapes):
            if shape != shapes[0]:
                kind = "image" if len(shape) > 1 else "row"
                raise ValueError(
                    f"The {kind}s have mixed sizes: {kind} 0 is {shapes[0]} and {kind} {index} is "
                    f"{shape}. Bring them to one size."
                )
    try:
        array = np.asarray(X)
    except TypeError as error:
        raise ValueError(f"X is a {type(X).__name__}, which gives no array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be an array of numbers, but this {type(X).__name__} holds text or other "
            "objects."
        )
    return array


def check_shape(shape: tuple[int, ...], to_pick_from: bool = False) -> None:
    """Refuse what is neither a table nor a stack of images, or is past the limits.

    Args:
        to_pick_from: Whether the features are still to be chosen, so that any number will do.
    """
    if len(shape) not in (2, 4):
        hint = " For grey images pass X[..., None]." if len(shape) == 3 else ""
        raise ValueError(
            f"X must be (rows, features) or (rows, height, width, channels), not {shape}.{hint}"
        )
    if 0 in shape:
        raise ValueError(f"X is empty: its shape is {shape}.")
    if shape[0] > MAX_ROWS:
        raise ValueError(f"X has {shape[0]:,} rows, past the limit of {MAX_ROWS:,}. Subsample it.")
    if len(shape) == 2 and shape[1] > MAX_FEATURES and not to_pick_from:
        raise ValueError(
            f"X has {shape[1]:,} features, past the limit of {MAX_FEATURES:,}. Select fewer."
        )
    if len(shape) == 4:
        if shape[3] > min(MAX_CHANNELS, *shape[1:3]) or min(shape[1:3]) <= 4:
            raise ValueError(
                f"Images must have the axes (rows, height, width, channels), with sides above 4 "
                f"and at most {MAX_CHANNELS} channels, not {shape}. If the channels come first, "
                "pass X.transpose(0, 2, 3, 1)."
            )
        if shape[1] * shape[2] > MAX_PIXELS:
            raise ValueError(f"Images of {shape[1]}×{shape[2]} are past the limit of 4096×4096.")
