"""Rows from whatever holds them, read in blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

MAX_ROWS = 50_000_000
MAX_FEATURES = 100_000
MAX_PIXELS = 4096**2
MAX_CHANNELS = 16
_BLOCK_VALUES = 1 << 21


class Source:
    """A checked view of `X`. Only `shape`, `dtype` and slices of rows are asked of it.

    Attributes:
        shape: (rows, features) or (rows, height, width, channels).
        names: The columns' names, if `X` has them and they are text.
    """

    def __init__(self, X: Any, columns: list[str] | None = None) -> None:
        """With `columns`, a DataFrame's columns are picked by those names."""
        self.names: list[str] | None = (
            getattr(X, "feature_names", None) if not hasattr(X, "iloc") else None
        )
        if hasattr(X, "iloc") and hasattr(X, "columns"):
            X = self._from_frame(X, columns)
        if sparse.issparse(X):
            X = X.tocsr()
        elif isinstance(X, np.matrix) or not (hasattr(X, "shape") and hasattr(X, "dtype")):
            X = _from_sequence(X)
        elif isinstance(X, np.ndarray) and X.dtype == object:
            X = _from_sequence(X.tolist())
        elif isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float), np.nan)
        self._data, self.shape = X, tuple(map(int, X.shape))
        self.dtype = np.dtype(X.dtype)
        if self.dtype.kind not in "biuf":
            raise ValueError(f"X must hold real numbers, not {self.dtype}.")
        check_shape(self.shape)
        self.block = max(_BLOCK_VALUES // int(np.prod(self.shape[1:])), 1)

    def _from_frame(self, frame: Any, columns: list[str] | None) -> Any:
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"Two columns are named {twice!r}. Rename or drop one.")
        named = all(isinstance(name, str) for name in frame.columns)
        if columns is not None and named:
            if missing := [name for name in columns if name not in frame.columns]:
                raise ValueError(f"X lacks columns that the model was fitted on: {missing[:5]}.")
            frame = frame[columns]
        for name, dtype in frame.dtypes.items():
            if dtype.kind not in "biuf":
                raise ValueError(f"Column {name!r} holds {dtype}, not numbers. Drop or convert it.")
        self.names = list(frame.columns) if named else None
        if frame.shape[1] and hasattr(frame, "sparse"):
            return frame.sparse.to_coo()
        single = all(dtype == np.float32 for dtype in frame.dtypes)
        return frame.to_numpy(np.float32 if single else float, na_value=np.nan)

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 4

    def column(self, index: int) -> str:
        """Name a column for a message."""
        return repr(self.names[index]) if self.names else str(index)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the rows from `start` to `stop`, dense and finite."""
        rows = self._data[start:stop]
        rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        if rows.shape != (stop - start, *self.shape[1:]):
            raise ValueError(f"X has the shape {self.shape}, but its rows came as {rows.shape}.")
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            place = np.argwhere(~np.isfinite(rows))[0]
            kind = "a missing value (NaN)" if np.isnan(rows[tuple(place)]) else "an infinite value"
            where = "" if self.is_images else f", column {self.column(place[1])}"
            raise ValueError(f"X has {kind} in row {start + place[0]}{where}. Drop or replace it.")
        return rows

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield all rows, or the sorted `rows`, a few megabytes at a time."""
        if rows is None:
            for start in range(0, self.shape[0], self.block):
                yield self.read(start, min(start + self.block, self.shape[0]))
            return
        breaks = (np.diff(rows // self.block) > 0) | (np.diff(rows) > self.block // 8 + 1)
        for run in np.split(rows, np.flatnonzero(breaks) + 1):
            yield self.read(int(run[0]), int(run[-1]) + 1)[run - run[0]]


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
    array = np.asarray(X)
    if array.dtype.kind not in "biuf":
        raise ValueError("X must be an array of numbers, but it holds text or other objects.")
    return array


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse what is neither a table nor a stack of images, or is past the limits."""
    if len(shape) not in (2, 4):
        hint = " For grey images pass X[..., None]." if len(shape) == 3 else ""
        raise ValueError(
            f"X must be (rows, features) or (rows, height, width, channels), not {shape}.{hint}"
        )
    if 0 in shape:
        raise ValueError(f"X is empty: its shape is {shape}.")
    if shape[0] > MAX_ROWS:
        raise ValueError(f"X has {shape[0]:,} rows, past the limit of {MAX_ROWS:,}. Subsample it.")
    if len(shape) == 2 and shape[1] > MAX_FEATURES:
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
