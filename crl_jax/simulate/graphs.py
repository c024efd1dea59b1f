"""Random directed acyclic graphs."""

import jax
import jax.numpy as jnp
from jax import Array


def signed_uniform(key: Array, shape: tuple[int, ...], bounds: tuple[float, float]) -> Array:
    """Draw magnitudes uniformly between `bounds` and give each a random sign."""
    u = jax.random.uniform(key, shape, minval=-1.0, maxval=1.0)
    return jnp.where(u < 0, -1.0, 1.0) * (bounds[0] + (bounds[1] - bounds[0]) * jnp.abs(u))


def random_dag(
    key: Array, d: int, degree: float = 2.0, weight: tuple[float, float] = (0.25, 1.0)
) -> Array:
    """Draw a weighted Erdős-Rényi DAG with `degree * d` expected edges, in a random order.

    Returns:
        (d, d): [i, j] is the weight of the edge i -> j, 0 for none.
    """
    edge_key, weight_key, order_key = jax.random.split(key, 3)
    present = jax.random.uniform(edge_key, (d, d)) < 2 * degree / max(d - 1, 1)
    rank = jax.random.permutation(order_key, d)
    forward = rank[:, None] < rank[None, :]
    return jnp.where(present & forward, signed_uniform(weight_key, (d, d), weight), 0.0)
