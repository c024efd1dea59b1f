"""From the paths on a command line to rows and their labels."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from crl_jax.data.source import check_shape
from crl_jax.io import columns
from crl_jax.io.delimited import read_delimited
from crl_jax.io.image_folder import ImageFolder
from crl_jax.io.limits import check_bytes, check_cells

_USUAL_NAMES = ("environment", "env")


@dataclass(frozen=True)
class Part:
    """One file or folder.

    Attributes:
        names: Its columns, less that of the labels. None if they have no names.
        labels: (rows,) of text, if it has a column of them.
        values: Returns the given columns as an array or the like.
    """

    path: Path
    rows: int
    names: list[str] | None
    labels: np.ndarray | None
    values: Callable[[list[str] | None], Any]

    @property
    def stem(self) -> str:
        path = self.path.absolute()
        return path.name if path.is_dir() else _plain(path).stem


class Stack:
    """Arrays one below another, with the names of their columns, and without a copy."""

    def __init__(self, arrays: list[Any], feature_names: list[str] | None) -> None:
        self._arrays, self.feature_names = arrays, feature_names
        self._starts = np.cumsum([0, *(array.shape[0] for array in arrays)])
        self.shape = (int(self._starts[-1]), *arrays[0].shape[1:])
        self.dtype = np.result_type(*(array.dtype for array in arrays))

    def __getitem__(self, rows: slice) -> np.ndarray:
        blocks = [
            array[max(rows.start - start, 0) : min(rows.stop - start, array.shape[0])]
            for array, start in zip(self._arrays, self._starts, strict=False)
            if rows.start < start + array.shape[0] and start < rows.stop
        ]
        return np.concatenate([b.toarray() if sparse.issparse(b) else b for b in blocks])


def _plain(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _label_column(path: Path, names: Sequence[str], env: str | None) -> str | None:
    if env is None:
        return next(filter(None, (columns.find_name(name, names) for name in _USUAL_NAMES)), None)
    if (found := columns.find_name(env, names)) is None:
        raise ValueError(
            f"{path} has no column {env!r} for --env. It has {columns.listing(names)}."
        )
    return found


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} is truncated, damaged or not {kind}: {error}") from None


def _from_frame(path: Path, frame: pd.DataFrame, env: str | None) -> Part:
    column = _label_column(path, list(frame.columns), env)
    labels = None if column is None else columns.as_labels(path, frame, column)
    names = [name for name in frame.columns if name != column]
    return Part(
        path,
        len(frame),
        names,
        labels,
        lambda chosen: columns.as_numbers(path, frame, chosen or []),
    )


def _from_matrix(
    path: Path, x: Any, names: list[str] | None, notes: dict[str, Any], env: str | None
) -> Part:
    """Wrap an array, with `notes` holding the arrays that could label its rows."""
    column, labels = _label_column(path, list(notes), env), None
    if x is None or x.dtype.kind not in "biuf":
        raise ValueError(f"{path} has no array X of numbers.")
    check_shape(x.shape)
    if names is not None and (len(names),) != x.shape[1:]:
        raise ValueError(f"{path} names {len(names)} features, but X has the shape {x.shape}.")
    if column is not None:
        if np.shape(notes[column]) != x.shape[:1]:
            raise ValueError(f"{path}: {column!r} must hold one label for each of X's rows.")
        frame = pd.DataFrame({column: np.asarray(notes[column])}, index=range(1, x.shape[0] + 1))
        labels = columns.as_labels(path, frame, column)

    def values(chosen: list[str] | None) -> Any:
        rows = x.tocsr() if sparse.issparse(x) else x
        if chosen is None or names is None or chosen == names:
            return rows
        places = {name: place for place, name in enumerate(names)}
        return rows[:, [places[name] for name in chosen]]

    return Part(path, x.shape[0], names, labels, values)


def _read_text(path: Path, env: str | None) -> Part:
    return _from_frame(
        path, read_delimited(path, lambda names: _label_column(path, names, env)), env
    )


def _read_parquet(path: Path, env: str | None) -> Part:
    from pyarrow import parquet

    with _reading(path, "Parquet"):
        metadata = parquet.read_metadata(path)
    check_cells(path, metadata.num_rows, metadata.num_columns)
    with _reading(path, "Parquet"):
        frame = pd.read_parquet(path)
    if env is not None and env in frame.index.names:
        frame = frame.reset_index(env)
    return _from_frame(path, frame.rename(columns=str).set_axis(range(1, len(frame) + 1)), env)


def _read_npz(path: Path, env: str | None) -> Part:
    with _reading(path, "an npz file"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_bytes(path, size)
    with _reading(path, "an npz file of plain arrays"), np.load(path) as archive:
        arrays = dict(archive)
    key = columns.find_name("X", list(arrays)) or (next(iter(arrays)) if len(arrays) == 1 else "X")
    names = arrays.pop("features").astype(str).tolist() if "features" in arrays else None
    return _from_matrix(path, arrays.pop(key, None), names, arrays, env)


def _read_h5ad(path: Path, env: str | None) -> Part:
    import anndata
    import h5py

    with _reading(path, "an h5ad file"), h5py.File(path) as file:
        obs, var = (anndata.io.read_elem(file[name]) for name in ("obs", "var"))
        dense = isinstance(file["X"], h5py.Dataset)
    check_shape((len(obs), len(var)))
    if dense:
        check_cells(path, len(obs), len(var))
    with _reading(path, "an h5ad file"), h5py.File(path) as file:
        x = anndata.io.read_elem(file["X"])
    return _from_matrix(path, x, list(map(str, var.index)), dict(obs.items()), env)


_READERS = {
    ".csv": _read_text,
    ".tsv": _read_text,
    ".txt": _read_text,
    ".parquet": _read_parquet,
    ".npz": _read_npz,
    ".h5ad": _read_h5ad,
}


def read_part(path: Path, env: str | None) -> Part:
    """Read a file or an image folder. Its labels are in the column `env`, or in a usual one."""
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    if path.is_dir():
        folder = ImageFolder(path)
        return Part(path, len(folder.files), None, None, lambda _: folder)
    reader = _READERS.get(_plain(path).suffix.lower())
    if reader is None:
        raise ValueError(f"{path} has an unknown format. Use {', '.join(_READERS)} or a folder.")
    check_bytes(path, path.stat().st_size)
    part = reader(path, env)
    if not part.rows:
        raise ValueError(f"{path} has no rows.")
    return part


def labels_of(parts: Sequence[Part]) -> np.ndarray | None:
    """Return each row's label as text: from a column, or else from the names of several files."""
    if all(part.labels is not None for part in parts):
        labels = np.concatenate([part.labels for part in parts])  # type: ignore[misc]
        columns.check_spellings(pd.unique(labels).tolist())
        return labels
    if len(parts) == 1:
        return None
    stems = [part.stem for part in parts]
    if twice := [stem for stem in stems if stems.count(stem) > 1]:
        raise ValueError(f"Two inputs are named {twice[0]!r}, and names are labels. Rename one.")
    return np.array(stems, object).repeat([part.rows for part in parts])


def rows_of(parts: Sequence[Part], features: Sequence[str] | None) -> Stack:
    """Return the rows of all parts, with their columns matched by name."""
    first, arrays, names = parts[0], [], None
    if first.names is not None:
        names = columns.pick_features(first.path, first.names, features)
    elif features is not None:
        raise ValueError(f"{first.path} has no column names by which to find the features.")
    for part in parts:
        if (part.names is None) != (names is None):
            raise ValueError(f"Only one of {first.path} and {part.path} has column names.")
        own = None if part.names is None else columns.pick_features(part.path, part.names, names)
        if features is None and (extra := sorted(set(part.names or ()) - set(own or ()))):
            raise ValueError(f"{part.path} has a column {extra[0]!r} that {first.path} lacks.")
        arrays.append(part.values(own))
    folders = [array for array in arrays if isinstance(array, ImageFolder)]
    if len({folder.dtype for folder in folders}) > 1:
        raise ValueError("The folders mix 8-bit images with deeper ones. Use one bit depth.")
    grey = all(folder.grey for folder in folders)
    for folder in folders:
        folder.grey = grey
    for part, array in zip(parts, arrays, strict=True):
        if array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"The inputs have mixed sizes: rows of {first.path} are {arrays[0].shape[1:]} and "
                f"those of {part.path} are {array.shape[1:]}."
            )
    return Stack(arrays, names)
