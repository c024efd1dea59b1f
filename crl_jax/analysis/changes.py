"""The direction in which each intervention changes the data, and which of them share one.

With the control whitened, an intervention on one node leaves the data standard normal in every
direction but one: that of the node's noise.
"""

from typing import Any

import numpy as np

from crl_jax.infer.moments import Moments, apply, outer, unit
from crl_jax.support.either import carry, library

# Sharing costs about 0 of the weaker side's divergence on one target, and about 1 on two.
_SHARING_COST = 0.17
_WORTH_TRYING = 0.4
_STEPS = 60


class Changes:
    """How each intervention differs from the control, given whitened moments.

    Attributes:
        candidates, gains: (3, interventions, k) and (3, interventions): the best directions from
            three starts, and the divergence that each explains.
        chance: (interventions,), the squared angle by which sampling error turns a direction.
    """

    def __init__(self, moments: Moments) -> None:
        mean, cov, xp = moments.mean[1:], moments.cov[1:], library(moments.cov)
        self._forms = xp.stack([cov + outer(mean), xp.linalg.inv(cov)], 1)
        self.divergence = moments.divergence()[1:]
        self.chance = mean.shape[1] / (moments.size[1:] * self.divergence + 1e-9)
        # A covariance alone fits two directions equally well; the mean gives a third start.
        values, vectors = xp.linalg.eigh(cov)
        grow = vectors[..., -1] * xp.sqrt(abs(values[:, -1:] - 1) + 1e-9)
        shrink = vectors[..., 0] * xp.sqrt(abs(values[:, :1] - 1) + 1e-12)
        starts = unit(xp.stack([mean + 1e-6 * grow, grow + shrink, grow - shrink]))
        self.candidates, self.gains = self.climb(starts, slice(None))

    def climb(self, w: np.ndarray, which: Any, pool: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Turn directions (..., m, k), one for each of `which`, by a damped power iteration.

        Args:
            pool: (m, m), how much each of them pulls on each direction. None is its own alone.

        Returns:
            The directions, and the divergence (..., m) that each explains.
        """
        forms, xp = self._forms[which], library(w)

        def turn(state: tuple[Any, Any], _: Any) -> tuple[Any, Any]:
            second, sharp = xp.moveaxis(apply(forms, (w := state[0])[..., None, :]), -2, 0)
            spread, sharpness = (second * w).sum(-1), (sharp * w).sum(-1)
            pull = second + sharp / sharpness[..., None]
            gain = 0.5 * (spread + xp.log(sharpness) - 1)
            return unit(w + unit(pull if pool is None else pool @ pull)), gain

        return carry(turn, (w, w[..., 0]), np.arange(_STEPS))

    def shared(self, group: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return candidate directions (3, k) for a group, and the share of it that each explains.

        Shares are summed over the group's members, so that a strong one does not outvote the rest.
        """
        best = np.maximum(self.gains[:, group].max(0), 1e-9)
        if len(group) == 1:
            return self.candidates[:, group[0]], self.gains[:, group[0]] / best
        strongest = [group[int(best.argmax())]] * len(group)
        pool = np.tile(1 / best, (len(group), 1))
        directions, gains = self.climb(self.candidates[:, strongest], group, pool)
        return directions[:, 0], (gains / best).sum(1)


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
    costs: dict[tuple[tuple[int, ...], tuple[int, ...]], float] = {}

    def cost(pair: tuple[tuple[int, ...], tuple[int, ...]]) -> float:
        if pair not in costs:
            (first, first_share), (second, second_share) = groups[pair[0]], groups[pair[1]]
            overlap = np.abs(first @ second.T).max()
            if overlap < _WORTH_TRYING:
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
