"""CSV and TSV files, as spreadsheets and scripts save them."""

import csv
import gzip
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd

from crl_jax.data.source import MAX_FEATURES
from crl_jax.io.limits import MAX_CELLS, check_cells

_HEAD_LINES = 100
_LONGEST_LINE = 1 << 24
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class _Layout(NamedTuple):
    separator: str
    decimal: str
    names: list[str]
    header_line: int


def _open(path: Path) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")  # type: ignore[return-value]


def _rows(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Return the rows that hold anything, each with the line it ends on, less empty last cells."""
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows


def _layout(path: Path, lines: list[str]) -> _Layout:
    # Commas come last, since they also stand inside numbers and names.
    for separator in "\t;|,":
        try:
            rows = _rows(lines, separator)
        except csv.Error:
            continue
        if not rows:
            raise ValueError(f"{path} is empty.")
        width = Counter(len(cells) for _, cells in rows[::-1]).most_common(1)[0][0]
        if width > 1:
            break
    else:
        raise ValueError(f"{path} has no columns separated by commas, semicolons or tabs.")
    if width > MAX_FEATURES:
        raise ValueError(f"{path} has {width:,} columns, past the limit of {MAX_FEATURES:,}.")

    # A title above the header fills fewer cells. The header may leave the row names unnamed.
    filled = [sum(map(bool, cells)) for _, cells in rows]
    start = next((i for i, count in enumerate(filled) if count >= max(width - 1, 2)), 0)
    following = rows[start + 1][1] if start + 1 < len(rows) else []
    if filled[start] < width <= len(following) and not any(map(_NUMBER.fullmatch, following)):
        start += 1
    line, names = rows[start]
    if all(map(_NUMBER.fullmatch, filter(None, names))) and not _counts_up(names):
        raise ValueError(f"{path}, line {line} holds numbers, not column names. Add a header.")

    cells = [cell for _, row in rows[start + 1 :] for cell in row]
    commas = list(filter(_DECIMAL_COMMA.fullmatch, cells))
    if commas and all(map(_MAYBE_THOUSANDS.fullmatch, commas)):
        # The comma could mark decimals or thousands. As text, the cell is named if it is used.
        commas = []
    points = sum("." in cell and bool(_NUMBER.fullmatch(cell)) for cell in cells)
    if len(names) == width - 1 and not any(_NUMBER.fullmatch(row[0]) for _, row in rows[start:]):
        names = ["", *names]
    return _Layout(separator, "," if len(commas) > points else ".", names, line)


def _counts_up(names: list[str]) -> bool:
    """Tell the header that pandas gives an unnamed table from a row of data."""
    given = list(filter(None, names))
    return given == [str(i) for i in range(len(given))]


def read_delimited(path: Path, text_columns: Callable[[list[str]], list[str]]) -> pd.DataFrame:
    """Read a table whose index is each row's line number.

    Args:
        text_columns: Picks from the header those to keep as text, such as the label "NA".
    """
    try:
        with _open(path) as file:
            lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEAD_LINES))
        if any("\0" in line for line in lines):
            raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
        layout = _layout(path, lines)
        names, text = layout.names, text_columns(layout.names)
        width = max(len(row) for row in csv.reader(lines, delimiter=layout.separator)) + 1
        with _open(path) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            for _ in range(layout.header_line):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=layout.separator,
                decimal=layout.decimal,
                header=None,
                names=range(width),
                dtype={names.index(name): str for name in text},
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                nrows=MAX_CELLS // len(names) + 1,
            )
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = re.sub(
            r"(?<=line )\d+", lambda found: str(int(found[0]) + layout.header_line), str(error)
        )
        raise ValueError(f"{path} is truncated or malformed: {cause.strip()}") from None
    check_cells(path, len(frame), len(names))
    frame.index += layout.header_line + 1
    frame = frame.dropna(how="all")
    for place in range(1, width):
        if (place >= len(names) or not names[place]) and frame[place].notna().any():
            raise ValueError(
                f"{path}, line {frame[place].first_valid_index()} has a value in column "
                f"{place + 1}, which has no name in the header (line {layout.header_line})."
            )
    named = [place for place, name in enumerate(names) if name]
    frame = frame[named].set_axis([names[place] for place in named], axis=1)
    frame.attrs = {"unit": "line", "decimal": layout.decimal}
    return frame
