"""What a fit measured of each intervention's change in each feature, and of how changes add."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from crl_jax.data.environments import Label

_ARRAYS = ("which", "change", "error", "shared", "floor")


class Adding(NamedTuple):
    """A rule for combinations, learned from those that were seen.

    Attributes:
        weights: (terms,), of the corrections in `Prediction.corrections`.
        axes: (some, features), the leading components of the single changes.
        typical: (features,), their mean.
        own: (parts, features), what each of the interventions `parts` adds in a combination.
        excess: The variance that it still misses, as a share of the parts' squared changes.
        combinations: How many it was learned from.
        error, error_of_sum: The mean length of what is missed of one that was left out.
    """

    weights: np.ndarray
    axes: np.ndarray
    typical: np.ndarray
    parts: list[Label]
    own: np.ndarray
    excess: float
    combinations: int
    error: float
    error_of_sum: float

    def note(self) -> str:
        rule = "a rule that is learned from the others" if self.weights.any() else "the model"
        return (
            f"Each of {self.combinations} combinations was predicted from its parts. The mean "
            f"error is {self.error:.3g} with {rule}, which predictions use, and "
            f"{self.error_of_sum:.3g} with the sum of the parts."
        )


@dataclass(frozen=True)
class Changes:
    """As `differential` has them.

    Attributes:
        which: (interventions,), true for those that act, and were measured.
        change, error: (acting, features).
        shared: (acting,), the share of each one's variance that comes of the control.
        floor: (acting,), the half count that keeps a ratio finite, as a mean over the rows.
    """

    which: np.ndarray
    change: np.ndarray
    error: np.ndarray
    shared: np.ndarray
    floor: np.ndarray
    adding: Adding | None = None

    def place(self, e: int) -> int | None:
        """Return the row of intervention `e`, if it has one."""
        return int(self.which[:e].sum()) if e < len(self.which) and self.which[e] else None

    def take(self, chosen: np.ndarray) -> "Changes":
        """Keep the interventions with the numbers `chosen`, in that order."""
        rows = (self.which.cumsum() - 1)[chosen[self.which[chosen]]]
        arrays = {name: getattr(self, name)[rows] for name in _ARRAYS[1:]}
        return replace(self, which=self.which[chosen], **arrays)

    def then(self, more: "Changes") -> "Changes":
        """Put `more` interventions after these."""
        pairs = ((getattr(self, name), getattr(more, name)) for name in _ARRAYS)
        return replace(self, **dict(zip(_ARRAYS, map(np.concatenate, pairs), strict=True)))  # type: ignore[arg-type]

    @cached_property
    def unit(self) -> np.ndarray:
        """(features,): the typical error."""
        if not len(self.error):
            return np.ones(self.error.shape[1])
        return np.median(self.error, 0).astype(float).clip(1e-30)

    def record(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return arrays | {"adding": self.adding and self.adding._asdict()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Changes":
        return replace(cls(**record), adding=record["adding"] and Adding(**record["adding"]))
