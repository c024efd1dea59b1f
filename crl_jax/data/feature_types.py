"""Columns of an AnnData that count guides or hashtags, and so are labels and no measurements."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from crl_jax.data.names import Name, to_find

# Cell Ranger's names for them, in lower case.
_LABEL_TYPES = ("crispr guide capture", "multiplexing capture")


class Fitted(NamedTuple):
    """The features of a fit: their names, if they had any, and their number."""

    names: list[Name] | None
    width: int


def _is_label_type(value: Any) -> bool:
    name = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return " ".join(name.replace("_", " ").lower().split()) in _LABEL_TYPES


def are_labels(var: Any, parent: Any = None) -> np.ndarray:
    """Return (genes,): whether the DataFrame `var` gives each the type of a label.

    Args:
        parent: If `var` is that of `raw`, the AnnData's own, which may be the only one with types.
    """
    found = np.zeros(len(var), bool)
    # The column is feature_types or feature_type, and joining adds prefixes and suffixes to that.
    for _, column in var.items():
        if column.dtype.kind in "OSU":
            types = [value for value in column.dropna().tolist() if isinstance(value, str | bytes)]
            found |= column.isin(list(filter(_is_label_type, set(types)))).to_numpy(bool)
    if parent is None or found.any():
        return found
    labels = are_labels(parent)
    if var.index.equals(parent.index):
        return labels
    return var.index.isin(parent.index[labels].difference(parent.index[~labels]))


def measured(names: list[str], labels: np.ndarray, fitted: Fitted | None, of: str) -> np.ndarray:
    """Return the places of the columns that may serve as features.

    Args:
        labels: (names,), from `are_labels`.
        fitted: None at the fit, which is told what is left out. A model that was fitted with such
            columns, as one can be on an array, keeps them.
        of: What holds the columns, for a message.
    """
    if not labels.any():
        return np.arange(len(names))
    if fitted is None:
        _announce([name for name, label in zip(names, labels, strict=True) if label], labels, of)
        return np.flatnonzero(~labels)
    wanted = to_find(fitted.names, names)
    if labels.all() or wanted == names or (wanted is None and fitted.width == len(names)):
        return np.arange(len(names))
    needed = set(wanted or ()).difference(names[j] for j in np.flatnonzero(~labels))
    return np.flatnonzero(~labels | [name in needed for name in names])


def _announce(left_out: list[str], labels: np.ndarray, of: str) -> None:
    shown = ", ".join(map(repr, left_out[:3])) + (", …" if len(left_out) > 3 else "")
    if labels.all():
        raise ValueError(
            f"All columns of {of} count guides or hashtags ({shown}), which are labels. Pass the "
            "measurements, such as the genes' counts."
        )
    warnings.warn(
        f"Left out {len(left_out):,} of the {len(labels):,} columns of {of}, which var marks as "
        f"guides or hashtags: {shown}. They are labels, not measurements.",
        stacklevel=7,
    )
