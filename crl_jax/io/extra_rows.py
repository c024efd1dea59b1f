"""Rows of a table that are no observations: totals and the like, units, and footnotes."""

import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from crl_jax.io import columns, numerals
from crl_jax.io.summaries import summaries

_FOOTNOTE = re.compile(r"```|[#*]")
_LONGEST_NOTE = 30


def _texts(frame: pd.DataFrame, row: int) -> list[str]:
    return [text for text in map(columns.as_text, frame.iloc[row].tolist()) if text]


def _units(frame: pd.DataFrame, label: str | None) -> list[int]:
    """Return the first row, if it has text where the next has numbers, and no label of its own."""
    if len(frame) < 2 or not any(map(numerals.is_number, _texts(frame, 1))):
        return []
    if label is not None and re.match(r"[^-\[(]", columns.as_text(frame[label].iloc[0])):
        return []
    return [] if any(map(columns.may_be_value, _texts(frame, 0))) else [0]


def _footnotes(frame: pd.DataFrame) -> list[int]:
    """Return the last rows that hold one text alone, and are set off by a gap or a sign."""
    found: list[int] = []
    for row in islice(range(len(frame) - 1, 0, -1), _LONGEST_NOTE):
        if len(texts := _texts(frame, row)) != 1 or numerals.is_number(texts[0]):
            break
        if _FOOTNOTE.match(texts[0]) or frame.index[row] > frame.index[row - 1] + 1:
            found = list(range(row, len(frame)))
    return found if frame.shape[1] > 2 else []


def _without(path: Path, frame: pd.DataFrame, rows: dict[int, str], why: str) -> pd.DataFrame:
    if not rows:
        return frame
    places = [
        f"{frame.attrs['unit']} {frame.index[row]}" + (f" ({name[:40]!r})" if name else "")
        for row, name in sorted(rows.items())
    ]
    more = f" and {len(places) - 5:,} more" if len(places) > 5 else ""
    warnings.warn(f"{path}: left out {', '.join(places[:5])}{more}, as {why}.", stacklevel=2)
    return frame.drop(index=frame.index[list(rows)])


def observations(
    path: Path, frame: pd.DataFrame, label: str | None, row_names: list[str], known: Sequence[str]
) -> pd.DataFrame:
    """Return `frame` without the rows that are no observations, and warn of those.

    Args:
        label: The column of labels.
        known: Labels that are environments, whatever they say.
    """
    if frame.attrs.get("untyped"):
        units = {row: _texts(frame, row)[0] for row in _units(frame, label)}
        frame = _without(path, frame, units, "the units of the columns")
        notes = {row: _texts(frame, row)[0] for row in _footnotes(frame)}
        frame = _without(path, frame, notes, "a note below the table")
    if len(frame) < 2:
        return frame
    with np.errstate(all="ignore"):
        found = summaries(path, frame, label, [*row_names, *filter(None, [label])], known)
    return _without(path, frame, found, "a total or another summary of the other rows")
