"""What the pipeline asks of an observation model."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from jax import Array

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source

Blocks = Iterator[tuple[np.ndarray, Any]]
# Returns the networks' inputs (n, *shape) of rows that a fitted model draws from the control.
Decode = Callable[[], np.ndarray]


class Observation(Protocol):
    """A fitted map between the user's rows and the networks' inputs.

    Attributes:
        normalize: The value of the estimator's argument that selects it.
        takes_images: Or else tables.
    """

    normalize: ClassVar[str | None]
    takes_images: ClassVar[bool]

    @classmethod
    def fit(
        cls, source: Source, environments: Environments, config: Config, whole: bool = False
    ) -> Self:
        """Measure the data, block by block. Raise `ValueError` if it does not suit.

        Args:
            whole: The inputs must have `raw_shape`: no column is dropped, and no image shrunk.
        """

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """Of one of the user's rows."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input of the networks."""

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, *raw_shape) to float32 (rows, *shape), with a mean square of about 1."""

    def traced(self, rows: Array, size: Array | None) -> Array:
        """Do what `inputs` does, in JAX and without checks. Only counts have a `size` (rows,)."""

    def inputs(self, source: Source, rows: np.ndarray | None = None) -> Blocks:
        """Yield the numbers and the `forward` of all rows, or of the sorted `rows`, in blocks."""

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """Map (rows, *shape) back to (rows, *raw_shape)."""

    def counting_noise(self, source: Source) -> tuple[np.ndarray, ...] | None:
        """If noise follows the size, return the first three parts of a `CountingNoise`."""

    def calibrated(self, source: Source, control: np.ndarray, decode: Decode) -> Self:
        """Match `draw` to the rows `control`."""

    def draw(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        """Return the rows (rows, *raw_shape) that arise from `x`, with any noise it models."""

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, *raw_shape) to standard scores, one per feature or working pixel."""

    def record(self) -> dict[str, Any]:
        """Return all that the maps depend on, as arrays and JSON. The keys are a file format."""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self: ...


class Exact:
    """For an `Observation` whose rows are a function of the networks' inputs, without noise."""

    def inputs(self: Any, source: Source, rows: np.ndarray | None = None) -> Blocks:
        return ((at, self.forward(block)) for at, block in source.numbered(rows))

    def counting_noise(self, source: Source) -> tuple[np.ndarray, ...] | None:
        return None

    def calibrated(self, source: Source, control: np.ndarray, decode: Decode) -> Self:
        return self

    def draw(self: Any, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        return self.inverse(x)
