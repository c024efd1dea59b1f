"""Rows that sum up other rows, known by their names and their numbers."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from crl_jax.data.environments import MIN_ROWS
from crl_jax.io import columns, numerals

_TOTALS = (
    r"(grand|sub|overall|column)?[ _-]?(totals?|sums?|means?|averages?|avg)|totale|totaal|totaux"
    r"|total général|(gesamt|zwischen)?summe|gesamt(ergebnis)?|insgesamt|mittelwert|durchschnitt"
    r"|somme|moyenne|suma|soma|promedio|итого|всего|合计|总计|合計|総計|平均|합계|σ|∑"
)
_TOTAL = re.compile(rf"({_TOTALS})( ?\(.*\))?")
_SUBTOTAL = re.compile(rf"(?P<before>.+) ({_TOTALS})|({_TOTALS})( of| for)? (?P<after>.+)")
# These also name genes and doses, so their numbers must bear them out.
_STATISTIC = re.compile(
    r"all|overall|median|min(imum)?|max(imum)?|count|n|sd|sem?|st(d|d? ?dev)|standard deviation"
    r"|var(iance)?|[257][05]%"
)
_ANY_WORD = rf"(^|[\s*=])({_TOTALS}|{_STATISTIC.pattern})($|[\s:.*=(])"
_COLUMNS = 16
_LAST_ROWS = 3
_UNLIKELY = 1e-4

_Statistics = Sequence[Callable[[np.ndarray], np.ndarray]]
_SUMS: _Statistics = (lambda x: x.sum(0), lambda x: x.mean(0))
_ALL: _Statistics = (
    *_SUMS,
    lambda x: np.median(x, 0),
    lambda x: x.min(0),
    lambda x: x.max(0),
    lambda x: x.std(0),
    lambda x: x.std(0, ddof=1),
    lambda x: x.var(0, ddof=1),
    lambda x: np.full(x.shape[1], len(x)),
)


def _last_digit(value: float) -> float:
    return 10.0 ** -len(np.format_float_positional(value).partition(".")[2])


def _chance(row: np.ndarray, others: np.ndarray, statistics: _Statistics) -> float:
    """Return how often data would match `statistics` as `row` does, or infinity if it does not.

    Args:
        row: (columns,), NaN where it is empty.
        others: (rows, columns), those that it may sum up.
    """
    if len(others) < 2 or not (usable := np.isfinite(row) & np.isfinite(others).all(0)).any():
        return np.inf
    if not usable.all():
        row, others = row[usable], others[:, usable]
    digit, matched = np.array(list(map(_last_digit, row))), np.full(len(row), np.nan)
    # Sums are often taken in single precision, or before the cells were rounded.
    slack = 0.51 * digit + 1e-5 * abs(row)
    drift = np.where(digit < 1, digit, 0) + 1e-5 * abs(others[:100]).mean(0)
    for statistic in statistics:
        reach = slack + (statistic is _SUMS[0]) * np.sqrt(len(others)) * drift
        matched = np.fmin(matched, np.where(abs(statistic(others) - row) <= reach, reach, np.nan))
    if (hit := np.isfinite(matched)).mean() < 0.75:
        return np.inf
    near = abs(others[:, hit] - row[hit]) <= matched[hit]
    # Correlated columns match together, which shows in other rows that match as well.
    if near.all(1).any():
        return 1
    shares = (near.sum(0) + 1) / (len(others) + 1)
    # A match to many digits is rarer than a few rows can show.
    narrow = np.fmin(shares, 10 * matched[hit] / others[:, hit].std(0))
    shares = np.where(near.any(0), shares, narrow)
    return min(math.comb(len(hit), int(hit.sum())) * float(shares.prod()), 1)


def _numbers(frame: pd.DataFrame, skipped: Sequence[str]) -> np.ndarray:
    """Return (rows, a few columns): numbers from across the table."""
    marks, middle = frame.attrs["marks"], frame.iloc[len(frame) // 2].tolist()
    places = [
        place
        for place, name in enumerate(frame.columns)
        if name not in skipped and numerals.is_number(str(middle[place]))
    ]
    places = places[:: len(places) // (_COLUMNS + 1) + 1]
    found = [numerals.parse(frame.iloc[:, place], marks).values for place in places]
    return np.array(found).reshape(len(places), len(frame)).T


def _names(column: pd.Series, is_label: bool) -> Iterator[tuple[str, bool, np.ndarray]]:
    """Yield each text that may head a summary, whether it says "total" or "mean", and its rows."""
    import pyarrow as pa
    from pyarrow import compute

    cells = [cell if isinstance(cell, str) else None for cell in column.tolist()]
    # A column may hold millions of barcodes, so only the few cells with such a word get a look.
    hits = compute.match_substring_regex(pa.array(cells, "string"), _ANY_WORD, ignore_case=True)
    rows = np.flatnonzero(hits.fill_null(False).to_numpy(zero_copy_only=False))
    present = set(map(columns.fold, filter(None, set(cells)))) if len(rows) else set()
    for name, own in pd.Series(rows).groupby(column.to_numpy()[rows], sort=False):
        part = _SUBTOTAL.fullmatch(text := columns.fold(name).strip(" :.*="))
        is_subtotal = part is not None and (part["before"] or part["after"]) in present
        if (is_total := is_subtotal or bool(_TOTAL.fullmatch(text))) or _STATISTIC.fullmatch(text):
            yield name.strip(), is_total, own.to_numpy()
    if is_label and len(blank := np.flatnonzero(column.isna())):
        yield "", False, blank


def summaries(
    path: Path, frame: pd.DataFrame, label: str | None, skipped: list[str], known: Sequence[str]
) -> dict[int, str]:
    """Return the place and the name of each row that sums up others.

    Args:
        skipped: Columns whose numbers are no measurements.
        known: Labels that are environments, whatever they say.
    """
    x, groups = _numbers(frame, skipped), []
    for place, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind == "O" or name == label:
            found = _names(frame.iloc[:, place].astype(object), name == label)
            groups += [group for group in found if group[0] not in known]
    # The rows of a summary stand apart, and those of an environment often stand together.
    groups = [g for g in groups if len(g[2]) < MIN_ROWS or (np.diff(g[2]) > 2).mean() > 0.9]
    plain = np.ones(len(frame), bool)
    for *_, rows in groups:
        plain[rows] = False
    if not plain.any():
        return {}
    data, above = (x if plain.all() else x[plain]), np.cumsum(plain)
    first, last = np.flatnonzero(plain)[[0, -1]]
    breaks = np.unique(np.append(0, above[~plain]))

    def sums_up(row: int, is_total: bool, statistics: _Statistics) -> bool:
        block = data[breaks[max(np.searchsorted(breaks, above[row]) - 1, 0)] : above[row]]
        most = 1 if is_total else _UNLIKELY
        return any(_chance(x[row], others, statistics) <= most for others in (block, data))

    left_out, unproven = dict[int, str](), []
    for name, is_total, rows in groups:
        at_edge = len(rows) == 1 and not first < rows[0] < last
        statistics = _SUMS if is_total or not name else _ALL
        if (is_total and at_edge) or all(sums_up(row, is_total, statistics) for row in rows):
            left_out |= {row: left_out.get(row) or name for row in rows}
        elif name and len(rows) < MIN_ROWS:
            unproven.append((name, is_total, rows))
    has_footer = max(left_out, default=0) > last
    for name, is_total, rows in unproven:
        if has_footer and len(rows) == 1 and rows[0] > last:
            left_out[rows[0]] = name
        elif is_total and rows[0] not in left_out:
            warnings.warn(
                f"{columns.row_place(path, frame, rows[0])} is called {name!r} but does not sum "
                "up other rows, so it is read as data. If it is a summary, drop it.",
                stacklevel=2,
            )
    return dict.fromkeys(_nameless(x, left_out), "") | left_out


def _nameless(x: np.ndarray, named: dict[int, str]) -> list[int]:
    """Return the first or last rows of `x` (rows, columns) that only their numbers give away."""
    rows = np.delete(np.arange(len(x)), list(named))
    x = x[rows] if named else x
    for end in range(max(len(x) - _LAST_ROWS, 2), len(x)):
        if _chance(x[end], x[:end], _SUMS) <= _UNLIKELY:
            return [
                rows[i] for i in range(end, len(x)) if _chance(x[i], x[:end], _ALL) <= _UNLIKELY
            ]
    return [rows[0]] if len(x) and _chance(x[0], x[1:], _SUMS) <= _UNLIKELY else []
