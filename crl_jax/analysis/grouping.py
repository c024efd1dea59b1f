"""Which of very many, or noisy, interventions act alike. The cost is linear in their number."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from crl_jax.analysis.changes import Changes, group_targets
from crl_jax.infer.moments import Moments, unit

# Half of a shift's squared length lies along a direction with this cosine.
ALIKE = 0.5**0.5


class Shifts(NamedTuple):
    """Where each intervention moves a representation whose control is white.

    Attributes:
        vectors: (interventions, k).
        errors: (interventions,), the variance of each coordinate.
    """

    vectors: np.ndarray
    errors: np.ndarray

    @property
    def energy(self) -> np.ndarray:
        """(interventions,): each squared length, less what error adds to it."""
        return (self.vectors**2).sum(1) - self.vectors.shape[1] * self.errors

    def turned(self, shared: np.ndarray) -> np.ndarray:
        """Turn each of the directions `shared` (interventions, k) where its shift departs."""
        along = shared * (self.vectors * shared).sum(1, keepdims=True)
        beside = self.vectors - along
        error = 3 * shared.shape[1] * self.errors + 0.05 * (along**2).sum(1)
        kept = (1 - error / ((beside**2).sum(1) + 1e-30)).clip(0)[:, None]
        own = np.where(kept > 0, unit(along + beside * kept), shared)
        return own * np.where((own * shared).sum(1) < 0, -1, 1)[:, None]


class Grouping(NamedTuple):
    """Interventions by the direction in which they act, of either sign.

    Attributes:
        targets: (interventions,), each one's group, numbered by first appearance, or -1.
        directions: (d, k), of length 1.
        fit: (interventions,), the cosine with the group's direction, corrected for error.
    """

    targets: np.ndarray
    directions: np.ndarray
    fit: np.ndarray

    def regrouped(self, targets: np.ndarray, shifts: Shifts, firm: np.ndarray) -> "Grouping":
        """Take other `targets`. A group that changes gets the direction of its `firm` members."""
        directions = np.resize(self.directions, (len(targets), self.directions.shape[1]))
        fit, moved = self.fit.copy(), targets != self.targets
        for j in np.setdiff1d(np.append(targets[moved], self.targets[moved]), -1):
            if (firm & (own := targets == j)).any():
                directions[j], turned = _centre(shifts, np.flatnonzero(firm & own))
                fit[own] = _cosines(shifts, directions[[j]], np.array([turned]))[own, 0]
        return _numbered(targets, directions, fit)


def _numbered(targets: np.ndarray, directions: np.ndarray, fit: np.ndarray) -> Grouping:
    order = list(dict.fromkeys(targets[targets >= 0].tolist()))
    number = np.full(len(directions) + 1, -1)
    number[order] = np.arange(len(order))
    return Grouping(number[targets], directions[order], fit)


def _centre(shifts: Shifts, members: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a group's direction, and the squared angle by which error turns it."""
    vectors, errors = shifts.vectors[members], shifts.errors[members]
    energy = np.maximum(shifts.energy[members], errors)
    turned = vectors.shape[1] * errors / energy
    # Interventions on one latent never agree fully, so no single one may outweigh all others.
    weights = 1 / (turned + 0.02)
    scaled = vectors / np.sqrt(energy)[:, None]
    direction = np.linalg.svd(scaled * np.sqrt(weights)[:, None], full_matrices=False)[2][0]
    return direction, float(weights**2 @ turned / weights.sum() ** 2)


def _cosines(shifts: Shifts, directions: np.ndarray, turned: np.ndarray) -> np.ndarray:
    """Return (interventions, groups), as they would be without error, but for at most 1."""
    along = (shifts.vectors @ directions.T) ** 2 * (1 + np.minimum(turned, 1))
    return np.sqrt(along / np.maximum(shifts.energy[:, None], along + 1e-300))


def _group_shifts(
    shifts: Shifts, founders: np.ndarray, joiners: np.ndarray, limit: int, exact: bool = False
) -> Grouping:
    k, strength = shifts.vectors.shape[1], shifts.energy / shifts.errors
    firm = np.flatnonzero(founders)[np.argsort(-strength[founders], kind="stable")]
    groups: list[np.ndarray] = []
    directions, turned = np.zeros((0, k)), np.zeros(0)

    def moves(which: np.ndarray) -> np.ndarray:
        """Return (which, groups): true beyond the error that the nearest of them may catch."""
        bound = chdtri(1, 0.002 / len(groups)) * shifts.errors[which, None]
        return (shifts.vectors[which] @ directions.T) ** 2 > bound

    def apart() -> np.ndarray:
        """Mark the founders that clearly lie beside every group's direction."""
        if not groups:
            return np.ones(len(firm), bool)
        vectors, errors = shifts.vectors[firm], shifts.errors[firm, None]
        along = (vectors @ directions.T) ** 2
        # What it may have along a direction by chance is no reason to wait for a place there.
        taken = along * (1 + np.minimum(turned, 1)) * moves(firm)
        beside = (vectors**2).sum(1, keepdims=True) - taken
        clear = beside > chdtri(max(k - 1, 1), 0.01 / len(firm)) * errors
        return (clear & (_cosines(shifts, directions, turned)[firm] < ALIKE)).all(1)

    def settle() -> None:
        nonlocal groups, directions, turned
        for _ in range(3):
            directions, turned = map(
                np.array, zip(*(_centre(shifts, g) for g in groups), strict=True)
            )
            nearest = np.abs(shifts.vectors[firm] @ directions.T).argmax(1)
            near = ~apart()
            groups = [
                members if len(members := firm[near & (nearest == j)]) else group
                for j, group in enumerate(groups)
            ]

    while len(groups) < min(limit, len(firm)):
        if (far := apart()).any():
            leader = firm[far.argmax()]
        elif exact:
            leader = firm[np.abs(unit(shifts.vectors[firm]) @ directions.T).max(1).argmin()]
        else:
            break
        groups.append(np.array([leader]))
        settle()
    while len(groups) > 1 and not exact:
        # Directions move as their groups grow, and two may end up alike.
        alike = np.abs(directions @ directions.T) * np.sqrt(np.outer(*[1 + turned.clip(max=1)] * 2))
        i, j = np.unravel_index(np.triu(alike, 1).argmax(), alike.shape)
        if i == j or alike[i, j] < ALIKE:
            break
        groups[i] = np.union1d(groups[i], groups.pop(j))
        settle()

    along = np.abs(shifts.vectors @ directions.T)
    nearest, everyone = along.argmax(1), np.arange(len(along))
    fit = _cosines(shifts, directions, turned)[everyone, nearest]
    moved = moves(everyone)[everyone, nearest]
    placed = (founders & (moved | ~moved[founders].any())) | (joiners & moved & (fit > ALIKE))
    return _numbered(np.where(placed, nearest, -1), directions, fit)


def _shifts_of(white: Moments, errors: np.ndarray, varies: np.ndarray) -> tuple[Shifts, np.ndarray]:
    """Take each mean, or where that hardly moves, the direction whose variance changes most.

    Also return (interventions,): true for the latter, which must be among `varies`.
    """
    mean, k = white.mean[1:], white.mean.shape[1]
    values, vectors = np.linalg.eigh(white.cov[1:])
    excess = np.abs(np.log(np.maximum(values, 1e-12))) - 2 * np.sqrt(k * errors)[:, None]
    changed = np.take_along_axis(vectors, excess.argmax(1)[:, None, None], 2)[..., 0]
    spread, moved = changed * excess.max(1, keepdims=True).clip(0), (mean**2).sum(1)
    still = (moved < 2 * chdtri(k, 0.001) * errors) & ((spread**2).sum(1) > 4 * moved)
    still &= varies
    return Shifts(np.where(still[:, None], spread, mean), errors), still


def _merged(white: Moments, found: Grouping, still: np.ndarray, limit: int | None) -> Grouping:
    """Read the groups again from their pooled moments, since a covariance points two ways."""
    own = np.append(-1, found.targets) == np.arange(len(found.directions))[:, None]
    side = np.sign(found.directions @ white.mean.T)
    rows, within = own * white.size, white._replace(mean=0 * white.mean).pool(own)
    pooled = within._replace(mean=(rows * side) @ white.mean / within.size[:, None])
    changes = Changes(
        Moments(*(np.concatenate([a[:1], b]) for a, b in zip(white, pooled, strict=True)))
    )
    merged = group_targets(changes, np.ones(len(own), bool), limit or len(own), limit is not None)
    directions = []
    for j in range(merged.max() + 1):
        members = np.flatnonzero(merged == j)
        candidates, shares = changes.shared(members.tolist())
        by_mean = len(members) == 1 and not still[found.targets == members[0]].any()
        directions.append(found.directions[members[0]] if by_mean else candidates[shares.argmax()])
    targets = np.where(found.targets >= 0, merged[found.targets], -1)
    cov, axes = white.cov[1:][still], np.array(directions)
    spread, sharpness = (
        np.einsum("jk,ekl,jl->ej", axes, m, axes) for m in (cov, np.linalg.inv(cov))
    )
    targets[still] = (spread + (white.mean[1:][still] @ axes.T) ** 2 + np.log(sharpness)).argmax(1)
    return _numbered(targets, axes, np.where(still, 1, found.fit))


def group_interventions(
    white: Moments,
    errors: np.ndarray,
    founders: np.ndarray,
    joiners: np.ndarray,
    n_latents: int | None = None,
    varies: np.ndarray | None = None,
    part: Callable[[Grouping, Shifts, np.ndarray], Grouping] | None = None,
) -> tuple[Grouping, np.ndarray, np.ndarray]:
    """Group the interventions that act alike.

    Args:
        white: Whitened by the control.
        errors: (interventions,), the variance of each mean shift, in units of a row's.
        founders: (interventions,), true for those that may start a group. At least one is.
        joiners: (interventions,), true for those that may join one.
        n_latents: The number of groups, if there are as many founders. None finds it.
        varies: (interventions,), true where a test found a change of covariance, if one was made.
        part: Goes over the groups once more, as `agreement.agreeing` does.

    Returns:
        The groups, each intervention's own direction (interventions, k), and (interventions,): true
        where that is the direction of a variance, and not of its mean.
    """
    varies, k = founders if varies is None else founders & varies, white.mean.shape[1]
    shifts, still = _shifts_of(white, errors, varies)
    found = _group_shifts(shifts, founders, joiners, min(n_latents or k, k), n_latents is not None)
    if still.any():
        found = _merged(white, found, still, n_latents and len(found.directions))
    found = part(found, shifts, still) if part else found
    shared = found.directions[found.targets]
    return found, np.where(still[:, None], shared, shifts.turned(shared)), still
