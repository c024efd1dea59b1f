"""Logarithms of counts whose mean does not depend on how deeply a row was sequenced.

Scaling a row to one size is not enough: a shallow row has more zeros, so its log(1 + x) is lower on
average, and most so in the middling genes. That would pass for an effect.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln, softmax

# Tables are made at these doublings of a row's size over the median, and read at finer levels.
_DOUBLINGS, _LEVELS = np.linspace(-6, 4, 41), 321
# A count's correction is linear between these, and 0 at both ends.
_COUNTS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 512, 1023])
# Expected counts in a row of the median size.
_RATES = 2.0 ** np.arange(-13, 20, 0.25)
# What variance weighs against squared bias at a quarter of the median size. In rows far shallower
# than that, no bias at all would take wild swings.
_CAUTION = 0.003


def levels_of(ratio: np.ndarray, levels: int = _LEVELS) -> np.ndarray:
    """Map each row's size over the median (rows,) to the nearest of so many `levels`."""
    place = np.interp(np.log2(ratio.clip(1e-9)), _DOUBLINGS[[0, -1]], [0, levels - 1])
    return place.round().astype(np.int32)


def _linear(at: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return (at, knots): the weights of a linear interpolation."""
    return np.column_stack([np.interp(at, knots, one) for one in np.eye(len(knots))])


def _by_level(table: np.ndarray) -> np.ndarray:
    weights = _linear(np.linspace(0, 1, _LEVELS), np.linspace(0, 1, len(table)))
    return (weights @ table).astype(np.float32)


@cache
def _corrections() -> tuple[np.ndarray, ...]:
    """Fit what to add to the logarithm of a Poisson count, to give it its mean at the median size.

    Returns:
        That (doublings, counts), the bias and variance that are left (doublings, rates), and the
        mean's slope in the logarithm of the rate (rates,).
    """
    x = np.arange(_COUNTS[-1] + 1.0)
    hats = _linear(x, _COUNTS)[:, 1:-1]

    def law(ratio: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the chances (rates, x), and which rates `x` has room for."""
        mean = _RATES[:, None] * ratio
        return softmax(x * np.log(mean) - gammaln(x + 1), 1), mean[:, 0] < 0.7 * x[-1]

    usual, small = law(1.0)
    wanted = np.where(small, usual @ np.log1p(x), np.log1p(_RATES) - 0.5 / (1 + _RATES))
    found = []
    for ratio in 2**_DOUBLINGS:
        (chances, small), logs = law(ratio), np.log1p(x / ratio)
        # Each rate counts by its own noise, but for those too low to say anything.
        weights = small * (_RATES > 0.03) * (1 + _RATES) ** 2 / (_RATES + 0.03 * _RATES**2)
        often, means = weights @ chances, chances @ hats
        caution = min(_CAUTION * (max(1 / ratio - 1, 0) / 3) ** 2, 0.5)
        gram = (1 - caution) * means.T * weights @ means + caution * hats.T * often @ hats
        pull = means.T @ (weights * (wanted - (1 - caution) * chances @ logs))
        pull -= caution * often * logs @ hats
        added = np.linalg.solve(gram + 1e-6 * np.eye(len(gram)), pull)
        logs = logs + hats @ added
        mean = chances @ logs
        variance = np.where(small, chances @ logs**2 - mean**2, _RATES / ratio / (1 + _RATES) ** 2)
        found.append((np.pad(added, 1), (mean - wanted) * small, variance))
    added, bias, variance = map(np.array, zip(*found, strict=True))
    return added, bias, variance, np.gradient(wanted, np.log(_RATES))


@dataclass(frozen=True)
class Depths:
    """Corrections by a row's size. Each has a row for each of some doublings of it.

    Attributes:
        added: (doublings, counts), to the logarithm of a count, whatever its feature.
        bias: (doublings, inputs), what is left of each input's mean in the control.
        variance: (doublings, inputs), of its counting noise there.
        slope: (inputs,), of its mean there in the logarithm of its rate.
    """

    added: np.ndarray
    bias: np.ndarray
    variance: np.ndarray
    slope: np.ndarray

    @classmethod
    def of_no_inputs(cls) -> Self:
        none = np.zeros((len(_DOUBLINGS), 0))
        return cls(_corrections()[0], none, none, none[0])

    def of_inputs(self, rate: np.ndarray, dispersion: np.ndarray, scale: np.ndarray) -> Self:
        """Take each input's rate to be log-normal in the control. All three are (inputs,).

        Args:
            dispersion: The rate's variance over its squared mean.
            scale: The logarithm's unit in the input.
        """
        spread = np.log1p(dispersion.clip(0.02, 100))[:, None]
        centre = np.log(rate.clip(_RATES[0]))[:, None] - spread / 2
        weights = softmax(-0.5 * (np.log(_RATES) - centre) ** 2 / spread, 1).T
        _, bias, variance, slope = _corrections()
        tables = bias @ weights / scale, variance @ weights / scale**2, slope @ weights / scale
        return type(self)(self.added, *(table.astype(np.float32) for table in tables))

    def record(self) -> dict[str, np.ndarray]:
        return {
            "added": self.added,
            "bias": self.bias,
            "variance": self.variance,
            "slope": self.slope,
        }

    def tied(self, depth: float) -> np.ndarray:
        """Return `CountingNoise.tied` (doublings, inputs), where the median total is `depth`."""
        return self.slope / np.sqrt(depth * 2 ** _DOUBLINGS[:, None])

    @cached_property
    def _added(self) -> np.ndarray:
        return _by_level(self.added @ _linear(np.arange(_COUNTS[-1] + 1), _COUNTS).T)

    @cached_property
    def bias_by_level(self) -> np.ndarray:
        """(levels, inputs)."""
        return _by_level(self.bias)

    def traced(self, counts: Array, ratio: Array) -> tuple[Array, Array]:
        """Return, in JAX, the `correction` of `counts` (rows, features) and their inputs' bias."""
        place = (jnp.log2(ratio.clip(1e-9)) - _DOUBLINGS[0]) / np.ptp(_DOUBLINGS)
        levels = (place.clip(0, 1) * (_LEVELS - 1)).round().astype(int)
        whole = (counts.clip(0, _COUNTS[-1]) + 0.5).astype(int)
        added, bias = jnp.asarray(self._added), jnp.asarray(self.bias_by_level)
        return added[levels[:, None], whole], bias[levels]

    def correction(self, counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return what to add to the logarithms of `counts`, whose `levels` broadcast to them."""
        places = (np.minimum(counts, _COUNTS[-1]) + np.float32(0.5)).astype(np.int32)
        places += levels * np.int32(_COUNTS[-1] + 1)
        return self._added.take(places)
