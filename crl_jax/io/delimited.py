"""CSV, TSV and other text files, as spreadsheets and scripts save them."""

import csv
import gzip
import re
import warnings
import zlib
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pandas as pd

from crl_jax.io.columns import two_ways
from crl_jax.io.header import HEAD_ROWS, Header, check_names, filled_rows, holds_key, locate, named
from crl_jax.io.limits import MAX_CELLS, check_cells
from crl_jax.io.numerals import Marks, is_number, with_evidence
from crl_jax.io.part import Wanted
from crl_jax.io.table import Table

_LONGEST_LINE = 1 << 24
_SAMPLED_CELLS = 50
_DELIMITERS = "\t;|, "
# No number holds it, so that all those with a mark are left as text.
_NO_MARK = "\x01"


def _open(path: Path, encoding: str) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, newline="")  # type: ignore[return-value]


def _lines(file: IO[str], count: int) -> list[str]:
    return list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), count))


def _head(path: Path, wanted: Wanted) -> list[str]:
    with _open(path, wanted.dialect.encoding) as file:
        lines = _lines(file, HEAD_ROWS + (wanted.dialect.header or 0))
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise ValueError(
                f"{path}, line {number} holds a NUL character. Remove it, or if the file is not "
                "UTF-8, name its encoding, as in --encoding=utf-16-le."
            )
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    if not any(line.strip("\r\n" + _DELIMITERS) for line in lines):
        raise ValueError(f"{path} is empty.")
    return lines


def _merit(header: Header, keys: Sequence[str]) -> tuple[bool, bool, bool, int]:
    """Rank a way to split the lines. A wrong one glues numbers to text, or cuts them in two."""
    cells = (cell for row in header.below for cell in row[:_SAMPLED_CELLS] + row[-_SAMPLED_CELLS:])
    digits = sum(map(len, filter(is_number, cells)))
    worded = not any(map(is_number, header.names[:_SAMPLED_CELLS]))
    return digits > 0, holds_key(header.names, keys), worded, digits


def _layout(path: Path, lines: list[str], wanted: Wanted) -> tuple[str, Header]:
    """Return the delimiter and the header."""
    found, dialect = {}, wanted.dialect
    for delimiter in dialect.delimiter or _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = filled_rows((reader.line_num, row) for row in reader)
        except csv.Error:
            continue
        if header := locate(rows, wanted.keys, dialect.header):
            found[delimiter] = header
    if not found:
        where = f" from line {dialect.header} on" if dialect.header else ""
        what = (
            repr(dialect.delimiter) if dialect.delimiter else "commas, semicolons, tabs or spaces"
        )
        raise ValueError(
            f"{path} has no columns{where} that are separated by {what}. Check --delimiter, and "
            "give the line of the column names with --header."
        )
    return max(found.items(), key=lambda item: _merit(item[1], wanted.keys))


def _marks(path: Path, delimiter: str, header: Header, text: list[int], wanted: Wanted) -> Marks:
    """Return what the first lines show, so that most numbers need not be kept as text."""
    marks = wanted.dialect.marks
    # Semicolons are the sign of a country in which a point stands for thousands.
    if delimiter not in ", ":
        marks = marks._replace(point="open" if delimiter == ";" else "likely")
    places = [place for place, name in enumerate(header.names) if name and place not in text]
    places = places[:: len(places) // (4 * _SAMPLED_CELLS) + 1]
    sample = [[row[place] for row in header.below if place < len(row)] for place in places]
    marks = with_evidence(marks, chain.from_iterable(sample), wanted.dialect.ungrouped)
    if marks.decimal or marks.point == "open" or len(header.below) < HEAD_ROWS // 2:
        return marks
    # So many rows with three decimals each are what a fixed format writes.
    numbers = [list(filter(is_number, column)) for column in sample]
    marked = [column for column in numbers if any("." in cell or "," in cell for cell in column)]
    if not marked or not all("." in cell for column in marked for cell in column):
        return marks
    if marks.point == "likely":
        warnings.warn(f"{two_ways(str(path), marked[0][0])} It is read as decimals.", stacklevel=2)
    return marks._replace(decimal=".")


def _rows(
    file: IO[str], header: Header, delimiter: str, decimal: str, text: list[int]
) -> pd.DataFrame:
    """Return the lines below `header`, however ragged, with a column for each place."""
    for _ in range(header.number):
        file.readline()
    start = file.tell()
    head = csv.reader(_lines(file, HEAD_ROWS), delimiter=delimiter, skipinitialspace=True)
    file.seek(start)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                file,
                sep=delimiter,
                decimal=decimal,
                float_precision="round_trip",
                header=None,
                names=range(max([len(header.names), *map(len, head)]) + 1),
                dtype=dict.fromkeys(text, str),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                nrows=MAX_CELLS // len(header.names) + 1,
            )
    except pd.errors.ParserError as error:
        cause = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + header.number), str(error))
        raise csv.Error(cause.strip()) from None


def _read(path: Path, wanted: Wanted) -> Table:
    delimiter, header = _layout(path, _head(path, wanted), wanted)
    check_names(path, header, "line", wanted.dialect.header is not None)
    # Labels such as "NA" and "01" must stay as they are.
    text = [header.names.index(name) for name in wanted.text_columns(header.names)]
    text += [] if header.names[0] else [0]
    marks = _marks(path, delimiter, header, text, wanted)
    with _open(path, wanted.dialect.encoding) as file:
        frame = _rows(file, header, delimiter, marks.decimal or _NO_MARK, text)
    check_cells(path, len(frame), len(header.names))
    frame.index += header.number + 1
    table = named(path, frame, header, "line", marks)
    if delimiter == " " and len(short := table.frame.index[table.frame.iloc[:, -1].isna()]):
        raise ValueError(
            f"{path}, line {short[0]} is truncated or lacks a cell, and spaces do not show which. "
            "Fill it or drop the row."
        )
    return table


def read_delimited(path: Path, wanted: Wanted) -> Table:
    """Read a table whose index is each row's line number."""
    try:
        return _read(path, wanted)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {wanted.dialect.encoding.upper()} text. Name its encoding, as in "
            "--encoding=cp1252 or --encoding=utf-16, or save it as CSV UTF-8."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}.") from None
    except csv.Error as error:
        raise ValueError(f"{path} is truncated or malformed: {error}") from None
