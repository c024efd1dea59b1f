"""What a read-out returns: the latents, the targets, the graph, and the density of the scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.reading import Reading
from crl_jax.infer.moments import Moments, unit

# The divergence, in nats, below which an intervention's change of covariance may be encoder error.
SHIFT_ONLY = 0.012


class Density(Protocol):
    """Of a representation `h` (rows, k) in each environment, among the rows that respond."""

    def log_odds(self, h: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """Return each intervention's log-density ratio to the control (rows, interventions).

        With `which` (rows,), return (rows,): each row's ratio for that intervention alone.
        """

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        """Draw (n, k) under all of `interventions` at once. They are numbered from 0."""


@dataclass(frozen=True)
class Structure:
    """A causal reading of a representation `h` of k dimensions, d of them latents.

    Attributes:
        origin: (k,), the control's mean.
        unmixing: (k, k), the way to the `nodes`.
        loadings: (d, k), the way back.
        crosstalk: The correction for latents that the measurements do not separate.
        targets: (interventions,), the latent of each, or -1. Of several, it is the strongest.
        adjacency: (d, d), where [i, j] is the weight of the edge i -> j.
        scores: (d, d).
        thresholds: (d,), the score that an edge into each node had to pass.
        order: The latents, causes first.
        identified: "graph", "order" or "span".
        density: A `Density`. One that can `explain` rows is tested on the held-out ones.
        hits: (interventions, d), if an intervention may have several targets.
        covariance_change: Under the average intervention, in nats. It is not stored, nor are these:
        stability: (d, d), the share of resamples that keep each edge, if the edges were tested.
        effects: (d, d), as in `Found`.
    """

    origin: np.ndarray
    unmixing: np.ndarray
    loadings: np.ndarray
    crosstalk: Crosstalk
    targets: np.ndarray
    adjacency: np.ndarray
    scores: np.ndarray
    thresholds: np.ndarray
    order: list[int]
    identified: str
    density: Any
    hits: np.ndarray | None = None
    covariance_change: float = np.nan
    stability: np.ndarray | None = None
    effects: np.ndarray | None = None

    @property
    def d(self) -> int:
        return len(self.adjacency)

    @property
    def target_matrix(self) -> np.ndarray:
        """(interventions, d): true where an intervention hits a latent."""
        return self.targets[:, None] == np.arange(self.d) if self.hits is None else self.hits.copy()

    def nodes(self, h: np.ndarray) -> np.ndarray:
        """Map (rows, k) to (rows, k): the latents before any cross-talk is mended, then context."""
        return (h - self.origin) @ self.unmixing.T

    def latents(self, h: np.ndarray) -> np.ndarray:
        """Map (rows, k) to (rows, d)."""
        centred = h - self.origin
        return centred @ self.unmixing[: self.d].T + self.crosstalk.offsets(centred)

    def representation(self, z: np.ndarray) -> np.ndarray:
        """Map (rows, d) to (rows, k), with the context latents at their control mean."""
        return self.origin + z @ self.loadings

    def log_odds(self, h: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """Return the density's. An intervention without a target is like the control."""
        acts, odds = self.targets >= 0, self.density.log_odds(h, which)
        if which is None:
            # Parts that were never seen alone come last, and are no interventions.
            return np.where(acts, odds[:, : len(acts)], 0.0)
        return np.where(acts[which], odds, 0.0)

    def standardised(self, control: np.ndarray) -> "Structure":
        """Give the latents the mean 0 and the variance 1 on `control` (rows, k)."""
        origin, leak = control.mean(0, dtype=float), self.crosstalk
        leak = leak._replace(bias=leak.bias + leak.weights @ (origin - self.origin))
        z, unmixing = replace(self, origin=origin, crosstalk=leak).latents(control), self.unmixing
        sd = z.std(0).clip(1e-12)
        return replace(
            self,
            origin=origin,
            unmixing=np.vstack([unmixing[: self.d] / sd[:, None], unmixing[self.d :]]),
            loadings=self.loadings * sd[:, None],
            crosstalk=leak._replace(correction=(leak.correction - z.mean(0)) / sd),
            adjacency=self.adjacency * sd[:, None] / sd,
        )

    def without_effects(self) -> "Structure":
        """Disown the targets and edges, for data in which no intervention does anything."""
        none, empty = np.full_like(self.targets, -1), np.zeros_like(self.adjacency)
        return replace(
            self, targets=none, hits=None, adjacency=empty, stability=empty, identified="span"
        )


Read = Callable[[Reading], Structure]


def oriented(latents: np.ndarray, white: Moments, targets: np.ndarray) -> np.ndarray:
    """Give each latent variance 1, and the sign by which its interventions raise it on average."""
    shift = ((targets == np.arange(len(latents))[:, None]) @ white.mean[1:] * latents).sum(1)
    return unit(latents) * np.where(shift < 0, -1.0, 1.0)[:, None]


def covariance_change(white: Moments, loadings: np.ndarray, hits: np.ndarray) -> float:
    """Return the mean nats by which an intervention changes the covariance, beyond chance.

    Pure shifts change none. Only the mechanisms that are hit count, so that error counts little.

    Args:
        loadings: (k, k), of each noise term on the whitened scores.
        hits: (interventions, k).
    """
    (e, j), axes = np.nonzero(hits), unit(loadings)
    spread, sharpness = (
        np.einsum("ek,ekl,el->e", axes[j], part[1 + e], axes[j])
        for part in (white.cov, np.linalg.inv(white.cov))
    )
    chance = len(axes) / 2 * (1 / white.size[1 + e] + 1 / white.size[0])
    change = 0.5 * (spread + np.log(sharpness) - 1)
    return float(change.mean() - chance.mean() * (1 + 3 * (2 / len(axes) / len(e)) ** 0.5))
