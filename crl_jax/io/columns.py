"""Finding columns by name, and turning them into labels and numbers."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crl_jax.io import numerals

_VALUE = re.compile(
    r"[^\w\[(]*\d[^/]*|n/?a|nan|null|none|[-+]?inf\w*|true|false|#.+", re.IGNORECASE
)


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


class Names(list[str]):
    """Column names. One that joins two rows of a header also goes by its `short` lower part."""

    def __init__(self, names: Iterable[str], short: dict[str, str]) -> None:
        super().__init__(names)
        self.short = short


def _alike(name: str, names: Sequence[str]) -> list[str]:
    short, folded = names.short if isinstance(names, Names) else {}, fold(name)
    alike = [other for other in names if fold(other) == folded]
    return alike or [other for other in names if other in short and fold(short[other]) == folded]


def find_name(name: str, names: Sequence[str]) -> str | None:
    """Return `name` itself, or the one among `names` that differs only in case or spaces."""
    if name in names:
        return name
    return alike[0] if len(alike := _alike(name, names)) == 1 else None


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", …" if len(names) > 12 else "")


def require(path: Path, name: str, names: Sequence[str], use: str, kind: str = "column") -> str:
    """Return how `names` spells `name`, which is needed for `use`."""
    if (found := find_name(name, names)) is None:
        if alike := _alike(name, names):
            raise ValueError(f"{path}: {name!r} for {use} may be {listing(alike)}. Name one.")
        raise ValueError(
            f"{path} has no {kind} {name!r} for {use}. It has {listing(names) or 'none'}."
        )
    return found


def pick_features(path: Path, names: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    """Return the columns to use: all `names`, or the `wanted` names and patterns."""
    chosen, counts = [], Counter(names)
    for name in names if wanted is None else wanted:
        found = name if name in counts else find_name(name, names)
        matches = (
            [other for other in names if fnmatchcase(other, name)] if found is None else [found]
        )
        if not matches:
            near = _alike(name, names) or names
            raise ValueError(f"{path} has no column {name!r}. It has {listing(near)}.")
        chosen += matches
    if twice := [name for name in chosen if counts[name] > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}. Rename or drop one.")
    return list(dict.fromkeys(chosen))


def row_place(path: Path, frame: pd.DataFrame, row: int) -> str:
    return f"{path}, {frame.attrs.get('unit', 'row')} {frame.index[row]}"


def place(path: Path, frame: pd.DataFrame, row: int, column: str) -> str:
    return f"{row_place(path, frame, row)}, column {column!r}"


def as_text(cell: Any) -> str:
    """Return a cell as it would be typed: "" if it is missing, and 1 for 1.0."""
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return (cell.decode() if isinstance(cell, bytes) else str(cell)).strip()


def may_be_value(text: str) -> bool:
    """Tell what may be a measurement, even a spoilt or missing one, from words."""
    return numerals.is_number(text) or bool(_VALUE.fullmatch(text))


def as_labels(
    path: Path, frame: pd.DataFrame, column: str, what: str = "label", needed: bool = True
) -> np.ndarray:
    """Return a column as text (rows,), with "" where one is missing and not `needed`."""
    if list(frame.columns).count(column) > 1:
        raise ValueError(f"{path} has two columns named {column!r}. Rename or drop one.")
    codes, values = pd.factorize(frame[column])
    labels = np.array([*map(as_text, values.tolist()), ""], object)[codes]
    if needed and len(missing := np.flatnonzero(labels == "")):
        is_last = missing[0] == len(frame) - 1
        cut = " The row may be a total, or the file truncated." if is_last else ""
        raise ValueError(
            f"{place(path, frame, missing[0], column)} has no {what}. Fill it or drop the row.{cut}"
        )
    return labels


def remark_in(column: pd.Series) -> str | None:
    """Return the text of a column that can be neither a feature nor a batch, or else None.

    Such a column holds one text throughout, or is mostly empty, for which "" is returned.
    """
    cells = column.dropna()
    if not len(cells) or not all(isinstance(cell, str) for cell in cells):
        return None
    if any(map(may_be_value, texts := [text.strip() for text in cells.unique()])):
        return None
    if 2 * len(cells) < len(column):
        return ""
    return texts[0] if len(texts) == 1 < len(cells) else None


def check_spellings(labels: Sequence[str], what: str = "labels") -> None:
    """Refuse labels that may be one environment or batch typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels:
        if (first := seen.setdefault(fold(label), label)) != label:
            raise ValueError(
                f"The {what} {first!r} and {label!r} differ only in letter case or spaces. Spell "
                "them alike, or rename one."
            )


def two_ways(where: str, cell: str) -> str:
    """Say that `cell` is a number with either decimal mark."""
    small, large = sorted(numerals.readings(cell), key=abs)
    mark = "." if "." in cell else ","
    return (
        f"{where} holds {cell!r}, whose {mark!r} may mark thousands ({large:g}) or decimals "
        f"({small:g}). Say which, with --thousands={mark!r} or --decimal={mark!r}."
    )


def _no_number(where: str, raw: pd.Series, bad: np.ndarray, hint: str | None) -> str:
    """Say what is wrong with the first of the `bad` rows."""
    cell = raw.iloc[bad[0]]
    if pd.isna(cell) is True:
        cut = " The file may be truncated." if bad[0] == len(raw) - 1 else ""
        return f"{where} has a missing value. Fill it or drop the row.{cut}"
    shown = repr(str(cell)[:40])
    if isinstance(cell, str) and np.isnan(numerals.readings(cell)).sum() == 1:
        return (
            f"{where} holds {shown}, which does not fit the file's marks for decimals and "
            f"thousands. Write all numbers one way, or check --decimal.{hint or ''}"
        )
    if len(bad) == len(raw):
        other = ", name it in --covariates, or list the columns to use with --features."
        return f"{where} holds text ({shown}), not plain numbers. Convert it" + (
            other if hint is None else f".{hint}"
        )
    return (
        f"{where} holds {shown}, which is missing or not a plain, finite number. Correct it or "
        f"drop the row.{hint or ''}"
    )


def as_numbers(
    path: Path, frame: pd.DataFrame, columns: list[str], hint: str | None = None
) -> np.ndarray:
    """Return `columns` as finite floats (rows, columns), or name the first cell that is none.

    Args:
        hint: For columns that are not features, what else to do about text in them.
    """
    single = (frame.dtypes[columns] == np.float32).all()
    out = np.empty((len(frame), len(columns)), np.float32 if single else float, order="F")
    marks, guesses = frame.attrs.get("marks", numerals.Marks()), []
    may_be_mixed = marks.point != "decimal" and not marks.grouped
    for j, name in enumerate(columns):
        out[:, j], row, likely = numerals.parse(raw := frame[name], marks)
        if len(bad := np.flatnonzero(~np.isfinite(out[:, j]))):
            raise ValueError(_no_number(place(path, frame, bad[0], name), raw, bad, hint))
        if row is not None:
            doubt = two_ways(place(path, frame, row, name), raw.iloc[row].strip())
            if not likely:
                raise ValueError(doubt)
            guesses.append(f"{doubt} It is read as {out[row, j]:g}.")
        elif may_be_mixed and (row := numerals.shrunk_row(out[:, j])) is not None:
            cell = f"{out[row, j]:.3f}".replace(".", marks.decimal or ".")
            doubt = two_ways(place(path, frame, row, name), cell)
            guesses.append(f"{doubt} It is read as decimals, like the rest of the file.")
    if guesses:
        warnings.warn(guesses[0], stacklevel=2)
    return out
