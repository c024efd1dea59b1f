"""What a fit found about each intervention and each feature."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from crl_jax.analysis.effects import q_values
from crl_jax.data.environments import Label

_MOST_MEMBERS, _LONGEST_NAME = 3, 48
_LEVEL = 0.05


class Loadings(NamedTuple):
    """How each feature follows each latent.

    Attributes:
        values: (features, d).
        clear: (features, d), true where a value is beyond chance.
        spread: (features,), each one's standard deviation, after `normalize`.
    """

    values: np.ndarray
    clear: np.ndarray
    spread: np.ndarray

    @classmethod
    def tested(cls, values: np.ndarray, errors: np.ndarray, spread: np.ndarray) -> "Loadings":
        """Test `values` by their standard `errors`, at a false discovery rate for each latent."""
        p_values = 2 * ndtr(-np.abs(values) / np.where(errors > 0, errors, np.inf))
        return cls(values, np.apply_along_axis(q_values, 0, p_values) < _LEVEL, spread)


class Summary(NamedTuple):
    """The first four are (interventions,).

    Attributes:
        effect: The distance from the control, in its standard deviations.
        responding: The share of the rows that respond. It is NaN without a target.
        loadings: None for images.
        names: Of the latents.
    """

    rows: np.ndarray
    effect: np.ndarray
    q_value: np.ndarray
    responding: np.ndarray
    loadings: Loadings | None
    names: list[str]

    @property
    def unplaced(self) -> np.ndarray:
        """(interventions,): true where one acts, but it is unknown in which rows."""
        return np.isnan(self.responding) & (self.q_value < _LEVEL)

    def record(self) -> dict[str, Any]:
        return self._asdict() | {"loadings": self.loadings and self.loadings._asdict()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Summary":
        return cls(**record)._replace(
            loadings=record["loadings"] and Loadings(**record["loadings"])
        )


def name_latents(
    labels: Sequence[Label], targets: np.ndarray, d: int, strength: np.ndarray | None = None
) -> list[str]:
    """Name each latent after its interventions, or with `strength`, after its strongest few."""
    names: list[str] = []
    for j in range(d):
        own = np.flatnonzero(targets == j).tolist()
        name = "+".join(str(labels[e]) for e in own)
        if (
            strength is not None
            and len(own) > 1
            and (len(own) > _MOST_MEMBERS or len(name) > _LONGEST_NAME)
        ):
            first, second = sorted(own, key=lambda e: -strength[e])[:2]
            name = (
                "+".join(str(labels[e]) for e in sorted([first, second])) + f"+{len(own) - 2} more"
            )
            if len(name) > _LONGEST_NAME or len(own) == 2:
                name = f"{labels[first]}+{len(own) - 1} more"
        name = name or f"latent_{j}"
        # Tables of latents have these columns beside them.
        while name in (*names, "environment", *["barcode"] * (strength is not None)):
            name += "_"
        names.append(name)
    return names
