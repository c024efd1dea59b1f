"""A table of measurements, taken as they are."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.base import Blocks, Exact
from crl_jax.observations.columns import Columns, each_block, fit_columns
from crl_jax.observations.selection import narrow


@dataclass(frozen=True)
class Continuous(Exact):
    """An `Observation`. A subclass may transform the values before they are standardised."""

    normalize: ClassVar[str | None] = None
    takes_images: ClassVar[bool] = False

    columns: Columns

    @classmethod
    def fit(
        cls, source: Source, environments: Environments, config: Config, whole: bool = False
    ) -> Self:
        return cls(fit_columns(source, source.numbered, whole))

    def normalised(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) to the values that `columns` was fitted on."""
        return rows

    def values(self, source: Source, rows: np.ndarray | None = None) -> Blocks:
        """Yield the numbers and the `normalised` values of all rows, or of the sorted `rows`."""
        return each_block(source, self.normalised)(rows)

    def narrowed(self, source: Source) -> Self:
        """Keep the informative features of a wide table, in place of its principal components."""
        columns = narrow(self.columns, partial(self.values, source), source.shape[0])
        return replace(self, columns=columns)

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return self.columns.mean.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns.shape

    def forward(self, rows: np.ndarray) -> np.ndarray:
        return self.columns.forward(self.normalised(rows))

    def traced(self, rows: Array, size: Array | None) -> Array:
        return self.columns.traced(rows)

    def denormalised(self, values: np.ndarray) -> np.ndarray:
        """Undo `normalised`."""
        return values

    @property
    def blank(self) -> np.ndarray:
        """(features,): what stands in a row for one that is missing, until it is imputed."""
        return self.denormalised(self.columns.mean)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return self.denormalised(self.columns.inverse(x))

    def draw(self, rng: np.random.Generator, x: np.ndarray, change: Any = 0.0) -> np.ndarray:
        """`change` (features,) is added, in the units of `differential`."""
        return self.denormalised(self.columns.inverse(x) + change)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.columns.scores(self.normalised(rows))

    def record(self) -> dict[str, Any]:
        return self.columns.record()

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(Columns.from_record(record))
