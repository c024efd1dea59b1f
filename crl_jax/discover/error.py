"""The part of a representation that is error: measurement noise, or curvature the encoder missed.

It dominates the directions that barely move the features, and a latent does better to lean on
those less. This is the posterior mean of probabilistic PCA, on the decoder's tangents.
"""

from collections.abc import Iterable

import numpy as np

# So many rows' tangents are enough for their mean.
TANGENT_ROWS = 500


def signal_share(tangents: Iterable[np.ndarray], residual: np.ndarray) -> np.ndarray:
    """Return (k, k): the map from a whitened representation to its expected error-free part.

    Args:
        tangents: (features, k) at some rows: the decoder's Jacobians in the whitened
            representation.
        residual: (rows, features), what the decoder misses of held-out rows.
    """
    # In units of each feature's own error, so that a column of pure noise counts for nothing.
    variance = (residual**2).mean(0)
    scale = np.sqrt(variance + np.median(variance) + 1e-12)
    # The encoder has absorbed the error along the tangents. That beside them stands in for it.
    spectrum = np.linalg.eigvalsh((residual / scale).T @ (residual / scale) / len(residual))
    scaled = (tangent / scale[:, None] for tangent in tangents)
    values, vectors = np.linalg.eigh(np.mean([t.T @ t for t in scaled], 0, dtype=float))
    values = np.maximum(values, 1e-12)
    return (vectors * (values / (values + spectrum[-len(values) :].mean()))) @ vectors.T
