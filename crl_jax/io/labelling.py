"""Each row's label, from the columns or the names of all the inputs."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from crl_jax.io import columns
from crl_jax.io.part import Part

# Not three zeros, with which 1.000 may be a thousand.
_WHOLE = re.compile(r"(0|-?[1-9]\d*)(\.(?!000$)0+)?")


def _unified(labels: np.ndarray, keep_floats: bool) -> np.ndarray:
    """Give one spelling to 1 and 1.0, and to an accent that is stored in two ways."""
    codes, texts = pd.factorize(labels)
    wholes, present = list(map(_WHOLE.fullmatch, texts)), set(texts)
    all_whole = all(whole or not text for whole, text in zip(wholes, texts, strict=True))
    first: dict[str, str] = {}
    spelled = [
        whole[1]
        if whole and not keep_floats and (all_whole or whole[1] in present)
        else first.setdefault(unicodedata.normalize("NFC", text), text)
        for whole, text in zip(wholes, texts, strict=True)
    ]
    return np.array(spelled, object)[codes]


def _warn_of_slips(labels: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        key = columns.fold(unicodedata.normalize("NFKC", label)).rstrip(".")
        if (first := seen.setdefault(key, label)) != label:
            warnings.warn(
                f"The labels {first!r} and {label!r} look alike, and are read as two environments. "
                "If they are one, spell them alike.",
                stacklevel=3,
            )


def _from_names(parts: Sequence[Part], needed: bool) -> np.ndarray | None:
    if len(parts) == 1:
        if needed and parts[0].row_labels is not None:
            message = f"{parts[0].path} has no column of labels, so its row names serve as those."
            warnings.warn(message, stacklevel=3)
        return parts[0].row_labels
    stems = [part.stem for part in parts]
    if needed and (twice := [stem for stem in stems if stems.count(stem) > 1]):
        raise ValueError(f"Two inputs are named {twice[0]!r}, and names are labels. Rename one.")
    return np.array(stems, object).repeat([part.rows for part in parts])


def labels_of(parts: Sequence[Part], needed: bool = True) -> np.ndarray | None:
    """Return each row's label as text (rows,): from a column, or else from the files' names.

    Args:
        needed: Whether the labels decide anything. If not, a missing one is "".
    """
    bare = [part for part in parts if part.labels is None]
    # A column that only repeats its file's name adds nothing to that name.
    telling = [p for p in parts if p.labels is not None and (p.labels != p.stem).any()]
    if bare and not telling:
        return _from_names(parts, needed)
    if bare:
        lack = f"{bare[0].path} has no column {telling[0].env!r}, which holds the labels in "
        if needed:
            raise ValueError(
                f"{lack}{telling[0].path}. Add it, or drop it from all files to label them by "
                "their names."
            )
        warnings.warn(f"{lack}{telling[0].path}. Its rows get none.", stacklevel=2)
    found = [np.full(p.rows, "", object) if p.labels is None else p.labels for p in parts]
    # From Python, the model will meet an AnnData's text exactly as it is stored.
    labels = _unified(np.concatenate(found), any(part.barcodes is not None for part in parts))
    if needed:
        columns.check_spellings(distinct := pd.unique(labels).tolist())
        _warn_of_slips(distinct)
    return labels
