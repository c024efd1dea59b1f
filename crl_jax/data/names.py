"""The names of columns: how each kind of frame has them, and how they are matched."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

# As JSON holds it: text, a number, or a list of those for the levels of a MultiIndex.
Name = Any


class MissingColumns(ValueError):
    """Some of a fit's columns are not there. They are at its `places`."""

    places: list[int]


def as_pandas(table: Any) -> Any:
    """Return a table of polars or pyarrow as one of pandas, and anything else as it is."""
    if not (hasattr(table, "to_pandas") and hasattr(table, "schema")):
        return table
    # pyarrow restores the index and names of the frame that a table came from, but fails on a
    # column that was added since.
    if origin := getattr(table.schema, "pandas_metadata", None):
        known = {column["field_name"] for column in origin["columns"]}
        if not known.issuperset(table.schema.names):
            own = [name for name in table.schema.names if name not in origin["index_columns"]]
            return table.select(own).to_pandas(ignore_metadata=True)
    return table.to_pandas()


def plain(label: Any) -> Name:
    if isinstance(label, tuple):
        return list(map(plain, label))
    if isinstance(label, Real) and not isinstance(label, bool):
        return int(label) if isinstance(label, Integral) else float(label)
    return str(label)


def text(name: Name) -> str:
    """Spell a name as pyarrow does, so that it matches in frames whose names can only be text."""
    if isinstance(name, list | tuple):
        return str(tuple(map(str, name))) if len(name) > 1 else str(name[0])
    return str(name)


def spelled_as(given: Iterable[Name], names: Iterable[Name]) -> list[str]:
    """Return `names` as text, as `given` has them. Only pyarrow quotes a MultiIndex's numbers."""
    exact = set(map(text, given))
    levels = {name.replace("'", ""): name for name in exact if name.startswith("(")}
    return [n if n in exact else levels.get(n.replace("'", ""), n) for n in map(text, names)]


def are_text(names: Iterable[Name]) -> bool:
    return all(isinstance(name, str) for name in names)


def as_index(names: Sequence[Name]) -> Any:
    """Return the pandas Index that `names` came from."""
    import pandas as pd

    return pd.Index([tuple(name) if isinstance(name, list) else name for name in names])


def _are_numbered(names: Sequence[Name]) -> bool:
    return all(name == place for place, name in enumerate(names))


def _are_made_up(names: Sequence[Name]) -> bool:
    """Whether these are what pandas or polars calls columns that nobody named."""
    return _are_numbered(names) or all(name == f"column_{j}" for j, name in enumerate(names))


def to_find(fitted: Sequence[Name] | None, given: Sequence[Name] | None) -> list[str] | None:
    """Return the `fitted` names as text, or None if the `given` columns go by position."""
    if fitted is None or given is None:
        return None
    # Latents are often called "1", "2" and so on, and those are no numbers of columns.
    if _are_numbered(given) and are_text(fitted):
        return None
    wanted = spelled_as(given, fitted)
    made_up = _are_made_up(fitted) or _are_made_up(given)
    return None if made_up and set(wanted).isdisjoint(map(text, given)) else wanted


def places(fitted: Sequence[Name] | None, given: Sequence[Name] | None) -> np.ndarray | None:
    """Return (fitted,): each one's place among the `given`. None takes all, as they come."""
    wanted, names = to_find(fitted, given), list(map(text, given or ()))
    if wanted is None or wanted == names:
        return None
    found, counts = {name: place for place, name in enumerate(names)}, Counter(names)
    if missing := [place for place, name in enumerate(wanted) if name not in found]:
        error = MissingColumns(
            f"X lacks columns that the model was fitted on: {[wanted[j] for j in missing[:5]]}. "
            "Add them, call adapt to do without them, or pass an array to match the columns by "
            "position."
        )
        error.places = missing
        raise error
    if twice := [name for name, n in Counter(wanted).items() if max(n, counts[name]) > 1]:
        raise ValueError(
            f"Two columns are named {twice[0]!r}, so they cannot be matched by name. Pass the "
            "columns in the order of the fit, or make the names unique."
        )
    return np.array([found[name] for name in wanted])
