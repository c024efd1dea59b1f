"""Numbers that are written as text, with either decimal mark and any grouping of thousands."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

# Not Unicode's own normalisation, which would turn 10² into 102.
_TO_ASCII = str.maketrans(
    "０１２３４５６７８９．，＋－\N{MINUS SIGN}’\xa0\u2009\u202f", "0123456789.,+--'   "
)
_NEGATIVE = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-")
_TRUTH = {"true": 1.0, "false": 0.0}
OTHER = {".": ",", ",": "."}


def _grammar(decimal: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{OTHER[decimal]}' ])\d{{3}}(\1\d{{3}})*"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else ""
    plain = rf"(\d+([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    return re.compile(rf"[-+]?(?:(?:{grouped}{lakhs})([{decimal}]\d+)?|{plain})", re.ASCII)


_GRAMMARS = {mark: (_grammar(mark), str.maketrans(mark, ".", OTHER[mark] + "' ")) for mark in OTHER}


class Marks(NamedTuple):
    """How a file writes its numbers.

    Attributes:
        decimal: The decimal mark, if a flag or some cell tells.
        grouped: Whether a flag or some cell shows that the other mark stands for thousands.
        point: What `1.234` is where nothing tells: a `decimal`, `likely` one, or `open`.
    """

    decimal: str | None = None
    grouped: bool = False
    point: Literal["decimal", "likely", "open"] = "decimal"


@lru_cache(1 << 16)
def readings(text: str) -> tuple[float, float]:
    """Return the nearest float if the decimal mark is a point, and if it is a comma, or NaN."""
    text = text.translate(_TO_ASCII).strip()
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    point, comma = (
        float(text.translate(plain)) if grammar.fullmatch(text) else math.nan
        for grammar, plain in _GRAMMARS.values()
    )
    return point, comma


def is_number(text: str) -> bool:
    return not all(map(math.isnan, readings(text)))


def with_evidence(marks: Marks, cells: Iterable[Any], ungrouped: bool = False) -> Marks:
    """Add what the text among `cells` shows. `0.5` and `1.234,5` tell, but `1.234` does not.

    Args:
        ungrouped: Whether neither mark stands for thousands, so that `1.234` tells too.
    """
    votes, grouped = Counter[str](), set()
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            valid = [m for m, x in zip(OTHER, readings(cell), strict=True) if not math.isnan(x)]
            if len(valid) == 1:
                votes[valid[0]] += 1
                grouped |= {valid[0]} if OTHER[valid[0]] in cell else set()
            elif valid and ungrouped:
                votes["." if "." in cell else ","] += 1
    decimal = marks.decimal or (max(OTHER, key=votes.__getitem__) if votes else None)
    return marks._replace(decimal=decimal, grouped=marks.grouped or decimal in grouped)


def _both(cell: Any) -> tuple[float, float]:
    if isinstance(cell, str):
        return readings(cell)
    is_real = isinstance(cell, float | int | Decimal | np.integer | np.floating)
    return (float(cell),) * 2 if is_real and not isinstance(cell, bool) else (math.nan,) * 2


class Parsed(NamedTuple):
    """A column as numbers.

    Attributes:
        values: (rows,), NaN where a cell is no number.
        doubtful: The first row whose mark could stand for decimals or for thousands.
        likely: Whether the rest of the file is reason enough to trust `values` in that row.
    """

    values: np.ndarray
    doubtful: int | None = None
    likely: bool = True


def parse(column: pd.Series, marks: Marks) -> Parsed:
    """Read a column of numbers, of text, or of both."""
    if column.dtype.kind in "biuf":
        return Parsed(column.to_numpy(float, na_value=np.nan))
    if not len(column):
        return Parsed(np.empty(0))
    cells, missing = column.tolist(), column.isna().to_numpy()
    if all(gap or str(c).strip().lower() in _TRUTH for c, gap in zip(cells, missing, strict=True)):
        return Parsed(np.array([_TRUTH.get(str(cell).strip().lower(), np.nan) for cell in cells]))
    point, comma = np.array(list(map(_both, cells))).T
    values = comma if marks.decimal == "," else point
    two_ways = (point < comma) | (point > comma)
    # The reading as thousands is the larger one.
    as_thousands = two_ways & (abs(values) == np.maximum(abs(point), abs(comma)))
    if marks.decimal is not None:
        doubtful = as_thousands & (not marks.grouped)
        # A lone 1.234 among 1,5 and 2,5 may as well be a slip of the finger.
        likely = not (np.mod(values[np.isfinite(values)], 1) != 0).any()
    elif as_thousands.any():
        doubtful, likely = as_thousands, False
    else:
        doubtful = two_ways & (marks.point != "decimal")
        # Whoever writes three decimals in every cell would not write 987 without them.
        likely = marks.point == "likely" and not (point == comma).any()
    return Parsed(values, int(doubtful.argmax()) if doubtful.any() else None, likely)


def shrunk_row(values: np.ndarray) -> int | None:
    """Return the first of `values` (rows,) that looks like thousands which were read as decimals.

    A column of 441, 3.397 and 760 is left where it alone uses the decimal mark for thousands.
    """
    size = abs(values[:1000])
    whole, thousandths = size % 1 == 0, size * 1000
    if whole.all() or not whole.any() or size.max() >= 1000 or size[~whole].min() < 1:
        return None
    digits = thousandths[~whole].round()
    has_three = np.allclose(thousandths[~whole], digits, 0, 1e-6) and (digits % 10 > 0).mean() > 0.7
    is_apart = np.median(size[whole]) > 10 * np.median(size[~whole])
    return int(whole.argmin()) if has_three and is_apart else None
