"""The linear baseline's projection. `crl_jax.discover.linear` does the rest."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from crl_jax.methods.base import Params


@dataclass(frozen=True)
class Projection:
    """Onto `k` orthonormal directions and back. It has no loss, since nothing is trained."""

    k: int

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, features)."""
        return {"basis": jnp.eye(batch.shape[-1], self.k)}

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, features) to (rows, k)."""
        return x @ params["basis"]

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, k) to (rows, features)."""
        return h @ params["basis"].T
