"""Structural equations with additive noise of any law. An intervention cuts each node it hits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crl_jax.discover.basis import Basis
from crl_jax.discover.laws import Law, shape_gain
from crl_jax.discover.regressions import Regressions
from crl_jax.support.spacing import spaced

# The nats that a learned law must gain on held-out rows.
_WORTH_A_LAW = 0.012
# In the control's standard deviations. A node that varies less under an intervention is held.
HELD_SD = 0.12
SHAPED = "noise that is not Gaussian"
_BLOCK, _GAIN_ROWS = 20_000, 5000


def _is_shaped(noise: np.ndarray) -> bool:
    # What a held node still varies by is the encoder's error, which is no law of the latents.
    return noise.std() > HELD_SD and shape_gain(noise) > _WORTH_A_LAW


class Equations(NamedTuple):
    """Node j is `basis.expand(z) @ weights[:, j]` plus noise of law j, or once cut, noise alone.

    Attributes:
        weights: (terms, k).
        cuts: (interventions, k), the law that each gives each node, or -1.
        values, scores: (laws, knots), as in `Law`.
    """

    basis: Basis
    weights: np.ndarray
    cuts: np.ndarray
    values: np.ndarray
    scores: np.ndarray

    @classmethod
    def estimate(
        cls, regressions: Regressions, support: np.ndarray, curved: np.ndarray, shaped: bool
    ) -> "Equations":
        """Fit the edges `support` (k, k), and if `shaped`, a law wherever that is worth it."""
        hits, k = regressions.hits, len(support)
        weights = np.array([regressions.weights(j, support[:, j], curved[j]) for j in range(k)]).T
        cuts = np.where(hits, k - 1 + hits.cumsum().reshape(hits.shape), -1)
        found = cls(regressions.basis, weights, cuts, np.empty(0), np.empty(0))
        laws = [
            Law.learned(one) if shaped and _is_shaped(one) else Law.gaussian(one)
            for one in found.noise_by_law(regressions.groups)
        ]
        values, scores = map(np.array, zip(*laws, strict=True))
        return found._replace(values=values, scores=scores)

    def noise_by_law(self, groups: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the noise (rows,) of each law, from the nodes (rows, k) in each environment."""
        keeps = np.pad(self.cuts < 0, ((1, 0), (0, 0)), constant_values=True)
        left = [z - self.means(z) for z in groups]
        kept = [
            np.concatenate([left[e][:, j] for e in np.flatnonzero(own)])
            for j, own in enumerate(keeps.T)
        ]
        return kept + [groups[e][:, j] for e, j in np.argwhere(~keeps)]

    @property
    def shaped(self) -> np.ndarray:
        """(k,): true for a node whose noise is not Gaussian, in some environment."""
        slopes = np.diff(self.values) / np.diff(self.scores)
        learned = np.append(np.ptp(slopes, axis=1) > 1e-6 * slopes.max(1), False)
        return learned[: self.cuts.shape[1]] | learned[self.cuts].any(0)

    @property
    def held(self) -> np.ndarray:
        """(interventions, k): true where one holds a node at a constant."""
        laws = map(Law, self.values, self.scores)
        spread = [np.ptp(law.from_normal(np.array([-1, 1]))) / 2 for law in laws]
        return np.append(np.less(spread, HELD_SD), False)[self.cuts]

    @property
    def curved(self) -> np.ndarray:
        """(k,): true for a node whose mechanism is."""
        return np.count_nonzero(self.weights[1 + self.cuts.shape[1] :], axis=0) > 0

    def law(self, number: int) -> Law:
        return Law(self.values[number], self.scores[number])

    def means(self, z: np.ndarray, nodes: slice | int = slice(None)) -> np.ndarray:
        """Map (rows, k) to what their parents give the `nodes`."""
        weights = self.weights[:, nodes]
        terms = np.flatnonzero(weights.reshape(len(weights), -1).any(1))
        blocks = np.split(z, range(_BLOCK, len(z), _BLOCK))
        return np.concatenate([self.basis.expand(part, terms) @ weights[terms] for part in blocks])

    def slopes(self, z: np.ndarray) -> np.ndarray:
        """Return (rows, k, k): at each of `z` (rows, k), the slope of node j's mean in node i."""
        steps = 0.05 * np.eye(z.shape[1])
        return np.stack([(self.means(z + step) - self.means(z - step)) / 0.1 for step in steps], 1)

    def normal(self, z: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Map (rows, k) to standard normal noise, under the laws `cuts` (k,)."""
        noise = z - self.means(z) * (cuts < 0)
        laws = map(self.law, np.where(cuts < 0, np.arange(len(cuts)), cuts))
        return np.stack([law.to_normal(own) for law, own in zip(laws, noise.T, strict=True)], 1)

    def kept_density(self, z: np.ndarray) -> np.ndarray:
        """Map (rows, k) to each node's log-density under its own mechanism."""
        return np.stack(
            [self.law(j).log_density(x) for j, x in enumerate((z - self.means(z)).T)], 1
        )

    def cut_gains(self, groups: Sequence[np.ndarray]) -> np.ndarray:
        """Return (groups, k): the nats a row that cutting each node gains in each (rows, k)."""

        def gain(z: np.ndarray) -> np.ndarray:
            cut = [
                Law.gaussian(own).log_density(own).mean() + max(shape_gain(own), 0) for own in z.T
            ]
            # Clipped, since a few rows past a sharp edge are the encoder's error and not a hit.
            return cut - self.kept_density(z).clip(-12).mean(0)

        return np.array([gain(spaced(z, _GAIN_ROWS)) for z in groups])

    def log_odds(self, z: np.ndarray, interventions: Sequence[int]) -> np.ndarray:
        """Map (rows, k) to log-density ratios to the control, (rows, interventions)."""
        kept, odds = self.kept_density(z), np.zeros((len(z), len(interventions)))
        cuts = self.cuts[list(interventions)]
        for e, j in np.argwhere(cuts >= 0):
            odds[:, e] += self.law(cuts[e, j]).log_density(z[:, j]) - kept[:, j]
        return odds

    def propagate(self, normal: np.ndarray, cuts: np.ndarray, order: Sequence[int]) -> np.ndarray:
        """Undo `normal`, given an `order` of all k nodes."""
        z = np.zeros_like(normal)
        for j in order:
            z[:, j] = self.law(j if cuts[j] < 0 else cuts[j]).from_normal(normal[:, j])
            if cuts[j] < 0:
                z[:, j] += self.means(z, j)
        return z
