"""Which row each value belongs to, where a pandas index says so."""

import sys
from collections.abc import Mapping
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

_BY_POSITION = "or pass an array to go by position"


def index_of(table: Any) -> Any:
    """Return the index of a Series or a DataFrame of pandas, and None for anything else."""
    pd = sys.modules.get("pandas")
    return table.index if pd and isinstance(table, pd.Series | pd.DataFrame) else None


def _is_text(index: Any) -> bool:
    return getattr(index, "categories", index).inferred_type == "string"


def _is_fresh(index: Any) -> bool:
    """Whether this is the 0, 1, … that pandas and anndata give to rows that nobody named."""
    spell = str if _is_text(index) else int
    return all(isinstance(name, str | Real) and name == spell(i) for i, name in enumerate(index))


def _places(rows: Any, own: Any, of_rows: str, name: str) -> np.ndarray | None:
    """Return (rows,): each one's place in the index `own`, or None if that does not tell."""
    if rows.equals(own):
        return np.arange(len(rows))
    rows, own = rows.to_flat_index(), own.to_flat_index()
    # An AnnData turns the integers of an index into text.
    as_text = _is_text(rows) != _is_text(own)
    both = [index.astype(object).map(str) if as_text else index for index in (rows, own)]
    codes, distinct = both[0].append(both[1]).factorize(use_na_sentinel=False)
    wanted, given = np.split(codes, [len(rows)])
    if np.array_equal(wanted, given):
        return np.arange(len(rows))
    needs, has = (np.bincount(c, minlength=len(distinct))[wanted] for c in (wanted, given))
    if not has.any():
        return None
    one_each, same_length = (needs == 1) & (has == 1), len(rows) == len(own)
    # Rows that were filtered or joined and then numbered anew share numbers only by chance.
    by_chance = _is_fresh(rows) or (same_length and _is_fresh(own))
    if by_chance and not (same_length and one_each.all()):
        return None
    if not has.all():
        raise ValueError(
            f"The index of {name} lacks {(has == 0).sum():,} of the {len(rows):,} rows of "
            f"{of_rows}, such as {rows[has == 0].tolist()[0]!r}. Give a value for each row, "
            f"{_BY_POSITION}."
        )
    if not one_each.all():
        raise ValueError(
            f"The indexes of {of_rows} and {name} differ, and {rows[~one_each].tolist()[0]!r} is "
            f"repeated, so the rows cannot be matched. Make the index unique, {_BY_POSITION}."
        )
    places = np.empty(len(distinct), int)
    places[given] = np.arange(len(given))
    return places[wanted]


def aligned(rows: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values`, each in the order of the index `rows`, which is None if X has none."""
    found, by_position = dict(values), {}
    for name, value in values.items():
        if (own := index_of(value)) is None:
            continue
        if rows is None or (places := _places(rows, own, "X", name)) is None:
            by_position[name] = own
        else:
            value = value.iloc[places]
        found[name] = value.reset_index(drop=True)
    for (first, one), (second, other) in combinations(by_position.items(), 2):
        places = _places(one, other, first, second) if len(one) == len(other) else None
        if places is not None and (np.diff(places) < 0).any():
            raise ValueError(
                f"{first} and {second} have the same index in different orders, and X has no such "
                f"index to say which is its own. Put both in the order of X, {_BY_POSITION}."
            )
    return found
