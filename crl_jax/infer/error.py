"""The part of a representation that is error: measurement noise, or curvature the encoder missed.

It dominates the directions that barely move the features, and a latent does better to lean on
those less. This is the posterior mean of probabilistic PCA, on the decoder's tangents.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# So many rows' tangents are enough for their mean.
TANGENT_ROWS = 500


def jacobians(decode: Callable[[Array], Array], h: Array) -> Array:
    """Return the Jacobian (rows, features, k) of `decode` at each row of `h` (rows, k)."""
    # Rows do not interact, so moving all by one vector gives each row's own Jacobian.
    return jax.jacfwd(lambda move: decode(h + move))(jnp.zeros(h.shape[1]))


def signal_share(tangents: Iterable[Any], residual: Any) -> Any:
    """Return (k, k): the map from a whitened representation to its expected error-free part.

    Args:
        tangents: Equal parts (..., features, k), of the decoder's Jacobians in the whitened
            representation.
        residual: (rows, features), what the decoder misses of held-out rows.
    """
    # In units of each feature's own error, so that a column of pure noise counts for nothing.
    variance, xp = (residual**2).mean(0), residual.__array_namespace__()
    scale = (variance + xp.median(variance) + 1e-12) ** 0.5
    # The encoder has absorbed the error along the tangents. That beside them stands in for it.
    spectrum = xp.linalg.eigvalsh((residual / scale).T @ (residual / scale) / len(residual))
    scaled = (tangent / scale[:, None] for tangent in tangents)
    grams = xp.stack([t.mT @ t for t in scaled]).astype(float)
    values, vectors = xp.linalg.eigh(grams.reshape(-1, *grams.shape[-2:]).mean(0))
    values = values.clip(1e-12)
    return (vectors * (values / (values + spectrum[-len(values) :].mean()))) @ vectors.T
