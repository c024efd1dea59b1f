"""One input file, whatever its format, and what is asked of it."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crl_jax.data import assignments
from crl_jax.data.source import check_shape
from crl_jax.io import columns, numerals
from crl_jax.io.extra_rows import observations
from crl_jax.io.table import Dialect, Table

USUAL_LABELS = ("environment", "env")


@dataclass(frozen=True)
class Wanted:
    """What to read beside the features.

    Attributes:
        env: The column of labels. Without it, the first of `usual` that is there serves.
        covariates: Columns, `batches` among them.
        batches: The covariates that are batches even if they hold numbers.
        size: The column of total counts.
        genes: The column of each guide's gene. It may be that of the labels.
        layer: The matrix to read in place of X.
        whole: Whether to keep all of an AnnData.
        dialect: How tables were saved.
        needs_labels: Whether a row without a label is an error.
        known: Labels that are environments, even if they read like "total".
    """

    env: str | None = None
    usual: Sequence[str] = USUAL_LABELS
    covariates: Sequence[str] = ()
    batches: Sequence[str] = ()
    size: str | None = None
    genes: str | None = None
    layer: str | None = None
    whole: bool = False
    dialect: Dialect = Dialect()
    needs_labels: bool = True
    known: Sequence[str] = ()

    @property
    def keys(self) -> Sequence[str]:
        """The names that the column of labels may have."""
        return self.usual if self.env is None else [self.env]

    def label_column(self, path: Path, names: Sequence[str]) -> str | None:
        if self.env is not None:
            return columns.require(path, self.env, names, "--env")
        return next(filter(None, (columns.find_name(name, names) for name in self.usual)), None)

    def note_columns(self, path: Path, names: Sequence[str]) -> dict[str, str]:
        """Return how the file spells each covariate, the size and the genes."""
        found = {
            name: columns.require(path, name, names, "a covariate") for name in self.covariates
        }
        if self.size is not None:
            found[self.size] = columns.require(path, self.size, names, "--size")
        if (label := self.label_column(path, names)) in found.values():
            raise ValueError(
                f"{label!r} holds the environments, so it cannot also be a covariate or the size."
            )
        if self.genes and (own := columns.require(path, self.genes, names, "--genes")) != label:
            found[self.genes] = own
        return found

    def text_columns(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that hold labels or batches, even if they look like numbers."""
        keys = *self.keys, *self.batches, *filter(None, [self.genes])
        return [n for key in keys if (n := columns.find_name(key, names))]


@dataclass(frozen=True)
class Part:
    """One file or folder.

    Attributes:
        names: Its columns, less the labels, covariates and size. None if they have no names.
        labels: (rows,) of text, if it has a column of them.
        values: Returns the given columns as an array or the like.
        env: The column of `labels`.
        notes: The labels, covariates and size as the file has them, indexed by line or row.
        spelling: The column of `notes` for each covariate and size that was asked for.
        barcodes: (rows,), if it is an AnnData.
        cells: That AnnData, if all of it was asked for.
        remarks: Those of `names` that can be neither features nor batches, with their text.
        row_labels: (rows,), its row names, if they are text that repeats as labels do.
        table: Of interventions, in place of `labels`. `env` is then its name.
    """

    path: Path
    rows: int
    names: list[str] | None
    labels: np.ndarray | None
    values: Callable[[list[str] | None], Any]
    env: str | None = None
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)
    spelling: dict[str, str] = field(default_factory=dict)
    barcodes: np.ndarray | None = None
    cells: Any = None
    remarks: dict[str, str] = field(default_factory=dict)
    row_labels: np.ndarray | None = None
    table: assignments.Table | None = None

    @property
    def stem(self) -> str:
        path = self.path.absolute()
        is_bare = path.is_dir() and path.suffix not in (".zarr", ".parquet")
        return path.name if is_bare else unzipped(path).stem


def natural_order(path: Path) -> list[str]:
    """A sort key that puts part 2 before part 10."""
    pieces = (piece for name in path.parts for piece in re.split(r"(\d+)", name))
    return [piece.zfill(20) if piece.isdigit() else piece for piece in pieces]


def unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@contextmanager
def reading(path: Path, kind: str, *more: type[Exception]) -> Iterator[None]:
    """Turn what a library raises on a bad file, `more` included, into one message."""
    usual = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except usual + more as error:
        raise ValueError(f"{path} is truncated, damaged or not {kind}: {error}") from None


def _text_in(frame: pd.DataFrame, skipped: Sequence[str]) -> Iterator[tuple[str, pd.Series]]:
    for place, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind == "O" and name not in skipped:
            yield name, frame.iloc[:, place]


def _row_labels(path: Path, frame: pd.DataFrame, row_names: list[str]) -> np.ndarray | None:
    if len(row_names) != 1:
        return None
    names = columns.as_labels(path, frame, row_names[0], needed=False)
    distinct = pd.unique(names).tolist()
    repeats = 2 * len(distinct) <= len(names) and all(distinct)
    return names if repeats and not all(map(numerals.is_number, distinct)) else None


def from_table(path: Path, table: Table, wanted: Wanted) -> Part:
    """Wrap a table, whose columns are features unless they are asked for as something else."""
    if wanted.layer not in (None, "X"):
        raise ValueError(f"{path} is a single table, without layers. Leave --layer out.")
    frame, header = table.frame, columns.Names(table.frame.columns, table.short)
    column, spelling = wanted.label_column(path, header), wanted.note_columns(path, header)
    taken = columns.pick_features(path, header, [*spelling.values(), *filter(None, [column])])
    others = [*taken, *table.row_names]
    names = columns.Names((name for name in header if name not in others), table.short)
    texts = _text_in(frame, [*wanted.text_columns(header), *table.row_names])
    cells = (cell for _, own in texts for cell in own.tolist())
    frame.attrs["marks"] = numerals.with_evidence(table.marks, cells, wanted.dialect.ungrouped)
    frame = observations(path, frame, column, table.row_names, wanted.known)

    def values(chosen: list[str] | None) -> np.ndarray:
        return columns.as_numbers(path, frame, chosen or [])

    labels = _labels(path, frame, column, wanted)
    remarks = {name: columns.remark_in(own) for name, own in _text_in(frame, others)}
    return replace(
        Part(path, len(frame), names, labels, values, column, frame[taken], spelling),
        remarks={name: text for name, text in remarks.items() if text is not None},
        row_labels=None if column else _row_labels(path, frame, table.row_names),
    )


def _labels(
    path: Path, frame: pd.DataFrame, column: str | None, wanted: Wanted
) -> np.ndarray | None:
    if column is None:
        return None
    return columns.as_labels(path, frame, column, needed=wanted.needs_labels)


def from_matrix(
    path: Path, x: Any, names: list[str] | None, arrays: Mapping[str, Any], wanted: Wanted
) -> Part:
    """Wrap an array or a CSR matrix. `arrays` holds those that could describe its rows."""
    header = list(arrays)
    column, spelling = wanted.label_column(path, header), wanted.note_columns(path, header)
    if x is None or x.dtype.kind not in "biuf":
        raise ValueError(f"{path} has no array {wanted.layer or 'X'} of numbers.")
    check_shape(x.shape, to_pick_from=names is not None)
    if names is not None and (len(names),) != x.shape[1:]:
        raise ValueError(f"{path} names {len(names)} features, but X has the shape {x.shape}.")
    notes = pd.DataFrame(index=range(1, x.shape[0] + 1))
    for name in (*spelling.values(), *filter(None, [column])):
        if np.shape(array := arrays[name]) not in (x.shape[:1], (x.shape[0], 1)):
            raise ValueError(f"{path}: {name!r} must hold one value for each of X's rows.")
        notes[name] = array[:, 0] if np.ndim(array) == 2 else array

    def values(chosen: list[str] | None) -> Any:
        if chosen is None or names is None or chosen == names:
            return x
        places = {name: place for place, name in enumerate(names)}
        return x[:, [places[name] for name in chosen]]

    labels = _labels(path, notes, column, wanted)
    return Part(path, x.shape[0], names, labels, values, column, notes, spelling)
