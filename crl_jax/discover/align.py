"""The linear map from a representation to the latents, by maximum likelihood on its moments."""

from typing import NamedTuple

import numpy as np

from crl_jax.discover.optimize import descend
from crl_jax.infer.moments import Moments, apply, unit


class Regimes(NamedTuple):
    """The moments under which each node keeps its mechanism, and under which it loses it.

    Attributes:
        kept: One group per node, then one per context latent: all rows but the node's own.
        cut: One group per node: the rows of its interventions, centred within each.
    """

    kept: Moments
    cut: Moments

    @classmethod
    def of(cls, moments: Moments, targets: np.ndarray) -> "Regimes":
        own = np.append(-1, targets) == np.arange(targets.max() + 1)[:, None]
        return cls(cls.kept_of(moments, targets), moments._replace(mean=0 * moments.mean).pool(own))

    @staticmethod
    def kept_of(moments: Moments, targets: np.ndarray) -> Moments:
        return moments.pool(np.append(-1, targets) != np.arange(moments.mean.shape[1])[:, None])


def align_noise(moments: Moments, targets: np.ndarray, guesses: list[np.ndarray]) -> np.ndarray:
    """Find the noise terms: independent, and each disturbed only by its own interventions.

    Nothing here asks for acyclicity or perfect interventions.

    Args:
        moments: Whitened by the control.
        targets: (interventions,), the node of each, or -1.
        guesses: Starting points (d, k). The best end point is kept.

    Returns:
        (k, k): row j gives the noise of node j. Rows past d give the context latents.
    """
    kept = Regimes.kept_of(moments, targets)
    total = moments.size.sum()
    scatter = kept.cov * (kept.size / total)[:, None, None]
    active = np.flatnonzero(targets >= 0)
    nodes, share = targets[active], moments.size[1 + active] / total
    precision = np.linalg.inv(moments.cov[1 + active])

    def objective(noise: np.ndarray) -> tuple[float, np.ndarray]:
        loadings = np.linalg.inv(noise).T
        spread, latent = apply(scatter, noise), apply(precision, loadings[nodes])
        sharpness = (latent * loadings[nodes]).sum(1)
        pull = np.zeros_like(noise)
        np.add.at(pull, nodes, latent * (share / sharpness)[:, None])
        value = 0.5 * ((spread * noise).sum() - share @ np.log(sharpness))
        gradient = spread - loadings + loadings @ pull.T @ loadings
        return value - np.linalg.slogdet(noise)[1], gradient

    ends = [descend(objective, _orthogonal_completion(guess)) for guess in guesses]
    return min(ends, key=lambda end: end[1])[0]


def _orthogonal_completion(rows: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(rows)
    return np.vstack([left @ right[: len(rows)], right[len(rows) :]])


def free_latents(noise: np.ndarray, regimes: Regimes) -> np.ndarray:
    """Return (k, k): each node as what its interventions make independent of all other noise."""
    d = len(regimes.cut.size)
    loadings = np.linalg.inv(noise).T[:d]
    latents = np.linalg.solve(regimes.cut.cov, loadings[..., None])[..., 0]
    return unit(np.vstack([latents, noise[d:]]))


def regress(cov: np.ndarray, parents: list[np.ndarray]) -> np.ndarray:
    """Return (k, k): column j regresses node j on `parents[j]`, under the covariance `cov[j]`."""
    weights = np.zeros(cov.shape[1:])
    for j, own in enumerate(parents):
        weights[own, j] = np.linalg.solve(cov[j][np.ix_(own, own)], cov[j][own, j])
    return weights


def refit(latents: np.ndarray, regimes: Regimes, support: np.ndarray) -> np.ndarray:
    """Maximise the likelihood of perfect interventions on a given DAG.

    Args:
        latents: (k, k), the starting point.
        support: (k, k), true where [i, j] may be an edge i -> j.

    Returns:
        (k, k): row j gives latent j.
    """
    kept, cut = regimes
    k, d, total = len(latents), len(cut.size), kept.size[0] + cut.size[0]
    parents = [np.flatnonzero(column) for column in support.T]
    # Stepping in the coordinates of the noise terms keeps the problem well conditioned.
    mix = np.linalg.inv(np.eye(k) - regress(kept.transform(latents).cov, parents).T)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        rows = mix @ point
        residual = np.eye(k)
        for j, own in enumerate(parents):
            cross = rows[own] @ kept.cov[j]
            residual[j, own] = -np.linalg.solve(cross @ rows[own].T, cross @ rows[j])
        kept_value, kept_gradient = _log_spread(residual @ rows, kept, total)
        cut_value, cut_gradient = _log_spread(rows[:d], cut, total)
        gradient = residual.T @ kept_gradient - np.linalg.inv(rows).T
        gradient[:d] += cut_gradient
        return kept_value + cut_value - np.linalg.slogdet(rows)[1], mix.T @ gradient

    return unit(mix @ descend(objective, np.linalg.solve(mix, latents), 200)[0])


def _log_spread(rows: np.ndarray, groups: Moments, total: float) -> tuple[float, np.ndarray]:
    spread, share = apply(groups.cov, rows), groups.size / total
    variance = (spread * rows).sum(1)
    return 0.5 * share @ np.log(variance), spread * (share / variance)[:, None]
