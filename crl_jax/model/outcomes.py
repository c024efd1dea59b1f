"""What the latent model expects of a treatment, as means over draws that leave little to chance."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from crl_jax.model.reach import round_trip
from crl_jax.model.treatment import Treatment, draw_responders, treatment_of
from crl_jax.observations.continuous import Continuous
from crl_jax.observations.counts import LEAST_COUNT, Counts

if TYPE_CHECKING:
    from crl_jax.model.generative import Model

_DRAWS, _MOST_PATTERNS = 1024, 32


@cache
def _balanced(n: int, k: int) -> np.ndarray:
    half = np.linalg.qr(np.random.default_rng(k).standard_normal((n // 2, k)))[0] * (n / 2) ** 0.5
    return np.vstack([half, -half])


class _Balanced:
    """A generator whose draws are always the same, and have exactly the normal's moments."""

    def standard_normal(self, shape: tuple[int, int]) -> np.ndarray:
        return _balanced(*shape).copy()


def _patterns(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ways (patterns, some) in which a row may respond, and their chances."""
    if 2 ** np.count_nonzero(shares % 1) > _MOST_PATTERNS:
        places = np.tile((np.arange(_MOST_PATTERNS) + 0.5) / _MOST_PATTERNS, (len(shares), 1))
        ways = shares > np.random.default_rng(0).permuted(places, axis=1).T
        return ways, np.full(len(ways), 1 / len(ways))
    ways = np.array(list(product(*({share > 0, share == 1} for share in shares))), bool)
    return ways, np.where(ways, shares, 1 - shares).prod(1)


class Outcome(NamedTuple):
    """Arrays are (features,), after `normalize`. Counts are as they are.

    Attributes:
        sampled: The mean of what the observation model would draw.
        variance: Between rows, without the noise of a measurement.
        strays: The share of rows that lie beyond what the decoder has learned.
    """

    mean: np.ndarray
    sampled: np.ndarray
    variance: np.ndarray
    strays: float


class Outcomes:
    """Those of one model. Each is worked out once."""

    def __init__(self, model: "Model") -> None:
        self.model, self.counts = model, isinstance(model.observation, Counts)
        self._observation = cast(Continuous, model.observation)
        self._decoded: dict[bytes, np.ndarray] = {}
        self._drawn: dict[bytes, np.ndarray] = {}

    def draws(self, treatment: Treatment) -> Iterator[tuple[bytes, np.ndarray, float]]:
        """Yield for each way to respond its name, the representation (rows, k), and its chance."""
        n = max(_DRAWS, 4 * self.model.architecture.latents)
        for responds, chance in zip(*_patterns(treatment.shares), strict=True):
            if (name := treatment.numbers[responds].tobytes()) not in self._drawn:
                self._drawn[name] = draw_responders(self.model, _Balanced(), n, treatment, responds)
            yield name, self._drawn[name], chance

    def scores(self, treatment: Treatment) -> np.ndarray:
        """Return (k,): the mean of the representation."""
        return np.sum([h.mean(0) * chance for _, h, chance in self.draws(treatment)], 0)

    @cached_property
    def _usual(self) -> np.ndarray:
        """(features,): what is decoded of the control's mean, after `normalize`."""
        origin = self.model.structure.origin[None]
        return self._observation.columns.inverse(self.model.inputs_of(origin))[0]

    def _moments(self, h: np.ndarray) -> np.ndarray:
        model, observation, strays = self.model, self._observation, 0.0
        if model.reach:
            gaps = round_trip(model.network, model.params, model.structure.unmixing, h)[1]
            strays = (gaps > model.reach.tolerance).mean()
        sampled = observation.inverse(x := model.inputs_of(h))
        if isinstance(observation, Counts):
            # A line in log(1 + x) soon reaches no counts at all. Rates fall by factors instead.
            logs, usual = observation.columns.inverse(x), self._usual.clip(1e-3)
            fallen = np.expm1(usual) * np.exp((logs - usual).clip(max=0) / -np.expm1(-usual))
            values = np.where(logs < usual, fallen, np.expm1(logs)) + LEAST_COUNT
            sampled = sampled / observation.sizing.unit + LEAST_COUNT
        else:
            sampled = values = observation.normalised(sampled)
        means = (part.mean(0, dtype=float) for part in (values, sampled))
        return np.array([*means, values.var(0, dtype=float), np.full(len(values.T), strays)])

    def of(self, treatment: Treatment) -> Outcome:
        ways = list(self.draws(treatment))
        self._decoded |= {
            name: self._moments(h) for name, h, _ in ways if name not in self._decoded
        }
        parts, chances = [self._decoded[name] for name, *_ in ways], np.array([w[2] for w in ways])
        mean, sampled, within, strays = np.tensordot(chances, parts, 1)
        between = chances @ (np.array(parts)[:, 0] - mean) ** 2
        return Outcome(mean, sampled, within + between, strays[0])

    @cached_property
    def control(self) -> Outcome:
        return self.of(treatment_of(self.model, []))

    def change(self, treatment: Treatment, floor: Any) -> np.ndarray:
        """Return (features,), as `differential` would. `floor` is added to counts."""
        mean, usual = self.of(treatment).mean, self.control.mean
        return np.log2((mean + floor) / (usual + floor)) if self.counts else mean - usual

    def short_of(self, treatment: Treatment, change: np.ndarray, floor: Any) -> np.ndarray:
        """Return (features,): what sampled rows must be changed by, to have that `change`."""
        mean, usual = self.of(treatment).sampled, self.control.sampled
        if not self.counts:
            return usual + change - mean
        return np.log2(((usual + floor) * 2**change - floor).clip(LEAST_COUNT) / mean)
