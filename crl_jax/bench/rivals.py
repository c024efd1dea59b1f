"""Methods of others, and the plain table that any rival is given."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.linalg import polar, qr
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA, FastICA
from sklearn.pipeline import make_pipeline

from crl_jax.bench.dataset import Dataset, Rows


def plain_features(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitted and the scored rows, as a user would prepare them for any method.

    Counts are scaled to the median total and logged. The batches' offsets are regressed out within
    environments.
    """
    size = np.median(data.rows.x.sum(1)) if data.counts else 0

    def logged(rows: Rows) -> np.ndarray:
        return np.log1p(rows.x * size / rows.x.sum(1)[:, None].clip(1)) if size else rows.x

    x, scored = logged(data.rows), logged(test := data.test)
    if data.rows.batch is None or test.batch is None:
        return x.copy(), scored.copy()
    batches = np.eye(max(data.rows.batch.max(), test.batch.max()) + 1)
    member = batches[data.rows.batch]
    means = np.array([member[data.env == e].mean(0) for e in range(data.env.max() + 1)])
    within = member - means[data.env]
    offsets = np.linalg.pinv(within.T @ within, rtol=1e-8) @ (within.T @ x)
    return x - offsets[data.rows.batch], scored - offsets[test.batch]


class Varimax(BaseEstimator):
    """Principal components, turned so that each one's loadings gather on few features."""

    def __init__(self, n_components: int) -> None:
        self.n_components = n_components

    def fit(self, X: np.ndarray) -> Self:
        self.pca_ = PCA(self.n_components, random_state=0).fit(X)
        loadings, self.rotation_ = self.pca_.components_.T, np.eye(self.n_components)
        for _ in range(500):
            turned = loadings @ self.rotation_
            self.rotation_ = polar(loadings.T @ (turned * (turned**2 - (turned**2).mean(0))))[0]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return self.pca_.transform(X) @ self.rotation_


class LinearScores(BaseEstimator):
    """LSCALE-I of Varıcı et al. (JMLR 2025), for a linear mixing and one hard intervention a node.

    An intervention changes the score, the gradient of the log density, only along its target and
    that one's parents. Scores are those of Gaussians, in the leading principal components.

    Args:
        threshold: The mean absolute change of score, in units of the standardised latents, past
            which an edge is kept.
    """

    def __init__(self, n_components: int, threshold: float = 0.1) -> None:
        self.n_components, self.threshold = n_components, threshold

    def fit(self, X: np.ndarray, env: np.ndarray) -> Self:
        """`X` is (rows, features), and `env` (rows,) is 0 in the control."""
        self.pca_ = PCA(self.n_components, whiten=True, random_state=0).fit(X)
        h = self.pca_.transform(X).astype(float)
        groups = [h[env == e] for e in np.unique(env)]
        covariances = np.array([np.atleast_2d(np.cov(rows.T)) for rows in groups])
        scores = np.array([rows.mean(0) - groups[0] for rows in groups]) @ np.linalg.pinv(
            covariances
        )
        changes = scores[1:] - scores[0]
        strength, directions = np.linalg.eigh(changes.mT @ changes)
        # It has no notion of a repeated or an idle intervention, so it takes the most distinct.
        chosen = qr(directions[..., -1].T * strength[:, -1] ** 0.5, pivoting=True)[2][: h.shape[1]]
        encoder, changes = directions[chosen, :, -1], changes[chosen]

        def sizes() -> np.ndarray:
            """Return (d, d): [i, j] is how intervention j changes the score of latent i."""
            encoder[:] /= (groups[0] @ encoder.T).std(0)[:, None]
            return np.abs(changes @ np.linalg.pinv(encoder)).mean(1).T

        # Each row is now its target mixed with ancestors. Under its own intervention the target is
        # independent of those, so regressing them out there leaves it alone.
        order = _order(sizes())
        for place, m in enumerate(order[1:], 1):
            before, cov = encoder[order[:place]], covariances[1 + chosen[m]]
            slopes = np.linalg.lstsq(before @ cov @ before.T, before @ cov @ encoder[m])[0]
            encoder[m] -= slopes @ before
        rank = np.argsort(order)
        self.edge_scores_, self.encoder_ = sizes() * (rank[:, None] < rank), encoder
        self.adjacency_ = self.edge_scores_ * (self.edge_scores_ > self.threshold)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return self.pca_.transform(X) @ self.encoder_.T


def _order(sizes: np.ndarray) -> list[int]:
    """Rank the nodes, causes first, so that the `sizes` (d, d) against the order are small."""
    left, order = list(range(len(sizes))), []
    sizes = sizes / sizes.diagonal() - np.eye(len(sizes))
    while left:
        order.append(left.pop(sizes[np.ix_(left, left)].max(0).argmin()))
    return order


RIVALS: dict[str, Callable[[int], Any]] = {
    "pca": PCA,
    "ica": lambda d: make_pipeline(PCA(d, random_state=0), FastICA(max_iter=500, random_state=0)),
    "varimax": Varimax,
    "lscale": LinearScores,
}
