"""Maps from latents to features: random ones, and a user's own."""

import inspect
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

Layer = tuple[Array, Array]
Mixing = Callable[..., Array]
KINDS = ("mlp", "linear", "waves", "bumps")


def _dense(z: Array, layer: Layer) -> Array:
    return jnp.matmul(z, layer[0], precision="highest") + layer[1]


def _mlp(layers: list[Layer], z: Array) -> Array:
    for layer in layers[:-1]:
        z = jax.nn.leaky_relu(_dense(z, layer), 0.2)
    return _dense(z, layers[-1])


def _linear(layer: Layer, z: Array) -> Array:
    return _dense(z, layer)


def _waves(layer: Layer, z: Array) -> Array:
    return jnp.cos(_dense(z, layer))


def _bumps(layer: Layer, z: Array) -> Array:
    return jnp.exp(-0.5 * _dense(z, layer) ** 2)


def random_mixing(key: Array, kind: str, d: int, p: int) -> Partial:
    """Draw a mixing function from (..., d) to (..., p).

    Args:
        kind: "mlp", "linear", "waves" or "bumps".

    Returns:
        A callable that is also a pytree, so it passes through `jit` and `vmap`.
    """
    if kind == "mlp":
        sizes = list(pairwise([d, 512, 512, 512, 512, p]))
        layers = []
        for layer_key, (fan_in, fan_out) in zip(jax.random.split(key, 5), sizes, strict=True):
            draw = jax.random.uniform(layer_key, (fan_in + 1, fan_out), minval=-1.0) / fan_in**0.5
            layers.append((draw[:-1], draw[-1]))
        return Partial(_mlp, layers)
    weight_key, offset_key = jax.random.split(key)
    weights = jax.random.normal(weight_key, (d, p))
    offsets = partial(jax.random.uniform, offset_key, (p,))
    if kind == "linear":
        return Partial(_linear, (weights / d**0.5, jnp.zeros(p)))
    if kind == "waves":
        return Partial(_waves, (weights * 0.7 / d**0.5, offsets(maxval=2 * jnp.pi)))
    if kind == "bumps":
        directions = weights / jnp.linalg.norm(weights, axis=0)
        return Partial(_bumps, (directions, offsets(minval=-3.0, maxval=3.0)))
    raise ValueError(f"Unknown mixing {kind!r}. Choose mlp, linear, waves or bumps.")


def own_mixing(key: Array, function: Mixing) -> Partial:
    """Return a user's `function(z)` or `function(key, z)` as a pytree, callable with `z` alone."""
    try:
        inspect.signature(function).bind(key)
    except TypeError:
        return Partial(function, key)
    return Partial(function)


def row_shape(function: Mixing, d: int) -> tuple[int, ...]:
    """Return the shape of the row that a user's `function` makes of `d` latents."""
    out = jax.eval_shape(lambda: own_mixing(jax.random.key(0), function)(jnp.zeros((2, d))))
    return out.shape[1:]
