"""From the labels in the files and the text of `--control` to what the estimator takes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from crl_jax.data.environments import Label, matching
from crl_jax.data.parts import split_label
from crl_jax.io.columns import find_name
from crl_jax.io.numerals import readings
from crl_jax.io.part import Part

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def _find(text: str, labels: list[str]) -> str | None:
    """Return the label `text`, or the only one that is the same number, as 0.0 is for 0."""
    if (found := find_name(text, labels)) is not None:
        return found
    # In `text` a comma makes a list, and 1.000 may be a thousand.
    number = readings(text)[0] if "," not in text else None
    alike = [label for label in labels if {x for x in readings(label) if x == x} == {number}]
    return alike[0] if len(alike) == 1 else None


def _matching(text: str, labels: list[str]) -> list[str]:
    """Return the label `text`, or those that it lists or is a pattern for."""
    if (found := _find(text, labels)) is not None:
        return [found]
    if "," in text and (pieces := [piece.strip() for piece in text.split(",") if piece.strip()]):
        return [label for piece in pieces for label in _matching(piece, labels)]
    return list(map(str, matching(text, labels)))


def _stored_as_text(part: Part) -> bool:
    in_obs = part.barcodes is not None and part.env is not None
    return in_obs and isinstance(part.notes[part.env].iloc[0], str)


def typed(
    parts: Sequence[Part], labels: np.ndarray, control: Sequence[str], separator: str | None = None
) -> tuple[np.ndarray, Label | list[Label] | None]:
    """Return the labels (rows,), as integers if all are, and the control's in the same type.

    Text in an AnnData stays text, which is how the model will meet it from Python.
    """
    distinct = pd.unique(labels).tolist()
    # A pattern is for the parts of labels, so that it takes in no guide beside a control.
    names = list(
        dict.fromkeys(str(n) for label in distinct for n in split_label(label, separator, ()))
    )
    named = list(dict.fromkeys(label for text in control for label in _matching(text, names)))
    found: list[Label] = list(named)
    if all(map(_INTEGER.fullmatch, distinct)) and not any(map(_stored_as_text, parts)):
        labels = labels.astype(int)
        found = [int(label) if _INTEGER.fullmatch(label) else label for label in named]
    return labels, found if len(found) > 1 else next(iter(found), None)


def typed_edges(texts: Sequence[str] | None, env: np.ndarray) -> list[tuple[Label, Label]] | None:
    """Read edges such as "A:B" or "A->B". Labels may hold those marks themselves."""
    if texts is None:
        return None
    labels = {str(label): label for label in pd.unique(env).tolist()}
    edges = []
    for text in texts:
        cuts = [(text[: m.start()], text[m.end() :]) for m in re.finditer(":|->", text)]
        named = [[_find(end.strip(), list(labels)) for end in cut] for cut in cuts]
        found = [(labels[a], labels[b]) for a, b in named if a is not None and b is not None]
        if len(found) != 1:
            raise ValueError(
                f"The edge {text!r} must name two labels in just one way, as CAUSE:EFFECT. The "
                f"labels are {sorted(labels)[:30]}."
            )
        edges += found
    return edges
