"""Each environment's mean and covariance: all that the read-out needs of the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_JITTER = 1e-6


class Moments(NamedTuple):
    """Float64 moments of a representation. Environment 0 is the control.

    Attributes:
        size: (environments,), the rows of each.
        mean: (environments, k).
        cov: (environments, k, k).
    """

    size: np.ndarray
    mean: np.ndarray
    cov: np.ndarray

    @classmethod
    def of(cls, groups: Sequence[np.ndarray] | np.ndarray) -> "Moments":
        """Summarise one array (rows, k) per environment."""
        means = [group.mean(0, dtype=float) for group in groups]
        centred = (group - mean for group, mean in zip(groups, means, strict=True))
        covs = [rows.T @ rows / len(rows) for rows in centred]
        return cls(
            np.array([len(group) for group in groups], float), np.array(means), np.array(covs)
        )

    def transform(self, matrix: np.ndarray, origin: np.ndarray | float = 0.0) -> "Moments":
        """Return the moments of `(h - origin) @ matrix.T`."""
        return Moments(self.size, (self.mean - origin) @ matrix.T, matrix @ self.cov @ matrix.T)

    def regularised(self) -> "Moments":
        """Shrink whitened covariances toward the control's, noticeably only where rows are few.

        They stay invertible even where a latent is held constant.
        """
        k = self.mean.shape[1]
        share = (_JITTER + k**2 / (k**2 + self.size**2 / 2))[:, None, None]
        return self._replace(cov=(1 - share) * self.cov + share * np.eye(k))

    def pool(self, weights: np.ndarray) -> "Moments":
        """Merge environments: row g of `weights` (groups, environments) says which make group g."""
        rows = weights * self.size
        count = rows.sum(1)
        share = rows / count[:, None]
        mean = share @ self.mean
        second = np.tensordot(share, self.cov + _outer(self.mean), 1)
        return Moments(count, mean, second - _outer(mean))

    def whitener(self) -> np.ndarray:
        """Return (k, k) that gives the control the identity as its covariance."""
        values, vectors = np.linalg.eigh(self.cov[0])
        return (vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-30))) @ vectors.T

    def whitened(self) -> "Moments":
        """Return these moments with the control standard normal, regularised."""
        return self.transform(self.whitener(), self.mean[0]).regularised()

    def divergence(self) -> np.ndarray:
        """Return (environments,): each Gaussian's KL divergence from the standard normal."""
        k = self.mean.shape[1]
        spread = np.trace(self.cov, axis1=1, axis2=2) - k - np.linalg.slogdet(self.cov)[1]
        return 0.5 * (spread + (self.mean**2).sum(1))


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]


def apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply each of `matrices` (..., k, k) by its one of `vectors` (..., k)."""
    return (matrices @ vectors[..., None])[..., 0]


def project(h: np.ndarray, vectors: np.ndarray, paired: np.ndarray | int | None) -> np.ndarray:
    """Multiply each of `h` (rows, k) by all `vectors` (m, k), or if `paired`, by its own alone."""
    return h @ vectors.T if paired is None else (h * vectors).sum(1)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)
