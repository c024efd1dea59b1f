"""Structural causal models with additive noise, and their interventions."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.simulate.curves import Additive, Joint
from crl_jax.simulate.laws import LAWS
from crl_jax.support.arguments import check_choice

# The times round a loop after which a gain of 0.8 leaves less than the rounding error.
_LAPS = 80


class SCM(NamedTuple):
    """`z = z @ adjacency + mean + sqrt(variance) * noise`, with noise of variance 1.

    Attributes:
        adjacency: (d, d), where [i, j] is the weight of the edge i -> j.
        mean: (d,), of each node's noise.
        variance: (d,), of each node's noise.
    """

    adjacency: Array
    mean: Array
    variance: Array


class CurvedSCM(NamedTuple):
    """`z = curves(adjacency, z) + mean + sqrt(variance) * noise`. The rest is as in `SCM`."""

    adjacency: Array
    mean: Array
    variance: Array
    curves: Additive | Joint


Equations = TypeVar("Equations", bound=SCM | CurvedSCM)


def intervene(
    scm: Equations,
    target: Array | int,
    mean: Array | float,
    variance: Array | float,
    parent_scale: Array | float = 0.0,
) -> Equations:
    """Replace the mechanism of `target`. A negative target changes nothing.

    `parent_scale` multiplies the weights of its parents: 0 makes the intervention perfect. With a
    `variance` of 0 as well, it holds the node at `mean`.
    """
    hit = jnp.arange(scm.mean.shape[0]) == target
    return scm._replace(  # type: ignore[return-value]
        adjacency=scm.adjacency * jnp.where(hit, parent_scale, 1.0),
        mean=jnp.where(hit, mean, scm.mean),
        variance=jnp.where(hit, variance, scm.variance),
    )


def total_effects(scm: SCM) -> Array:
    """Return (d, d), where [i, j] is the change in node j per unit of node i's noise."""
    d = scm.mean.shape[0]
    # Squaring sums I + A + A² + … without a solver. Without a loop it ends at A^(d-1).
    with jax.default_matmul_precision("highest"):
        total, power = jnp.eye(d), jnp.asarray(scm.adjacency)
        for _ in range((_LAPS * d).bit_length()):
            total, power = total + total @ power, power @ power
    return total


def moments(scm: SCM) -> tuple[Array, Array]:
    """Return the mean (d,) and covariance (d, d) of the latents."""
    if isinstance(scm, CurvedSCM):
        raise ValueError("Curved mechanisms have no moments in closed form. Use sample_latents.")
    effects = total_effects(scm)
    with jax.default_matmul_precision("highest"):
        return scm.mean @ effects, (effects.T * scm.variance) @ effects


def propagate(
    scm: SCM | CurvedSCM, noise: Array, heteroscedasticity: float = 0.0, loops: bool = False
) -> Array:
    """Turn standardised noise (n, d) into latents (n, d). The last two are as in `Design`."""
    own = scm.mean + jnp.sqrt(scm.variance) * noise
    if not (isinstance(scm, CurvedSCM) or heteroscedasticity):
        return jnp.matmul(own, total_effects(scm), precision="highest")

    def settle(_: Array, z: Array) -> Array:
        if isinstance(scm, CurvedSCM):
            given = scm.curves(scm.adjacency, z)
        else:
            given = jnp.matmul(z, scm.adjacency, precision="highest")
        if heteroscedasticity:
            given += heteroscedasticity * jnp.tanh(given) * (own - scm.mean)
        return own + given

    # Each pass settles one more generation, so no order is needed.
    d = noise.shape[-1]
    return jax.lax.fori_loop(0, _LAPS * d if loops else d - 1, settle, own)


def sample_latents(key: Array, scm: SCM | CurvedSCM, n: int, noise_law: str = "gaussian") -> Array:
    """Draw latents (n, d). `noise_law` is as in `Design`. Curves need a graph without loops."""
    check_choice("noise_law", noise_law, tuple(LAWS))
    return propagate(scm, LAWS[noise_law](key, (n, scm.mean.shape[0])))
