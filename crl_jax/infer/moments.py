"""Each environment's mean and covariance: all that a linear read-out needs of the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_JITTER = 1e-6


class Moments(NamedTuple):
    """Of a representation, in arrays of NumPy or of JAX. Environment 0 is the control.

    Attributes:
        size: (environments,), the rows of each.
        mean: (environments, k).
        cov: (environments, k, k).
    """

    size: Any
    mean: Any
    cov: Any

    @classmethod
    def of(cls, groups: Sequence[np.ndarray] | np.ndarray) -> "Moments":
        """Summarise one array (rows, k) per environment, on the host and in float64."""
        means = [group.mean(0, dtype=float) for group in groups]
        centred = (group - mean for group, mean in zip(groups, means, strict=True))
        covs = [rows.T @ rows / len(rows) for rows in centred]
        return cls(
            np.array([len(group) for group in groups], float), np.array(means), np.array(covs)
        )

    @classmethod
    def weighted(cls, h: Any, weights: Any) -> "Moments":
        """Summarise `h` (environments, rows, k), whose rows count by `weights`."""
        size = weights.sum(1)
        shares = (weights / size[:, None].clip(1e-9))[..., None]
        centred = h - (mean := shares.mT @ h)
        return cls(size, mean[:, 0], (shares * centred).mT @ centred)

    @classmethod
    def stacked(cls, h: Any) -> "Moments":
        """Summarise `h` (environments, rows, k), whose rows all count alike."""
        return cls.weighted(h, h.__array_namespace__().ones(h.shape[:2], h.dtype))

    @property
    def _xp(self) -> Any:
        return self.cov.__array_namespace__()

    def transform(self, matrix: Any, origin: Any = 0.0) -> "Moments":
        """Return the moments of `(h - origin) @ matrix.T`."""
        return Moments(self.size, (self.mean - origin) @ matrix.T, matrix @ self.cov @ matrix.T)

    def regularised(self) -> "Moments":
        """Shrink whitened covariances toward the control's, noticeably only where rows are few.

        They stay invertible even where a latent is held constant.
        """
        k = self.mean.shape[1]
        share = (_JITTER + k**2 / (k**2 + self.size**2 / 2))[:, None, None]
        return self._replace(cov=(1 - share) * self.cov + share * np.eye(k))

    def pool(self, weights: Any) -> "Moments":
        """Merge environments: row g of `weights` (groups, environments) says which make group g."""
        rows = weights * self.size
        count = rows.sum(1)
        share = rows / count[:, None]
        mean = share @ self.mean
        second = self._xp.tensordot(share, self.cov + outer(self.mean), axes=1)
        return Moments(count, mean, second - outer(mean))

    def spared(self, hits: Any) -> "Moments":
        """Pool for each node the environments that spare it. `hits` is (interventions, up to k)."""
        return self.pool(~self._xp.pad(hits, ((1, 0), (0, self.mean.shape[1] - hits.shape[1]))).T)

    def whitener(self) -> Any:
        """Return (k, k) that gives the control the identity as its covariance."""
        values, vectors = self._xp.linalg.eigh(self.cov[0])
        return (vectors / values.clip(1e-12 * values[-1] + 1e-30) ** 0.5) @ vectors.T

    def whitened(self) -> "Moments":
        """Return these moments with the control standard normal, regularised."""
        return self.transform(self.whitener(), self.mean[0]).regularised()

    def divergence(self) -> Any:
        """Return (environments,): each Gaussian's KL divergence from the standard normal."""
        spread = (self.cov.diagonal(0, 1, 2) - 1).sum(1) - self._xp.linalg.slogdet(self.cov)[1]
        return 0.5 * (spread + (self.mean**2).sum(1))


def regress(cov: Any, edges: Any) -> Any:
    """Return (k, k): column j regresses node j on its `edges` (k, k), under `cov[j]` (k, k)."""
    xp, parents = cov.__array_namespace__(), edges.T
    among = xp.where(outer(parents), cov, xp.eye(len(edges)))
    return xp.linalg.solve(among, (cov.diagonal(0, 0, 2).T * parents)[..., None])[..., 0].T


def outer(vectors: Any) -> Any:
    """Map (..., k) to (..., k, k)."""
    return vectors[..., :, None] * vectors[..., None, :]


def apply(matrices: Any, vectors: Any) -> Any:
    """Multiply each of `matrices` (..., k, k) by its one of `vectors` (..., k)."""
    return (matrices @ vectors[..., None])[..., 0]


def project(h: np.ndarray, vectors: np.ndarray, paired: np.ndarray | int | None) -> np.ndarray:
    """Multiply each of `h` (rows, k) by all `vectors` (m, k), or if `paired`, by its own alone."""
    return h @ vectors.T if paired is None else (h * vectors).sum(1)


def unit(vectors: Any) -> Any:
    """Scale the last axis to length 1."""
    return vectors / ((vectors**2).sum(-1, keepdims=True) ** 0.5).clip(1e-30)
