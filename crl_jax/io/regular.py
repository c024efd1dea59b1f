"""The quick way through a text file whose rows are all alike.

Pandas reads every file, but takes four times as long as pyarrow when it keeps floats exact.
"""

from pathlib import Path

import pandas as pd

from crl_jax.io.header import Header
from crl_jax.io.limits import check_cells
from crl_jax.io.numerals import is_number

_BLOCK_BYTES = 1 << 23
# Signs of a quote that is not closed, or of spaces around one.
_IRREGULAR_TEXT = r"^ |[\r\n\x00]"


def read_regular(
    path: Path, header: Header, delimiter: str, decimal: str, text: list[int]
) -> pd.DataFrame | None:
    """Return the UTF-8 lines below `header`, or None if any is unlike the first of them.

    Args:
        text: The places of the columns to keep as text even if they start with a number.
    """
    import pyarrow as pa
    from pyarrow import compute, csv

    # pyarrow would take a run of spaces for empty cells.
    if delimiter == " " or not header.below or len(first := header.below[0]) != len(header.names):
        return None
    types = {
        str(place): pa.float64() if place not in text and is_number(cell) else pa.string()
        for place, cell in enumerate(first)
    }
    options = (
        csv.ReadOptions(skip_rows=header.number, column_names=[*types], block_size=_BLOCK_BYTES),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, decimal_point=decimal
        ),
    )
    batches, rows = [], 0
    try:
        with pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as file:
            for batch in csv.open_csv(file, *options):
                check_cells(path, rows := rows + len(batch), len(types))
                batches.append(batch)
        table = pa.Table.from_batches(batches, pa.schema(types))
    except (pa.ArrowException, OSError):
        return None
    for column in table.columns:
        if column.type == pa.string():
            odd = compute.match_substring_regex(column, _IRREGULAR_TEXT)
        else:
            odd = compute.is_nan(column)
        if compute.any(odd).as_py():
            return None
    return table.to_pandas().set_axis(range(len(types)), axis=1)
