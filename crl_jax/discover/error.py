"""The part of a representation that is error: measurement noise, or curvature the encoder missed.

It dominates the directions that barely move the features, and a latent does better to lean on
those less. This is the posterior mean of probabilistic PCA, on the decoder's tangents.
"""

from collections.abc import Callable

import numpy as np

_STEP = 0.1
_MOST_ROWS = 500


def signal_share(
    decode: Callable[[np.ndarray], np.ndarray],
    h: np.ndarray,
    residual: np.ndarray,
    whitener: np.ndarray,
) -> np.ndarray:
    """Return (k, k): the map from a whitened representation to its expected error-free part.

    Args:
        decode: From (rows, k) to (rows, features).
        h: (rows, k), held-out rows.
        residual: (rows, features), what `decode` misses of them.
        whitener: (k, k).
    """
    k = len(whitener)
    # In units of each feature's own error, so that a column of pure noise counts for nothing.
    variance = (residual**2).mean(0)
    scale = np.sqrt(variance + np.median(variance) + 1e-12)
    # The encoder has absorbed the error along the tangents. That beside them stands in for it.
    spectrum = np.linalg.eigvalsh((residual / scale).T @ (residual / scale) / len(residual))
    h = h[:: -(-len(h) // _MOST_ROWS)]
    moved = h + _STEP * np.linalg.inv(whitener).T[:, None]
    tangents = (decode(moved.reshape(-1, k)).reshape(k, len(h), -1) - decode(h)) / (_STEP * scale)
    gram = (tangents.reshape(k, -1) @ tangents.reshape(k, -1).T).astype(float) / len(h)
    values, vectors = np.linalg.eigh(gram)
    values = np.maximum(values, 1e-12)
    return (vectors * (values / (values + spectrum[-k:].mean()))) @ vectors.T
