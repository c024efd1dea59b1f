"""Finding the column names among the first rows of a text file or a sheet."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from crl_jax.data.source import MAX_FEATURES
from crl_jax.io.columns import Names, find_name
from crl_jax.io.numerals import Marks, is_number, readings
from crl_jax.io.table import Table, unnamed

HEAD_ROWS = 100
_ENOUGH_ROWS = 10


class Row(NamedTuple):
    number: int
    cells: list[str]


class Header(NamedTuple):
    """Where a table starts.

    Attributes:
        number: The last line or row of the names.
        names: One for each place in a row, "" where there is none.
        below: The first rows under it.
    """

    number: int
    names: Names
    below: list[list[str]]


def filled_rows(rows: Iterable[tuple[int, Iterable[str]]]) -> list[Row]:
    """Return the numbered rows that hold anything, less their empty last cells."""
    found = []
    for number, row in rows:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            found.append(Row(number, cells))
    return found


def _margin(rows: Iterable[list[str]]) -> int:
    """Count the empty columns on the left."""
    return min(next(place for place, cell in enumerate(cells) if cell) for cells in rows)


def holds_key(cells: list[str], keys: Sequence[str]) -> bool:
    return any(find_name(key, cells) for key in keys)


def _has_row_names(
    names: list[str], below: list[list[str]], width: int, keys: Sequence[str]
) -> bool:
    """Tell a header that skips the row names, as R's does, from one whose last name is lost."""
    if len(names) != width - 1:
        return False
    first = [cells[0] for cells in below]
    has_text = not all(map(is_number, first))
    if len(set(first)) < len(first):
        return has_text and not holds_key(names[:1], keys)
    return has_text or all(map(str.isdecimal, first))


def _repeats(cells: Iterable[str]) -> bool:
    return max(Counter(filter(None, cells)).values()) > 1


def _two_rows(rows: list[Row], start: int, keys: Sequence[str]) -> Header | None:
    """Join the names at `start` to a row beside them, if only both tell the columns apart."""
    # Merged cells can leave both rows so empty that they passed for titles.
    highest = start - 1 - any(map(is_number, rows[start].cells))
    for top in range(max(highest, 0), min(start + 1, len(rows) - 2)):
        (_, upper), (last, lower), *below = rows[top:]
        group, names = "", Names([], {})
        for above, own in zip_longest(upper, lower, fillvalue=""):
            # A merged cell of a sheet stands for the empty ones to its right.
            group = above or group
            names.append("_".join(filter(None, (group, own))) if own else above)
            names.short[names[-1]] = own or above
        # Units repeat too, but then the labels are named above them.
        gain = holds_key(names, keys) - holds_key(upper, keys)
        needed = (top == start and _repeats(upper)) or ((top < start or gain) and _repeats(lower))
        if not needed or gain < 0 or _repeats(names) or any(map(is_number, upper + lower)):
            continue
        # Pandas names its index in a third row.
        number, index = below[0]
        if len(index) < len(names) and (holds_key(index, keys) or not any(names[: len(index)])):
            names[: len(index)], last, below = index, number, below[1:]
        return Header(last, names, [row.cells for row in below])
    return None


def locate(rows: list[Row], keys: Sequence[str], number: int | None = None) -> Header | None:
    """Return the header among `rows`, or None if they make no table of two columns or more.

    Args:
        keys: Names that only the header would hold.
        number: Its line or row, if the user gave that.
    """
    rows = [row for row in rows if row.number >= (number or 0)]
    if not rows or number not in (None, rows[0].number):
        return None
    width = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0]
    if (full := width - _margin(row.cells for row in rows if len(row.cells) >= width)) < 2:
        return None
    start = 0
    if number is None:
        # A title above the header fills fewer cells. The header may leave the row names unnamed.
        filled = [sum(map(bool, row.cells)) for row in rows]
        start = next((i for i, count in enumerate(filled) if count >= max(full - 1, 2)), 0)
        whole = next((i for i, count in enumerate(filled) if count >= full), start)
        cells = rows[whole].cells
        is_keyed = holds_key(cells, keys) and not holds_key(rows[start].cells, keys)
        if is_keyed or not any(map(is_number, cells)):
            start = whole
    if joined := _two_rows(rows, start, keys):
        return joined
    names, below = rows[start].cells, [row.cells for row in rows[start + 1 :]]
    skipped = [""] * _has_row_names(names, below, width, keys)
    return Header(rows[start].number, Names(skipped + names, {}), below)


def _unlike_data(header: Header) -> bool:
    """Tell numbers that name columns, such as wavelengths or genes, from a first row of data."""
    places = [place for place, name in enumerate(header.names) if name]
    rows = [header.names, *(cells for cells in header.below if len(cells) > places[-1])]
    pairs = np.array([[readings(cells[place]) for place in places[:200]] for cells in rows])
    # Either mark serves, as long as it is the same for all.
    values = min(pairs[..., 0], pairs[..., 1], key=lambda found: np.isnan(found).sum())
    names, data = values[0], values[1:]
    if len(set(names)) < max(len(names), 2) or not len(data):
        return False
    whole, steps = values % 1 == 0, np.diff(values)
    even = np.isclose(steps, steps[:, :1]).all(1) & (len(names) > 2)
    ordered = ((steps > 0).all(1) | (steps < 0).all(1)) & (len(names) > 5)
    apart = (names > data.max(0)) | (names < data.min(0))
    return bool(
        (len(names) > 2 and names.tolist() == list(range(1, len(names) + 1)))
        or (whole[0].all() and whole[1:].mean() < 0.25)
        or any(np.flatnonzero(pattern).tolist() == [0] for pattern in (even, ordered))
        or (len(data) >= _ENOUGH_ROWS and apart.all())
    )


def check_names(path: Path, header: Header, unit: str, given: bool) -> None:
    """Refuse too many names, and names that may be data unless the user has `given` their place."""
    if (width := len(header.names)) > MAX_FEATURES:
        raise ValueError(f"{path} has {width:,} columns, past the limit of {MAX_FEATURES:,}.")
    names = list(filter(None, header.names))
    # Pandas numbers the columns of an unnamed table.
    if given or not all(map(is_number, names)) or names == list(map(str, range(len(names)))):
        return
    where = f"{path}, {unit} {header.number}"
    if not _unlike_data(header):
        raise ValueError(
            f"{where} holds only numbers, which may be data. Add a header, or if they are the "
            f"column names, pass --header={header.number}."
        )
    warnings.warn(
        f"{where} holds only numbers, unlike those below, and is taken as the column names. "
        "If it is data, add a header.",
        stacklevel=2,
    )


def named(path: Path, frame: pd.DataFrame, header: Header, unit: str, marks: Marks) -> Table:
    """Name the columns of `frame`, which holds the rows below the header by their number."""
    frame, names = frame.dropna(how="all"), list(header.names)
    names += [""] * (frame.shape[1] - len(names))
    first = next(place for place, name in enumerate(names) if name)
    row_names: list[str] = []
    for place in range(len(names)):
        if names[place] or frame[place].isna().all():
            continue
        if place > first or row_names:
            raise ValueError(
                f"{path}, {unit} {frame[place].first_valid_index()} has a value in column "
                f"{place + 1}, which has no name in the header ({unit} {header.number})."
            )
        names[place] = unnamed(names)
        row_names.append(names[place])
    places = [place for place, name in enumerate(names) if name]
    frame = frame[places].set_axis([names[place] for place in places], axis=1)
    frame.attrs = {"unit": unit, "untyped": True}
    return Table(frame, marks, row_names, header.names.short)
