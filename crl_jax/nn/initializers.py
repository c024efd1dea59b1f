"""Initial weights."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

# Uniform rather than Flax's truncated normal, which takes several times as long to compile.
fan_in = nn.initializers.lecun_uniform()


def uniform(bound: float) -> Any:
    """Return an initialiser that draws from U(-bound, bound)."""
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )
