"""A table of measurements, taken as they are."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.columns import Columns, fit_columns


@dataclass(frozen=True)
class Continuous:
    """An `Observation`. A subclass may transform the values before they are standardised."""

    normalize: ClassVar[str | None] = None
    takes_images: ClassVar[bool] = False

    columns: Columns

    @classmethod
    def fit(cls, source: Source, environments: Environments, config: Config) -> Self:
        return cls(fit_columns(source, np.asarray))

    def normalised(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) to the values that `columns` was fitted on."""
        return rows

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return self.columns.mean.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns.shape

    def forward(self, rows: np.ndarray) -> np.ndarray:
        return self.columns.forward(self.normalised(rows))

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return self.columns.inverse(x)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.columns.scores(self.normalised(rows))

    def record(self) -> dict[str, Any]:
        return self.columns.record()

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(Columns.from_record(record))
