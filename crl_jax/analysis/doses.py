"""How an effect grows with the dose: Hill's curve, scaled to 1 at the highest dose."""

from typing import Any, NamedTuple, Self

import numpy as np

from crl_jax.data.environments import Label

_SLOPES, _HALVES, _POINTS = 2.0 ** np.arange(-1, 3.1, 0.25), 60, 8
_GROUPS = 64


def _hill(dose: Any, half: Any, slope: Any, top: float) -> np.ndarray:
    return (dose / top) ** slope * (1 + (top / half) ** slope) / (1 + (dose / half) ** slope)


def _binned(doses: np.ndarray, values: np.ndarray, most: int) -> np.ndarray:
    """Return (3, bins): the median dose, the rows and the mean of `values` in each."""
    distinct = np.unique(doses)
    starts = distinct if len(distinct) <= most else np.quantile(doses, np.arange(most) / most)
    codes = np.searchsorted(starts, doses, "right")
    bins = (codes == code for code in np.unique(codes))
    return np.array([(np.median(doses[own]), own.sum(), values[own].mean()) for own in bins]).T


class Dose(NamedTuple):
    """One intervention's curve, and what was measured. The arrays are (points,).

    Attributes:
        half: The dose with half of the effect that the curve levels off at.
        top: The highest dose.
        response, error: As shares of the effect at that.
    """

    label: Label
    half: float
    slope: float
    top: float
    dose: np.ndarray
    rows: np.ndarray
    response: np.ndarray
    error: np.ndarray

    @classmethod
    def fit(cls, label: Label, doses: np.ndarray, values: np.ndarray) -> Self:
        """`values` (rows,) are how far each row lies along the intervention's effect."""
        top, (at, rows, means) = float(doses.max()), _binned(doses, values, _GROUPS)
        halves = np.geomspace(at.min() / 8, 30 * top, _HALVES)
        curves = _hill(at, halves[:, None, None], _SLOPES[:, None], top)
        sizes = (curves @ (rows * means) / (curves**2 @ rows)).clip(1e-9)
        misfit = (means - sizes[..., None] * curves) ** 2 @ rows / values.var()
        # Few doses leave the slope open, and most real ones are near 1.
        i, j = np.unravel_index((misfit + np.log2(_SLOPES) ** 2 / 2).argmin(), misfit.shape)
        half, slope, size = float(halves[i]), float(_SLOPES[j]), sizes[i, j]
        spread = (values / size - _hill(doses, half, slope, top)).std()
        at, rows, means = _binned(doses, values / size, _POINTS)
        return cls(label, half, slope, top, at, rows.astype(int), means, spread / np.sqrt(rows))

    def amount(self, dose: Any) -> Any:
        """Return the share of the highest dose's effect that `dose` has."""
        return _hill(dose, self.half, self.slope, self.top)
