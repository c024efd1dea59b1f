"""The covariates and the sizes, from the columns that hold them."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from crl_jax.io import columns
from crl_jax.io.part import Part

_FEW_INTEGERS = 32
_ROWS_PER_BATCH = 10
# Any way of writing a number, but not a date such as 15.01.2024.
_LIKE_A_NUMBER = re.compile(
    r"(?!\d+\.\d\d?\.\d+$)[-+(\N{MINUS SIGN}$€£]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%)$€£-]?"
)
_POINT_ZERO = r"^(\d+)[.,]0$"


def _holds_numbers(part: Part, name: str) -> bool:
    column = part.notes[part.spelling[name]]
    if column.dtype.kind in "biuf":
        return True
    # In a text file one stray "NA" makes a column text, and its numbers must not become batches.
    if not part.notes.attrs.get("untyped"):
        return False
    texts = [str(cell).strip() for cell in column.dropna().unique()]
    is_truth = bool(texts) and all(text.lower() in ("true", "false") for text in texts)
    return is_truth or any(map(_LIKE_A_NUMBER.fullmatch, texts))


def batches_among(parts: Sequence[Part], names: Sequence[str], forced: Sequence[str]) -> list[str]:
    """Return the covariates that are batches: the `forced` ones, and those that hold no numbers."""
    found = []
    for name in names:
        numeric = [name not in forced and _holds_numbers(part, name) for part in parts]
        if not any(numeric):
            found.append(name)
        elif not all(numeric):
            raise ValueError(
                f"{name!r} holds numbers in {parts[numeric.index(True)].path} but not in "
                f"{parts[numeric.index(False)].path}. If it names batches, pass --batches={name}."
            )
    return found


def _batches(parts: Sequence[Part], name: str) -> np.ndarray:
    found, spellings = [], []
    for part in parts:
        column = part.spelling[name]
        labels = columns.as_labels(part.path, part.notes, column, "batch")
        if part.barcodes is not None:
            # From Python, the model will meet an AnnData's values exactly as they are stored.
            found.append(part.notes[column].to_numpy(object))
            continue
        # Lane 1 is saved as 1.0 by whatever held it as a float.
        found.append(pd.Series(labels).str.replace(_POINT_ZERO, r"\1", regex=True).to_numpy(object))
        spellings += pd.unique(found[-1]).tolist()
    columns.check_spellings(spellings, "batches")
    return np.concatenate(found)


def _numbers(part: Part, name: str, hint: str) -> np.ndarray:
    return columns.as_numbers(part.path, part.notes, [part.spelling[name]], hint)[:, 0]


def covariates_of(
    parts: Sequence[Part], names: Sequence[str], batches: Sequence[str], hint: str = ""
) -> pd.DataFrame | None:
    """Return (rows, names), with `batches` as objects and the others as floats.

    Args:
        hint: Ends the message about a cell that is not a number.
    """
    found = {
        name: pd.Series(_batches(parts, name), dtype=object)
        if name in batches
        else np.concatenate([_numbers(part, name, hint) for part in parts]).astype(float)
        for name in names
    }
    return pd.DataFrame(found) if found else None


def warn_of_kinds(covariates: pd.DataFrame) -> None:
    """Warn of numbers that look like batches, and of batches that look like anything else."""
    for name, column in covariates.items():
        values = column.unique()
        if column.dtype == object:
            if len(values) > len(column) / _ROWS_PER_BATCH:
                warnings.warn(
                    f"The covariate {name!r} makes {len(values):,} batches of {len(column):,} "
                    "rows. If it is a measurement, store it as plain numbers.",
                    stacklevel=2,
                )
        elif 1 < len(values) <= _FEW_INTEGERS and not any(values % 1) and set(values) != {0, 1}:
            warnings.warn(
                f"The covariate {name!r} holds only {len(values)} distinct integers, and is taken "
                f"as a quantity. If they name batches, pass --batches={name}.",
                stacklevel=2,
            )


def genes_of(parts: Sequence[Part], name: str | None, env: np.ndarray) -> pd.Series | None:
    """Return the genes in the column `name`, by the labels `env` (rows,). A row may have none."""
    if name is None:
        return None
    own = ((part, part.spelling.get(name) or str(part.env)) for part in parts)
    genes = np.concatenate([columns.as_labels(p.path, p.notes, c, needed=False) for p, c in own])
    return pd.Series(genes, env)[genes != ""]


def sizes_of(parts: Sequence[Part], name: str | None) -> np.ndarray | None:
    """Return (rows,): each row's total count."""
    if name is None:
        return None
    found = [_numbers(part, name, "") for part in parts]
    for part, sizes in zip(parts, found, strict=True):
        if len(bad := np.flatnonzero(sizes <= 0)):
            raise ValueError(
                f"{columns.place(part.path, part.notes, bad[0], part.spelling[name])} holds "
                f"{sizes[bad[0]]:g}, but a total count is above 0. Correct it or drop the row."
            )
    return np.concatenate(found)
