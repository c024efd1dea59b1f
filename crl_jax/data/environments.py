"""Which row belongs to which environment, and which rows are held out."""

import re
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from numbers import Integral, Real
from typing import Any

import numpy as np

from crl_jax.support.spacing import spaced

MIN_ROWS = 30
MAX_ENVIRONMENTS = 50_000
Label = str | int
_ZERO, _NUMBER = (
    re.compile(r"0([.,]0+)?([eE][-+]?0+)?"),
    re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?"),
)


@dataclass(frozen=True)
class Environments:
    """The control, then the interventions in sorted order.

    Attributes:
        labels: One per environment. A pooled control goes by the first of its labels.
        rows: Each environment's row numbers, ascending.
        controls: The rows of each label that is pooled into the control.
        aside: The number of rows of each label that has too few to be fitted.
    """

    labels: list[Label]
    rows: list[np.ndarray]
    controls: dict[Label, np.ndarray] = field(default_factory=dict)
    aside: dict[Label, int] = field(default_factory=dict)

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(rows) for rows in self.rows])

    def places(self, at: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Find the rows of the control's labels, and of the interventions, in the sorted `at`."""
        parts = self.controls.values(), self.rows[1:]
        controls, treated = ([np.searchsorted(at, rows) for rows in part] for part in parts)
        return controls, treated

    def thinned(self, most: int) -> "Environments":
        """Return the same environments with at most `most` rows each, evenly spaced."""
        return self.with_rows([spaced(own, most) for own in self.rows])

    def with_rows(self, rows: list[np.ndarray]) -> "Environments":
        """Return the same environments with only some of their `rows`."""
        controls = {label: np.intersect1d(own, rows[0]) for label, own in self.controls.items()}
        return replace(
            self, rows=rows, controls={k: own for k, own in controls.items() if len(own)}
        )

    def without(self, labels: Container[Label]) -> "Environments":
        """Set the interventions with these `labels` aside."""
        groups = dict(zip(self.labels, self.rows, strict=True))
        aside = {label: len(groups.pop(label)) for label in self.labels[1:] if label in labels}
        return replace(
            self, labels=list(groups), rows=list(groups.values()), aside=self.aside | aside
        )

    def unpooled(self, labels: Collection[Label]) -> "Environments":
        """Make interventions of these `labels` of the control."""
        groups = dict(zip(self.labels[1:], self.rows[1:], strict=True)) | self.controls
        kept = [label for label in self.controls if label not in labels]
        found = grouped(groups, kept)
        return replace(found, aside=self.aside | found.aside)

    @staticmethod
    def held_rows(rows: int, fraction: float) -> int:
        return max(round(fraction * rows), 10)

    def split(
        self, fraction: float, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each environment's training rows and its held-out rows, at least 10."""
        held = [rng.permutation(len(r)) < self.held_rows(len(r), fraction) for r in self.rows]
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


def in_order(labels: Iterable[Label]) -> list[Label]:
    """Sort labels. Numbered columns of a table come before their combinations, which are text."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def encode_labels(env: Any, n_rows: int) -> tuple[list[Label], np.ndarray]:
    """Return the distinct labels, and each row's place among them (rows,)."""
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


def control_labels(control: Any) -> list[Label]:
    """Return the labels that the estimator's `control` names, be it one or several."""
    several = np.iterable(control) and not isinstance(control, str | bytes)
    given = list(control) if several else [0 if control is None else control]
    if not given:
        raise ValueError("control is an empty list. Give at least one label.")
    labels = list(dict.fromkeys(map(as_label, given)))
    return sorted(labels, key=str) if isinstance(control, set | frozenset) else labels


def matching(name: Label, labels: Collection[Label]) -> list[Label]:
    """Return the label `name`, or those that it is a pattern for. What matches nothing is kept."""
    if name in labels or not isinstance(name, str) or set(name).isdisjoint("*?["):
        return [name]
    return sorted(label for label in labels if fnmatchcase(str(label), name)) or [name]


def _zero(labels: list[Label], shown: str) -> Label:
    """Return the label 0. Files may hold numbers as text."""
    texts = [str(label) for label in labels]
    zeros = [label for label, text in zip(labels, texts, strict=True) if _ZERO.fullmatch(text)]
    if len(zeros) != 1 or not all(map(_NUMBER.fullmatch, texts)):
        raise ValueError(f"Say which label is the control, with control=. The labels are {shown}.")
    return zeros[0]


def index_environments(env: Any, control: Any, n_rows: int) -> Environments:
    """Check the labels of `n_rows` rows, and group the rows by them."""
    if env is None:
        raise ValueError("fit needs each row's environment: call fit(X, env=labels).")
    labels, codes = encode_labels(env, n_rows)
    shown = ", ".join(map(repr, sorted(labels)[:8])) + (", …" if len(labels) > 8 else "")
    if len(labels) > MAX_ENVIRONMENTS:
        raise ValueError(
            f"There are {len(labels):,} environments, past the limit of {MAX_ENVIRONMENTS:,}. "
            "Check that the labels name conditions, or merge some."
        )
    parts = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    groups = dict(zip(labels, parts, strict=True))
    given = [] if control is None else control_labels(control)
    names = list(dict.fromkeys(label for name in given for label in matching(name, groups)))
    if len(labels) < 2 or set(labels) <= set(names):
        raise ValueError(
            f"There is a single environment, {shown}. A control and at least one intervention "
            "are needed."
        )
    if missing := [name for name in names if name not in groups]:
        raise ValueError(f"The control {missing[0]!r} is not among the labels: {shown}.")
    return grouped(groups, names or [_zero(labels, shown)])


def grouped(groups: dict[Label, np.ndarray], names: list[Label]) -> Environments:
    """Pool the `groups` with these `names` as the control, and set the small ones aside."""
    controls = {name: groups.pop(name) for name in names}
    pooled = np.sort(np.concatenate(list(controls.values())))
    aside = {
        label: len(groups[label]) for label in in_order(groups) if len(groups[label]) < MIN_ROWS
    }
    kept = in_order(groups.keys() - aside.keys())
    if len(pooled) < MIN_ROWS or not kept:
        raise ValueError(
            f"Too few rows per environment: the control and at least one intervention need "
            f"{MIN_ROWS}. The control has {len(pooled)}, and the largest intervention "
            f"{max(map(len, groups.values()), default=0)}. Merge labels, or use single "
            "measurements instead of averages. Good fits take hundreds."
        )
    return Environments([names[0], *kept], [pooled, *(groups[k] for k in kept)], controls, aside)
