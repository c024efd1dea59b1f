"""Profiles: the changes of all features under an intervention, and how two of them overlap."""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis.contrasts import Contrast

# In standard errors, a change that is clear.
CLEAR = 3.0
# A feature that moves by less than the first share of what is expected has been left alone, and one
# that moves by more than the second has followed.
_LEFT, _FOLLOWED = 0.15, 0.45


class Profiles(NamedTuple):
    """Changes (..., features) with their squared standard errors, in units of a row's scatter."""

    values: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, found: Contrast, unit: np.ndarray, shares: np.ndarray | None) -> "Profiles":
        """Restate `found` (interventions, features) in `unit` (features,).

        Args:
            shares: (interventions, 1), of the rows that respond, if `found` holds ratios of counts.
                Escapers flatten a fall more than a rise, which is undone.
        """
        # Where a mean is skewed, the test knows better than the error how clear a change is.
        change, error = (
            found.change,
            np.maximum(found.error, np.abs(found.change) / np.abs(found.z).clip(1)),
        )
        if shares is not None:
            ratio = 2**change
            own = np.maximum(1 + (ratio - 1) / shares, ratio / 3)
            change, error = shares * np.log2(own), error * np.minimum(ratio / own, 2)
            # Counts share a total, so a rise of some lowers all others alike.
            change = change - np.median(change, 1, keepdims=True)
        return cls(change / unit, (error / unit) ** 2 + 1e-30)

    def take(self, which: object) -> "Profiles":
        return Profiles(self.values[which], self.variance[which])  # type: ignore[call-overload]

    @property
    def clear(self) -> np.ndarray:
        return self.values**2 > CLEAR**2 * self.variance

    def mixed(self, weights: np.ndarray, shared: np.ndarray) -> "Profiles":
        """Add them by `weights` (..., profiles). `shared` of their variance is the control's."""
        control = self.variance * shared[:, None]
        variance = weights**2 @ (self.variance - control) + (weights @ np.sqrt(control)) ** 2
        return Profiles(weights @ self.values, variance + 1e-30)


class Overlap(NamedTuple):
    """Of two profiles.

    Attributes:
        alone: (2,), the share of each one's squared change that the other lacks.
        features: (2,), in how many features.
    """

    alone: np.ndarray
    features: np.ndarray


def overlap(both: Profiles) -> Overlap:
    """Compare two profiles (2, features), at the ratio that they have where both change."""
    (x, y), strength = both.values, np.abs(both.values) / np.sqrt(both.variance)
    weights = np.abs(x * y) * (strength.min(0) > CLEAR - 1)
    if not weights.any():
        return Overlap(np.ones(2), both.clear.sum(1))
    ratios = y[weights > 0] / x[weights > 0]
    ratio = np.quantile(ratios, 0.5, weights=weights[weights > 0], method="inverted_cdf")
    expected = np.where(both.clear, both.values * [[ratio], [1 / ratio]], np.inf)
    most = both.values[::-1] / expected + np.sqrt(both.variance[::-1]) / np.abs(expected)
    lacks = np.interp(most, [_LEFT, _FOLLOWED], [1, 0]) * both.clear
    squares = (both.values**2 - both.variance) * both.clear
    return Overlap((lacks * squares).sum(1) / (squares.sum(1) + 1e-300), lacks.sum(1))
