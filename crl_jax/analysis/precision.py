"""How much each environment's rows say, where that is not just their number."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from crl_jax.infer.moments import Moments


class CountingNoise(NamedTuple):
    """The part of some values' noise that follows each row's size.

    Attributes:
        levels: (all rows,), each one's level of size.
        variance: (levels, features), of independent noise.
        tied: (levels, features). Rows are scaled by their total, which takes the outer product of
            this off their noise.
        weights: (features, k), from the features to the values.
    """

    levels: np.ndarray
    variance: np.ndarray
    tied: np.ndarray
    weights: np.ndarray

    def times(self, matrix: np.ndarray) -> Self:
        """Return the noise of the values times `matrix` (k, m)."""
        return self._replace(weights=self.weights @ matrix)

    def mixes(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        """Return (environments, levels): the shares of each one's `rows`, less the control's."""
        count = len(self.variance)
        shares = np.array([np.bincount(self.levels[own], None, count) / len(own) for own in rows])
        return shares - shares[0]

    def covariances(self) -> np.ndarray:
        """Return (levels, k, k)."""
        own = np.array([self.weights.T * one @ self.weights for one in self.variance])
        tied = self.tied @ self.weights
        return own - tied[:, :, None] * tied[:, None, :]

    def totals(self) -> np.ndarray:
        """Return (levels,): the traces of `covariances`."""
        return self.variance @ (self.weights**2).sum(1) - ((self.tied @ self.weights) ** 2).sum(1)


def power(cov: np.ndarray, exponent: float) -> np.ndarray:
    """Raise covariances (..., k, k) in units of the usual noise to a power."""
    values, vectors = np.linalg.eigh(cov)
    # A model of the noise may promise more of it than a direction has in all.
    return vectors * values.clip(0.25)[..., None, :] ** exponent @ vectors.swapaxes(-1, -2)


class Precision(NamedTuple):
    """What to make of each environment's moments.

    Attributes:
        worth: (environments,), of a row, in independent rows of the control.
        shrink: (environments, k, k), which gives deviations the noise of the control's depth.
    """

    worth: np.ndarray
    shrink: np.ndarray | None = None

    def with_noise(self, noise: np.ndarray, control: np.ndarray) -> Self:
        """Allow for `noise` (environments, k, k). `control` (rows, k) has the control's values."""
        whitener = Moments.of([control]).whitener()
        cov = whitener @ (noise - noise[0]) @ whitener + np.eye(len(whitener))
        wider = np.trace(cov, axis1=1, axis2=2) / len(whitener)
        shrink = np.linalg.inv(whitener) @ power(cov, -0.5) @ whitener
        return type(self)(self.worth / wider.clip(1), shrink)

    def moments(self, groups: Sequence[np.ndarray]) -> Moments:
        """Summarise one array (rows, k) per environment."""
        size, mean, cov = Moments.of(groups)
        if self.shrink is not None:
            cov = self.shrink @ cov @ self.shrink.swapaxes(1, 2)
        return Moments(size * self.worth, mean, cov)
