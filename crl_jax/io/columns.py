"""Finding columns by name, and turning them into labels and numbers."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd


def _fold(name: str) -> str:
    return " ".join(name.split()).casefold()


def find_name(name: str, names: Sequence[str]) -> str | None:
    """Return `name` itself, or the one among `names` that differs only in case or spaces."""
    if name in names:
        return name
    alike = [other for other in names if _fold(other) == _fold(name)]
    return alike[0] if len(alike) == 1 else None


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", …" if len(names) > 12 else "")


def require(path: Path, name: str, names: Sequence[str], use: str, kind: str = "column") -> str:
    """Return how `names` spells `name`, which is needed for `use`."""
    if (found := find_name(name, names)) is None:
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
            raise ValueError(f"{path} has no column {name!r}. It has {listing(names)}.")
        chosen += matches
    if twice := [name for name in chosen if counts[name] > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}. Rename or drop one.")
    return list(dict.fromkeys(chosen))


def place(path: Path, frame: pd.DataFrame, row: int, column: str) -> str:
    return f"{path}, {frame.attrs.get('unit', 'row')} {frame.index[row]}, column {column!r}"


def as_labels(path: Path, frame: pd.DataFrame, column: str, what: str = "label") -> np.ndarray:
    """Return a column as text (rows,)."""
    if list(frame.columns).count(column) > 1:
        raise ValueError(f"{path} has two columns named {column!r}. Rename or drop one.")
    codes, values = pd.factorize(frame[column])
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values.tolist())
    texts = [(v.decode() if isinstance(v, bytes) else str(v)).strip() for v in whole]
    labels = np.array([*texts, ""], object)[codes]
    if len(missing := np.flatnonzero(labels == "")):
        cut = " The file may be truncated." if missing[0] == len(frame) - 1 else ""
        raise ValueError(
            f"{place(path, frame, missing[0], column)} has no {what}. Fill it or drop the row.{cut}"
        )
    return labels


def check_spellings(labels: Sequence[str], what: str = "labels") -> None:
    """Refuse labels that may be one environment or batch typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels:
        if (first := seen.setdefault(_fold(label), label)) != label:
            raise ValueError(
                f"The {what} {first!r} and {label!r} differ only in letter case or spaces. Spell "
                "them alike, or rename one."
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
    for j, name in enumerate(columns):
        raw = values = frame[name]
        if raw.dtype.kind not in "biuf":
            text = raw.astype(str).str.strip().str.replace("\N{MINUS SIGN}", "-")
            if frame.attrs.get("decimal") == ",":
                # Beside decimal commas, a point may mark thousands, so it must not be read.
                pointed = raw.map(lambda cell: isinstance(cell, str) and "." in cell)
                text = text.mask(pointed, "").str.replace(",", ".")
            values = pd.to_numeric(text, errors="coerce")
        out[:, j] = values.to_numpy(float, na_value=np.nan)
        if len(bad := np.flatnonzero(~np.isfinite(out[:, j]))):
            where, cell = place(path, frame, bad[0], name), raw.iloc[bad[0]]
            if pd.isna(cell):
                cut = " The file may be truncated." if bad[0] == len(frame) - 1 else ""
                raise ValueError(f"{where} has a missing value. Fill it or drop the row.{cut}")
            if len(bad) == len(frame):
                other = ", name it in --covariates, or list the columns to use with --features."
                raise ValueError(
                    f"{where} holds text ({str(cell)[:40]!r}), not plain numbers. Convert it"
                    + (other if hint is None else f".{hint}")
                )
            raise ValueError(
                f"{where} holds {str(cell)[:40]!r}, which is missing or not a plain, finite "
                f"number. Correct it or drop the row.{hint or ''}"
            )
    return out
