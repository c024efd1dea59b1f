"""A linear model to start the hybrid from, where a random start has folded the representation.

Principal components fold a curved manifold onto itself too. The directions in which environments
differ are far more often one to one.
"""

from typing import NamedTuple

import numpy as np

from crl_jax.discover.moments import Moments


class LinearModel(NamedTuple):
    """`h = x @ encoder + offset` and `x ≈ h @ decoder + centre`, with a white control.

    Attributes:
        direction: (k, interventions), in which each intervention changes `h` most.
        shift: (interventions,), its mean in that direction.
    """

    encoder: np.ndarray
    offset: np.ndarray
    decoder: np.ndarray
    centre: np.ndarray
    direction: np.ndarray
    shift: np.ndarray


def linear_model(x: np.ndarray, k: int, ridge: float, spread: float) -> LinearModel:
    """Find the `k` directions in which the environments of `x` differ most.

    Args:
        x: (environments, rows, features), standardised.
        ridge: Added to the features' covariance, so that faint directions count for less.
        spread: The weight of differences in covariance beside differences in means.
    """
    environments, n, p = x.shape
    centre = x.mean((0, 1))
    flat = (x - centre).reshape(-1, p)
    cov = flat.T @ flat / len(flat)
    values, vectors = (part[..., -max(128, 4 * k) :] for part in np.linalg.eigh(cov))
    basis = vectors / np.sqrt(np.abs(values) + ridge)
    _, mean, within = Moments.of((flat @ basis).reshape(environments, n, -1))
    within = within - within.mean(0)
    between = mean.T @ mean + spread * (within @ within).sum(0)
    skip = basis @ _signed(np.linalg.eigh(between)[1][:, -k:], basis.sum(0))

    _, mean, within = Moments.of(x @ skip)
    values, vectors = np.linalg.eigh(within[0])
    whitener = vectors / np.sqrt(np.abs(values) + 1e-6 * values[-1]) @ vectors.T
    skip, origin = skip @ whitener, mean[0] @ whitener
    shift, eye = mean[1:] @ whitener - origin, np.eye(k)
    back = np.linalg.solve(skip.T @ cov @ skip + 1e-4 * eye, skip.T @ cov)
    change = whitener @ within[1:] @ whitener - eye
    moved = shift[:, :, None] * shift[:, None] + change @ change
    direction = _signed(np.linalg.eigh(moved)[1][..., -1].T, np.ones(k))
    centre = centre - (centre @ skip - origin) @ back
    return LinearModel(skip, -origin, back, centre, direction, (direction.T * shift).sum(1))


def _signed(vectors: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Fix the signs of eigenvectors, which differ between builds of LAPACK."""
    return vectors * np.where(reference @ vectors < 0, -1, 1).astype(vectors.dtype)
