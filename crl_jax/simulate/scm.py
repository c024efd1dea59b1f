"""The linear Gaussian structural causal model and its single-node interventions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class SCM(NamedTuple):
    """`z = z @ adjacency + mean + sqrt(variance) * noise`, with standard normal noise.

    Attributes:
        adjacency: (d, d), where [i, j] is the weight of the edge i -> j.
        mean: (d,), of each node's noise.
        variance: (d,), of each node's noise.
    """

    adjacency: Array
    mean: Array
    variance: Array


def intervene(
    scm: SCM,
    target: Array | int,
    mean: Array | float,
    variance: Array | float,
    parent_scale: Array | float = 0.0,
) -> SCM:
    """Replace the mechanism of `target`. A negative target changes nothing.

    `parent_scale` multiplies the weights of its parents: 0 makes the intervention perfect.
    """
    hit = jnp.arange(scm.mean.shape[0]) == target
    return SCM(
        scm.adjacency * jnp.where(hit, parent_scale, 1.0),
        jnp.where(hit, mean, scm.mean),
        jnp.where(hit, variance, scm.variance),
    )


def total_effects(scm: SCM) -> Array:
    """Return (d, d), where [i, j] is the change in node j per unit of node i's noise."""
    d = scm.mean.shape[0]
    # The series I + A + A² + … ends at A^(d-1), so squaring sums it without a solver.
    with jax.default_matmul_precision("highest"):
        total, power = jnp.eye(d), jnp.asarray(scm.adjacency)
        for _ in range((d - 1).bit_length()):
            total, power = total + total @ power, power @ power
    return total


def moments(scm: SCM) -> tuple[Array, Array]:
    """Return the mean (d,) and covariance (d, d) of the latents."""
    effects = total_effects(scm)
    with jax.default_matmul_precision("highest"):
        return scm.mean @ effects, (effects.T * scm.variance) @ effects


def propagate(scm: SCM, noise: Array) -> Array:
    """Turn standardised noise (n, d) into latents (n, d)."""
    with jax.default_matmul_precision("highest"):
        return (scm.mean + jnp.sqrt(scm.variance) * noise) @ total_effects(scm)


def sample_latents(key: Array, scm: SCM, n: int) -> Array:
    """Draw latents (n, d)."""
    return propagate(scm, jax.random.normal(key, (n, scm.mean.shape[0])))
