"""What the pipeline asks of a latent model."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Read, Structure


class Density(Protocol):
    """The density of a representation `h` (rows, k) in each environment, and its graph.

    An intervention's is that of the rows that respond to it.
    """

    @property
    def structure(self) -> Structure:
        """The map from `h` to the latents, the targets and the graph."""

    def with_structure(self, structure: Structure) -> Self:
        """Return the same density, read differently. An intervention without a target is idle."""

    def log_odds(self, h: np.ndarray) -> np.ndarray:
        """Map `h` to each intervention's log-density ratio to the control (rows, interventions)."""

    def own_log_odds(self, h: np.ndarray, interventions: np.ndarray) -> np.ndarray:
        """Return (rows,): each row's `log_odds` of its one of `interventions` (rows,)."""

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        """Draw (n, k) under all of `interventions` at once. They are numbered from 0."""

    def record(self) -> dict[str, Any]:
        """Return the whole model as arrays and JSON. The keys are a file format."""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self: ...


class Latents(Density, Protocol):
    """A `Density` that is fitted to a network's representation, and tested on held-out rows."""

    @classmethod
    def fit(cls, reading: Reading, read: Read) -> Self:
        """Fit to the rows of `reading`, starting from what the recipe's `read` finds in them."""

    def refit(self, reading: Reading, read: Read) -> Self:
        """Estimate the density from these rows alone, so that other rows can test it."""

    def stability(self, reading: Reading, read: Read, seed: int) -> np.ndarray:
        """Return (d, d): the share of resamples in which the rule that chose it keeps each edge."""

    def explain(self, h: np.ndarray, environment: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes and their noise terms, both (rows, k) with the latents first.

        The noise is standard normal if `h` is from that environment. Escapers come last, and have
        no nodes: theirs follow the control's mechanisms.
        """
