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


def _saturating(layer: Layer, z: Array) -> Array:
    return 2 * jnp.tanh(_dense(z, layer) / 2)


def _switches(layer: Layer, z: Array) -> Array:
    return jax.nn.sigmoid(_dense(z, layer))


def _exponential(layer: Layer, z: Array) -> Array:
    return jnp.exp(_dense(z, layer))


def _multiplicative(layer: Layer, z: Array) -> Array:
    factors = _dense(z, layer)
    return factors * jnp.roll(factors, 1, -1)


# Each has one layer: its function, the spread of its drive, and the range of its offsets.
_ONE_LAYER = {
    "linear": (_linear, 1.0, (0.0, 0.0)),
    "waves": (_waves, 0.7, (0.0, 2 * jnp.pi)),
    "bumps": (_bumps, 1.0, (-3.0, 3.0)),
    "saturating": (_saturating, 1.0, (0.0, 0.0)),
    "multiplicative": (_multiplicative, 0.5, (1.0, 2.0)),
    "exponential": (_exponential, 0.3, (0.0, 0.0)),
    "peaked": (_bumps, 1.5, (-1.5, 1.5)),
    "switches": (_switches, 10.0, (-6.0, 6.0)),
}
KINDS = ("mlp", *_ONE_LAYER)
FOLDS: dict[str, Callable[[Array], Array]] = {
    "none": lambda z: z,
    "abs": jnp.abs,
    "square": lambda z: z**2 / 3,
}


def random_mixing(key: Array, kind: str, d: int, p: int, density: float = 1.0) -> Partial:
    """Draw a mixing function from (..., d) to (..., p).

    Args:
        kind: "mlp" is the paper's. In the others each feature is a function of one drive: "linear",
            "waves" (a cosine), "bumps" and the narrower "peaked" (a bell), "saturating" (a tanh),
            "switches" (a steep sigmoid) or "exponential". "multiplicative" is a product of two.
        density: The share of the drives' loadings that are not 0.

    Returns:
        A callable that is also a pytree, so it passes through `jit` and `vmap`.
    """
    if kind not in KINDS or (kind == "mlp" and density != 1):
        raise ValueError(
            f"Unknown mixing {kind!r} with density={density}. Choose from {', '.join(KINDS)}; "
            "mlp is always dense."
        )
    if kind == "mlp":
        sizes = list(pairwise([d, 512, 512, 512, 512, p]))
        layers = []
        for layer_key, (fan_in, fan_out) in zip(jax.random.split(key, 5), sizes, strict=True):
            draw = jax.random.uniform(layer_key, (fan_in + 1, fan_out), minval=-1.0) / fan_in**0.5
            layers.append((draw[:-1], draw[-1]))
        return Partial(_mlp, layers)
    (function, spread, (low, high)), (weight_key, offset_key) = (
        _ONE_LAYER[kind],
        jax.random.split(key),
    )
    weights = jax.random.normal(weight_key, (d, p))
    if density < 1:
        weights *= jax.random.bernoulli(jax.random.fold_in(key, 2), density, (d, p)) / density**0.5
    if kind == "bumps":
        # A feature without loadings stays without.
        weights = jnp.nan_to_num(weights / jnp.linalg.norm(weights, axis=0))
    else:
        weights = weights * spread / d**0.5
    return Partial(function, (weights, jax.random.uniform(offset_key, (p,), float, low, high)))


def _after(fold: str, mixing: Partial, matrix: Array, z: Array) -> Array:
    z = jnp.asarray(z)
    return mixing(jnp.matmul(z.at[..., 0].set(FOLDS[fold](z[..., 0])), matrix, precision="highest"))


_AFTER = {fold: partial(_after, fold) for fold in FOLDS}


def distorted(
    key: Array, mixing: Partial, d: int, fold: str, gain: float, condition: float
) -> Partial:
    """Put a fold, and a linear map of the `d` latents, before `mixing`. See `Design`."""
    matrix = jnp.eye(d)
    if condition > 1:
        axes, lengths = jax.random.orthogonal(key, d), jnp.geomspace(1, 1 / condition, d)
        matrix = (
            jnp.matmul(axes * lengths, axes.T, precision="highest") / (lengths**2).mean() ** 0.5
        )
    # A Partial's function is static, so each fold has one for good.
    return Partial(_AFTER[fold], mixing, gain * matrix)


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
