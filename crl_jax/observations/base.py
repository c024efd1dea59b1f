"""What the pipeline asks of an observation model."""

from typing import Any, ClassVar, Protocol, Self

import numpy as np

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source


class Observation(Protocol):
    """A fitted map between the user's rows and the networks' inputs.

    Attributes:
        normalize: The value of the estimator's argument that selects it.
        takes_images: Or else tables.
    """

    normalize: ClassVar[str | None]
    takes_images: ClassVar[bool]

    @classmethod
    def fit(cls, source: Source, environments: Environments, config: Config) -> Self:
        """Measure the data, block by block. Raise `ValueError` if it does not suit."""

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """Of one of the user's rows."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input of the networks."""

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, *raw_shape) to float32 (rows, *shape), with a mean square of about 1."""

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """Map (rows, *shape) back to (rows, *raw_shape)."""

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, *raw_shape) to standard scores, one per feature or working pixel."""

    def record(self) -> dict[str, Any]:
        """Return all that the maps depend on, as arrays and JSON. The keys are a file format."""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self: ...
