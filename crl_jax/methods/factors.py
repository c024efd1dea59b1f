"""The maps of a factor model. They are fitted in closed form, so there is no loss."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from crl_jax.methods.base import Params


@dataclass(frozen=True)
class FactorMap:
    """From features to `k` scores whose noise is standard normal, and back."""

    k: int

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, features)."""
        weights = jnp.eye(batch.shape[-1], self.k)
        return {"scores": weights, "loadings": weights.T}

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, features) to (rows, k)."""
        return x @ params["scores"]

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, k) to (rows, features)."""
        return h @ params["loadings"]
