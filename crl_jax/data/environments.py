"""Which row belongs to which environment, and which rows are held out."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

MIN_ROWS = 30
MAX_ENVIRONMENTS = 257
Label = str | int


@dataclass(frozen=True)
class Environments:
    """The control, then the interventions in sorted order.

    Attributes:
        labels: One per environment.
        rows: Each environment's row numbers, ascending.
    """

    labels: list[Label]
    rows: list[np.ndarray]

    def split(
        self, fraction: float, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each environment's training rows and its held-out rows, at least 10."""
        held = [rng.permutation(len(r)) < max(round(fraction * len(r)), 10) for r in self.rows]
        pairs = list(zip(self.rows, held, strict=True))
        return [rows[~out] for rows, out in pairs], [rows[out] for rows, out in pairs]


def as_label(value: Any) -> Label:
    """Return a label as a plain string or integer."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Integral | np.bool_) or (isinstance(value, Real) and value % 1 == 0):
        return int(value)  # type: ignore[arg-type]
    raise ValueError(
        f"Environment labels must be strings or integers, and none may be missing: got {value!r}."
    )


def _encode(env: Any, n_rows: int) -> tuple[list[Label], np.ndarray]:
    # NumPy would turn a list of integers and strings into strings without a word.
    values = np.asarray(env, dtype=object if isinstance(env, list | tuple) else None)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"X has {n_rows} rows but env has the shape {values.shape}. Their lengths must "
            "match: give one label per row."
        )
    if values.dtype.kind in "biuf":
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        return [as_label(value) for value in distinct.tolist()], codes
    seen: dict[Any, int] = {}
    codes = np.array([seen.setdefault(value, len(seen)) for value in values.ravel().tolist()])
    labels = [as_label(value) for value in seen]
    if len({type(label) for label in labels}) > 1:
        raise ValueError("Environment labels mix strings and integers. Use one kind.")
    return labels, codes


def index_environments(env: Any, control: Any, n_rows: int) -> Environments:
    """Check the labels of `n_rows` rows, and group the rows by them."""
    if env is None:
        raise ValueError("fit needs each row's environment: call fit(X, env=labels).")
    labels, codes = _encode(env, n_rows)
    shown = ", ".join(map(repr, sorted(labels)[:8])) + (", …" if len(labels) > 8 else "")
    if len(labels) < 2:
        raise ValueError(
            f"There is a single environment, {shown}. A control and at least one intervention "
            "are needed."
        )
    if len(labels) > MAX_ENVIRONMENTS:
        raise ValueError(
            f"There are {len(labels):,} environments, past the limit of {MAX_ENVIRONMENTS}. "
            "Check that the labels name conditions, or merge some."
        )
    if control is None and 0 not in labels:
        raise ValueError(f"Say which label is the control, with control=. The labels are {shown}.")
    control = as_label(0 if control is None else control)
    if control not in labels:
        raise ValueError(f"The control {control!r} is not among the labels: {shown}.")
    counts = np.bincount(codes)
    if (counts < MIN_ROWS).any():
        raise ValueError(
            f"Too few rows per environment: {(counts < MIN_ROWS).sum()} of {len(labels)} have "
            f"fewer than {MIN_ROWS} ({labels[counts.argmin()]!r} has {counts.min()}). Drop or "
            "merge them, or use single measurements instead of averages. Good fits take hundreds."
        )
    groups = np.split(np.argsort(codes, kind="stable"), counts.cumsum()[:-1])
    order = sorted(range(len(labels)), key=lambda i: (labels[i] != control, labels[i]))
    return Environments([labels[i] for i in order], [groups[i] for i in order])
