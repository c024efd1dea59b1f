"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from crl_jax.io.columns import as_text, find_name, listing
from crl_jax.io.header import HEAD_ROWS, Header, check_names, filled_rows, holds_key, locate, named
from crl_jax.io.numerals import is_number
from crl_jax.io.part import Wanted, reading
from crl_jax.io.table import Table

# Far below those of other files, since each cell becomes a Python object.
MAX_UNPACKED_BYTES = 1 << 30
MAX_SHEET_CELLS = 50_000_000
_LAST_ROW = 1 << 20


def _reading(path: Path) -> AbstractContextManager[None]:
    # openpyxl has no common class for its errors.
    return reading(path, "an xlsx workbook without a password", Exception)


def _rows(path: Path, sheet: Any, start: int, stop: int = _LAST_ROW) -> Iterator[tuple[Any, ...]]:
    # The size that a sheet states may be wrong, and openpyxl would cut it to that.
    sheet.reset_dimensions()
    with _reading(path):
        yield from islice(sheet.iter_rows(values_only=True), start, stop)


def _header(path: Path, sheet: Any, wanted: Wanted) -> Header | None:
    head = _rows(path, sheet, 0, HEAD_ROWS + (wanted.dialect.header or 0))
    rows = filled_rows(enumerate((map(as_text, row) for row in head), 1))
    return locate(rows, wanted.keys, wanted.dialect.header)


def _named_sheet(path: Path, sheets: dict[str, Any], asked: str) -> str:
    numbered = {str(number): name for number, name in enumerate(sheets, 1)}
    if (name := find_name(asked, list(sheets)) or numbered.get(asked)) is None:
        raise ValueError(f"{path} has no sheet {asked!r}. It has {listing(list(sheets))}.")
    return name


def _choose(path: Path, sheets: dict[str, Any], wanted: Wanted) -> tuple[str, Header, list[str]]:
    """Return the sheet to read, its header, and the other sheets that hold tables."""
    names = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
    if wanted.dialect.sheet is not None:
        names = [_named_sheet(path, sheets, wanted.dialect.sheet)]
    headers = {name: found for name in names if (found := _header(path, sheets[name], wanted))}
    if not headers:
        raise ValueError(f"{path} has no table in {listing(names)}. Check --sheet and --header.")
    tables = [n for n, h in headers.items() if any(is_number(c) for row in h.below for c in row)]
    labelled = [name for name in tables if holds_key(headers[name].names, wanted.keys)]
    if len(chosen := labelled or tables or list(headers)) > 1:
        raise ValueError(f"{path} has tables in {listing(chosen)}. Choose one with --sheet.")
    return chosen[0], headers[chosen[0]], [name for name in tables if name not in chosen]


def _cells(path: Path, sheet: Any, header: Header) -> pd.DataFrame:
    """Return the rows below the header by their number."""
    rows, width, seen = {}, len(header.names), 0
    for number, row in enumerate(_rows(path, sheet, header.number), header.number + 1):
        cells = [None if isinstance(cell, str) and not cell.strip() else cell for cell in row]
        while cells and cells[-1] is None:
            cells.pop()
        if cells:
            rows[number], width = cells, max(width, len(cells))
        if max(seen := seen + len(row), len(rows) * width) > MAX_SHEET_CELLS:
            raise ValueError(
                f"{path} is past the limit of {MAX_SHEET_CELLS:,} cells in a sheet. Save it as CSV."
            )
    frame = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
    return frame.reindex(columns=range(width)).infer_objects()


def read_workbook(path: Path, wanted: Wanted) -> Table:
    """Read one sheet's values, with each row's number as the index. No formula is run."""
    import openpyxl

    with _reading(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{path} unpacks to {size / 2**30:.1f} GiB, past the limit of 1 GiB for a workbook. "
            "Save it as CSV."
        )
    with path.open("rb") as file, warnings.catch_warnings():
        # They are about styles and extensions, which hold no values.
        warnings.filterwarnings("ignore", module="openpyxl")
        with _reading(path):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            name, header, others = _choose(path, sheets, wanted)
            check_names(path, header, "row", wanted.dialect.header is not None)
            frame = _cells(path, sheets[name], header)
    if others:
        warnings.warn(
            f"{path}: read the sheet {name!r}, which has the labels, and not {listing(others)}. "
            "Choose another with --sheet.",
            stacklevel=2,
        )
    return named(path, frame, header, "row", wanted.dialect.marks._replace(point="likely"))
