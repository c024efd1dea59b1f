"""Latents that are seen through scores with standard normal noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from crl_jax.discover.responders import Responses
from crl_jax.discover.structure import Structure
from crl_jax.latents.linear_gaussian import LinearGaussian
from crl_jax.latents.structural import Structural


@dataclass(frozen=True)
class Noisy:
    """A `Density`. It is of the scores with their noise, so it holds with or without a graph.

    Attributes:
        structure: Its mechanisms only whiten the control.
        responses: In those white coordinates.
        curves: The latents' curved mechanisms in a model of format 2. Only the report reads them.
    """

    structure: Structure
    responses: Responses
    curves: Structural | None = None

    def with_structure(self, structure: Structure) -> Self:
        idle = Responses.none(*self.responses.direction.shape)
        return replace(
            self, structure=structure, responses=self.responses.where(structure.targets >= 0, idle)
        )

    def _white(self, h: np.ndarray) -> np.ndarray:
        return h @ self.structure.mechanisms.noise.T - self.structure.mechanisms.offset

    def log_odds(self, h: np.ndarray) -> np.ndarray:
        return self.responses.log_odds(self._white(h))

    def own_log_odds(self, h: np.ndarray, interventions: np.ndarray) -> np.ndarray:
        return self.responses.log_odds(self._white(h), interventions)

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        """Draw scores without their noise, which the observation model adds."""
        whitener, offset = self.structure.mechanisms[:2]
        direction, slopes, mean, sd, _ = (part[list(interventions)] for part in self.responses)
        white = rng.standard_normal((n, len(offset)))
        # Each intervention moves a row along its direction until its own new equation holds.
        new = direction - slopes
        solve = np.linalg.pinv(new @ direction.T, rcond=0.02).T @ direction
        white += (sd * rng.standard_normal((n, len(sd))) - white @ new.T) @ solve
        shares, axes = np.linalg.eigh(whitener @ whitener.T)
        white = white @ (axes * np.sqrt((1 - shares).clip(0)) @ axes.T) + mean @ solve
        return np.linalg.solve(whitener, (white + offset).T).T

    def record(self) -> dict[str, Any]:
        own = {
            "responses": self.responses._asdict(),
            "curves": self.curves and self.curves.record(),
        }
        return LinearGaussian(self.structure).record() | own

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        structure, curves = LinearGaussian.from_record(record).structure, record.get("curves")
        return cls(
            structure,
            Responses(**record["responses"]),
            curves and Structural.from_record(curves),
        )
