"""Other ways to serve rows to the networks."""

import math
from dataclasses import dataclass

import numpy as np

from crl_jax.nn.raw_rows import pair
from crl_jax.observations.base import Exact, Observation


@dataclass(frozen=True)
class Paired(Exact):
    """The inputs with the user's rows beside them, for a pretrained encoder.

    It is as much of an `Observation` as it takes to serve rows, and is never stored.
    """

    scaled: Observation

    @property
    def shape(self) -> tuple[int, ...]:
        return (math.prod(self.scaled.shape) + math.prod(self.scaled.raw_shape),)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, *raw_shape) to float32 (rows, *shape)."""
        return pair(self.scaled.forward(rows), rows)


@dataclass(frozen=True)
class AsGiven(Exact):
    """The same for rows that are the networks' inputs already, as a noisy table's factors are."""

    shape: tuple[int, ...]

    def forward(self, rows: np.ndarray) -> np.ndarray:
        return rows
