"""The density of a method that brings its own latents: one linear equation per noise term."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crl_jax.infer.moments import Moments, apply, project
from crl_jax.support.either import library


class Mechanisms(NamedTuple):
    """A `Density`. `noise @ h - offset` is standard normal, and an intervention swaps one row.

    Attributes:
        noise: (k, k).
        offset: (k,).
        targets: (interventions,), the row that each one swaps, or -1.
        new_noise: (interventions, k).
        new_offset: (interventions,).
    """

    noise: np.ndarray
    offset: np.ndarray
    targets: np.ndarray
    new_noise: np.ndarray
    new_offset: np.ndarray

    @classmethod
    def estimate(cls, moments: Moments, noise: np.ndarray, targets: np.ndarray) -> "Mechanisms":
        """Fit all else by maximum likelihood, given the directions `noise` (k, k)."""
        kept, xp = moments.spared(targets[:, None] == np.arange(len(noise))), library(noise)
        noise = noise / xp.sqrt((apply(kept.cov, noise) * noise).sum(1))[:, None]
        loadings = xp.linalg.inv(noise).T[targets]
        new = xp.linalg.solve(moments.cov[1:], loadings[..., None])[..., 0]
        new /= xp.sqrt((new * loadings).sum(1))[:, None]
        offset, new_offset = (noise * kept.mean).sum(1), (new * moments.mean[1:]).sum(1)
        return cls(noise, offset, targets, new, new_offset)

    def unwhitened(self, whitener: np.ndarray, origin: np.ndarray) -> "Mechanisms":
        """Restate a model of `(h - origin) @ whitener.T` as one of `h`."""
        noise, new = self.noise @ whitener, self.new_noise @ whitener
        offset, new_offset = self.offset + noise @ origin, self.new_offset + new @ origin
        return Mechanisms(noise, offset, self.targets, new, new_offset)

    def _equations(self, interventions: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return `noise` (k, k) and `offset` (k,) with all of `interventions` applied."""
        noise, offset = self.noise.copy(), self.offset.copy()
        for e in interventions:
            if self.targets[e] >= 0:
                noise[self.targets[e]] = self.new_noise[e]
                offset[self.targets[e]] = self.new_offset[e]
        return noise, offset

    def explain(self, h: Any, environment: Any) -> tuple[None, Any]:
        """Return what `Structural.explain` does. It leaves the nodes to its `Structure`."""
        xp, e = library(h), environment - 1
        swapped = (np.arange(len(self.noise)) == xp.asarray(self.targets)[e]) & (e >= 0)
        noise = xp.where(swapped[:, None], self.new_noise[e], self.noise)
        return None, h @ noise.T - xp.where(swapped, self.new_offset[e], self.offset)

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        noise, offset = self._equations(interventions)
        return np.linalg.solve(noise, (rng.standard_normal((n, len(noise))) + offset).T).T

    def log_odds(self, h: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        chosen = slice(None) if which is None else which
        targets, new = self.targets[chosen], self.new_noise[chosen]
        before = project(h, self.noise[targets], which) - self.offset[targets]
        after = project(h, new, which) - self.new_offset[chosen]
        volume = np.abs((new * np.linalg.inv(self.noise).T[targets]).sum(1))
        return np.where(targets >= 0, np.log(volume) + 0.5 * (before**2 - after**2), 0.0)
