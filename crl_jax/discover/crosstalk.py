"""Latents that the measurements do not fully separate.

Without measurement noise, the directions in which different nodes' interventions move the whitened
data are orthogonal. Where they overlap, no map returns those latents exactly, and forcing the
directions apart amplifies the noise. The best guess is then each latent's posterior mean: its own
direction, less the cross-talk expected from the environment that a row probably belongs to.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from crl_jax.discover.optimize import descend
from crl_jax.discover.targets import Changes
from crl_jax.infer.moments import Moments, unit

# A node's overlap is the sum of its squared cosines with the nearest others. Over very many, the
# encoder's faint errors would add up to an overlap.
_SEVERE, _AFFECTED, _NEAREST = 0.5, 0.2, 10
# Those errors never put this much on a single pair, so one pair is severe sooner than a sum.
SEVERE_PAIR = 1 / 3


class Crosstalk(NamedTuple):
    """A correction to linear latents, by a guess at each row's environment.

    Attributes:
        blurred: (d,), true for the latents that it applies to.
        weights: (environments, k), of the guess's logits.
        bias: (environments,).
        correction: (environments, d).
    """

    blurred: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    correction: np.ndarray

    @classmethod
    def none(cls, k: int, d: int) -> "Crosstalk":
        return cls(np.zeros(d, bool), np.zeros((1, k)), np.zeros(1), np.zeros((1, d)))

    @classmethod
    def estimate(
        cls, white: Moments, latents: np.ndarray, targets: np.ndarray, blurred: np.ndarray
    ) -> "Crosstalk":
        """Take what a blurred node's interventions do to other blurred `latents` for cross-talk."""
        nodes = np.append(-1, targets)[:, None]
        leaks = (nodes >= 0) & blurred[nodes] & blurred & (nodes != np.arange(len(blurred)))
        bias = np.log(white.size) - 0.5 * (white.mean**2).sum(1)
        return cls(blurred, white.mean, bias, -(white.mean @ latents[: len(blurred)].T) * leaks)

    def offsets(self, centred: np.ndarray) -> np.ndarray:
        """Map the centred representation (rows, k) to the correction (rows, d)."""
        if not self.blurred.any():
            return np.zeros((len(centred), len(self.blurred)))
        return softmax(centred @ self.weights.T + self.bias, axis=1) @ self.correction


def find_overlap(
    changes: Changes, targets: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Let each node's direction go free from the joint solution `noise` (k, k).

    Returns:
        The directions (d, k), and (d,), true where one overlaps the others.
    """
    active, d = np.flatnonzero(targets >= 0), targets.max() + 1
    member = targets[active] == np.arange(d)[:, None]
    weight = member / (member @ changes.divergence[active] + 1e-2)[:, None]

    def objective(directions: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = changes.explained(directions[targets[active]], list(active))
        return -(weight @ value).sum(), -weight @ gradient

    directions = unit(descend(objective, unit(np.linalg.inv(noise).T[:d]), 100)[0])
    # A faint intervention in few rows points anywhere by chance.
    chance = 1 / (member @ (1 / changes.chance[active]))
    return directions, overlapping(directions, chance)


def overlapping(directions: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Return (d,): true where one of the unit `directions` (d, k) overlaps the others.

    Args:
        chance: (d,), the squared angle by which sampling error turns each.
    """
    nearest = np.sort((directions @ directions.T) ** 2 * (1 - np.eye(len(chance))))[:, -_NEAREST:]
    overlap, pair = (part - chance - chance.mean() for part in (nearest.sum(1), nearest[:, -1]))
    return (overlap > _AFFECTED) & (overlap.max() > _SEVERE or pair.max() > SEVERE_PAIR)
