"""Which interventions share a target.

With the control whitened, an intervention on one node leaves the data standard normal in every
direction but one: that of the node's noise. Two interventions share a target when one direction
serves both.
"""

import numpy as np

from crl_jax.discover.align import align_noise
from crl_jax.discover.optimize import descend
from crl_jax.infer.moments import Moments, apply, unit

# Sharing costs about 0 of the weaker side's divergence on one target, and about 1 on two.
_SHARING_COST = 0.17
_WORTH_TRYING = 0.4
_STANDS_ALONE = 0.85


class Changes:
    """How each intervention differs from the control, given whitened moments."""

    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        self.solved: dict[bytes, np.ndarray] = {}
        mean, cov = moments.mean[1:], moments.cov[1:]
        self.second = cov + mean[:, :, None] * mean[:, None, :]
        self.precision = np.linalg.inv(cov)
        self.divergence = moments.divergence()[1:]
        # The squared angle by which sampling error turns each direction.
        self.chance = mean.shape[1] / (moments.size[1:] * self.divergence + 1e-9)
        # A covariance alone fits two directions equally well; the mean gives a third start.
        values, vectors = np.linalg.eigh(cov)
        grow = vectors[..., -1] * np.sqrt(np.abs(values[:, -1:] - 1) + 1e-9)
        shrink = vectors[..., 0] * np.sqrt(np.abs(values[:, :1] - 1) + 1e-12)
        self.widest = unit(np.where(values[:, -1:] - 1 > 1 - values[:, :1], grow, shrink))
        starts = unit(np.stack([mean + 1e-6 * grow, grow + shrink, grow - shrink]))
        scale = 1 / (self.divergence + 1e-2)

        def objective(directions: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.explained(directions, slice(None))
            return -(value * scale).sum(), -gradient * scale[:, None]

        self.candidates = unit(descend(objective, starts, 100)[0])
        self.gains = self.explained(self.candidates, slice(None))[0]

    def explained(
        self, directions: np.ndarray, which: slice | list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the divergence that `directions` (..., k) explain, and its gradient."""
        length = np.linalg.norm(directions, axis=-1, keepdims=True)
        w = directions / length
        second, precision = apply(self.second[which], w), apply(self.precision[which], w)
        a, b = (second * w).sum(-1, keepdims=True), (precision * w).sum(-1, keepdims=True)
        return 0.5 * (a + np.log(b) - 1)[..., 0], (second + precision / b - (a + 1) * w) / length

    def shared(self, group: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return candidate directions (3, k) for a group, and the share of it that each explains.

        Shares are summed over the group's members, so that a strong one does not outvote the rest.
        """
        best = np.maximum(self.gains[:, group].max(0), 1e-9)
        if len(group) == 1:
            return self.candidates[:, group[0]], self.gains[:, group[0]] / best

        def objective(directions: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.explained(directions[:, None], group)
            return -(value / best).sum(), -(gradient / best[:, None]).sum(1)

        strongest = group[int(best.argmax())]
        directions = unit(descend(objective, self.candidates[:, strongest], 50)[0])
        return directions, (self.explained(directions[:, None], group)[0] / best).sum(1)


def group_targets(changes: Changes, active: np.ndarray, limit: int, exact: bool) -> np.ndarray:
    """Merge the interventions that share a target, cheapest first.

    Args:
        active: (interventions,), false for those that do nothing.
        limit: The most groups to return.
        exact: Return `limit` groups, rather than merge further.

    Returns:
        (interventions,): each one's group, numbered by first appearance, or -1.
    """
    groups: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {
        (e,): changes.shared([e]) for e in np.flatnonzero(active).tolist()
    }
    alone = _stands_alone(changes, active)
    costs: dict[tuple[tuple[int, ...], tuple[int, ...]], float] = {}

    def cost(pair: tuple[tuple[int, ...], tuple[int, ...]]) -> float:
        if pair not in costs:
            (first, first_share), (second, second_share) = groups[pair[0]], groups[pair[1]]
            overlap = np.abs(first @ second.T).max()
            if overlap < _WORTH_TRYING or alone[[*pair[0], *pair[1]]].all():
                costs[pair] = 2 - overlap
            else:
                together = changes.shared([*pair[0], *pair[1]])[1].max()
                lost = first_share.max() + second_share.max() - together
                chance = sum(changes.chance[list(group)].min() for group in pair)
                costs[pair] = lost / min(map(len, pair)) - min(chance / 2, _SHARING_COST)
        return costs[pair]

    while len(groups) > (limit if exact else 1):
        pair = min(((a, b) for a in groups for b in groups if a < b), key=cost)
        if len(groups) <= limit and cost(pair) > _SHARING_COST:
            break
        merged = tuple(sorted(pair[0] + pair[1]))
        del groups[pair[0]], groups[pair[1]]
        groups[merged] = changes.shared(list(merged))
    targets = np.full(len(active), -1)
    for index, group in enumerate(sorted(groups)):
        targets[list(group)] = index
    return targets


def _stands_alone(changes: Changes, active: np.ndarray) -> np.ndarray:
    """Mark the interventions that lose nothing when each is given a node of its own.

    Without a mean shift, a child's second direction can pass for its parent's. Where both
    readings fit, separate targets are the one to believe.
    """
    alone = np.zeros(len(active), bool)
    if 1 < active.sum() <= changes.moments.mean.shape[1]:
        noise = find_noise(changes, np.where(active, active.cumsum() - 1, -1))
        which = np.flatnonzero(active).tolist()
        explained = changes.explained(np.linalg.inv(noise).T[: len(which)], which)[0]
        alone[which] = explained > _STANDS_ALONE * changes.gains[:, which].max(0)
    return alone


def find_noise(changes: Changes, targets: np.ndarray) -> np.ndarray:
    """Return (k, k), the noise terms of `align_noise`, searched from several starts."""
    if targets.tobytes() not in changes.solved:
        groups = [np.flatnonzero(targets == j).tolist() for j in range(targets.max() + 1)]
        found = [changes.shared(group) for group in groups]
        candidates, shares = (np.array(part) for part in zip(*found, strict=True))
        nodes, choice = np.arange(len(groups)), shares.argmax(1)
        # Noise directions are orthogonal, which tells each node's candidates apart.
        for j in np.tile(nodes, 5):
            others = np.delete(candidates[nodes, choice], j, 0)
            choice[j] = (((candidates[j] @ others.T) ** 2).sum(1) - shares[j]).argmin()
        guesses = [candidates[nodes, choice], changes.widest[[group[0] for group in groups]]]
        changes.solved[targets.tobytes()] = align_noise(changes.moments, targets, guesses)
    return changes.solved[targets.tobytes()]
