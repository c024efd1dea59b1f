"""The part of a representation that is error: measurement noise, or curvature the encoder missed.

It dominates the directions that barely move the features, and a latent does better to lean on
those less. This is the posterior mean of probabilistic PCA, on the decoder's tangents.
"""

import numpy as np


def signal_share(tangents: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Return (k, k): the map from a whitened representation to its expected error-free part.

    Args:
        tangents: (some rows, features, k), the decoder's Jacobians in the whitened representation.
        residual: (rows, features), what the decoder misses of held-out rows.
    """
    k = tangents.shape[-1]
    # In units of each feature's own error, so that a column of pure noise counts for nothing.
    variance = (residual**2).mean(0)
    scale = np.sqrt(variance + np.median(variance) + 1e-12)
    # The encoder has absorbed the error along the tangents. That beside them stands in for it.
    spectrum = np.linalg.eigvalsh((residual / scale).T @ (residual / scale) / len(residual))
    scaled = (tangents / scale[:, None]).reshape(-1, k)
    gram = (scaled.T @ scaled).astype(float) / len(tangents)
    values, vectors = np.linalg.eigh(gram)
    values = np.maximum(values, 1e-12)
    return (vectors * (values / (values + spectrum[-k:].mean()))) @ vectors.T
