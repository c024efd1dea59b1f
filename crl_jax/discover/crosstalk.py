"""Latents that the measurements do not fully separate.

Without measurement noise, the directions in which different nodes' interventions move the whitened
data are orthogonal. Where they overlap, no map returns those latents exactly, and forcing the
directions apart amplifies the noise. The best guess is then each latent's posterior mean: its own
direction, less the cross-talk expected from the environment that a row probably belongs to.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from crl_jax.analysis.changes import Changes, group_targets
from crl_jax.infer.found import Found
from crl_jax.infer.moments import Moments, unit
from crl_jax.infer.starts import Starts

# A node's overlap is the sum of its squared cosines with the nearest others. Over very many, the
# encoder's faint errors would add up to an overlap.
_SEVERE, _AFFECTED, _NEAREST = 0.5, 0.2, 10
# Those errors never put this much on a single pair, so one pair is severe sooner than a sum.
_SEVERE_PAIR = 1 / 3
# Merging pair by pair takes a time that grows with the cube of the interventions.
_MOST_MERGED = 40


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


def split(white: Moments, found: Found, latents: int) -> Starts | None:
    """Return a start in which interventions share a node only if they act along one direction.

    An SCM without room for an overlap fits it best by taking the latents for one.

    Args:
        latents: How many were asked for, or 0.
    """
    hits, k = np.asarray(found.interventions.hits), len(found.origin)
    if hits.sum(0).max() < 2 or hits.sum() > max(_MOST_MERGED, k):
        return None
    changes = Changes(Moments(*(part[white.size > 0] for part in white)).regularised())
    members = hits[1 : 1 + len(changes.chance)].T[hits.any(0)]
    groups: list[np.ndarray] = []
    for some in members.max(0, keepdims=True) if latents else members:
        own = group_targets(changes, some, latents or k, exact=latents > 0)
        groups += [np.flatnonzero(own == j) for j in range(own.max() + 1)]
    if len(groups) > k or {*map(tuple, groups)} == {tuple(np.flatnonzero(m)) for m in members}:
        return None
    directions, hits = np.zeros((k, k)), np.zeros_like(hits)
    for j, group in enumerate(groups):
        candidates, shares = changes.shared(group.tolist())
        directions[j], hits[1 + group, j] = candidates[shares.argmax()], True
    left, _, right = np.linalg.svd(directions)
    return Starts.of(left @ right, hits, white.transform(left @ right).regularised())


def find_overlap(
    white: Moments, targets: np.ndarray, loadings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Let each latent's direction go free from an SCM's `loadings` (k, k) of its noise terms.

    Returns:
        The directions (d, k), and (d,): true where one overlaps the others.
    """
    changes, active = Changes(white), np.flatnonzero(targets >= 0)
    member = (nodes := targets[active]) == np.arange(targets.max() + 1)[:, None]
    directions = changes.climb(unit(loadings)[nodes], active, 1.0 * member[nodes])[0]
    directions = directions[member.argmax(1)]
    # A faint intervention in few rows points anywhere by chance.
    chance = 1 / (member @ (1 / changes.chance[active])).clip(1e-9)
    return directions, overlapping(directions, chance, unit(directions @ np.linalg.inv(loadings)))


def overlapping(directions: np.ndarray, chance: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Return (d,): true where one of the unit `directions` (d, k) overlaps the others.

    Args:
        chance: (d,), the squared angle by which sampling error turns each.
        clean: The same without the SCM's error, which makes many latents overlap a little.
    """
    both = np.stack([directions, clean])
    nearest = np.sort((both @ both.mT) ** 2 * (1 - np.eye(len(chance))))[..., -_NEAREST:]
    (overlap, left), pair = (
        x - chance - chance.mean() for x in (nearest.sum(2), nearest[0, :, -1])
    )
    return (overlap > _AFFECTED) & (left.max() > _SEVERE or pair.max() > _SEVERE_PAIR)
