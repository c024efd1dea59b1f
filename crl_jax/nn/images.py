"""Encoders of images (rows, height, width, channels)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.nn.constants import Constants
from crl_jax.nn.initializers import fan_in, uniform


def _blur(length: int, width: float) -> np.ndarray:
    axis = np.arange(length)
    weights = np.exp(-0.5 * ((axis - axis[:, None]) / width) ** 2)
    return (weights / weights.sum(0)).astype(np.float32)


def appearance(x: Any, blurs: tuple[float, ...]) -> Any:
    """Describe each pixel by its colour, sharp and at two blurs: (3 * channels, rows, pixels).

    The blurs average out noise and tell sizes and shapes apart, with nothing to train. `x` may be
    a JAX or a NumPy array.
    """
    n, height, width, _ = x.shape
    planes = x.transpose(3, 0, 1, 2)
    levels = [planes]
    for share in blurs:
        sd = share * max(height, width)
        across = (planes.reshape(-1, width) @ _blur(width, sd)).reshape(planes.shape)
        down = across.swapaxes(2, 3).reshape(-1, height) @ _blur(height, sd)
        levels.append(down.reshape(-1, n, width, height).swapaxes(2, 3))
    return x.__array_namespace__().concat(levels).reshape(-1, n, height * width)


class Keypoints(nn.Module):
    """Where and how much of each of `count` looks an image holds: (rows, 3 * count).

    A look is a quadratic score of each pixel's `appearance`. A softmax of it over the image gives
    two coordinates, and its normaliser an amount.
    """

    count: int
    constants: Constants = Constants()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        (n, height, width, _), fixed = x.shape, self.constants
        looks = appearance(x, fixed.blurs).reshape(-1, n * height * width)
        looks = jnp.concatenate([fixed.linear_gain * looks, fixed.square_gain * looks**2])
        templates = self.param("templates", uniform(0.03), (self.count, len(looks)))
        scores = (templates @ looks).reshape(self.count * n, -1)
        peak = jax.lax.stop_gradient(scores).max(1, keepdims=True)
        weights = jnp.exp(jnp.maximum(scores - peak, fixed.lowest_score))
        rows, columns = (
            fixed.frame * np.indices((height, width)).reshape(2, -1) / max(height, width)
        )
        grid = np.stack([np.ones_like(rows), columns - columns.mean(), rows - rows.mean()], 1)
        sums = weights @ grid.astype(np.float32)
        amount = (jnp.log(sums[:, :1]) + peak) / fixed.amount_unit
        features = jnp.hstack([sums[:, 1:] / sums[:, :1], amount])
        return features.reshape(self.count, n, 3).swapaxes(0, 1).reshape(n, -1)


class Convolutions(nn.Module):
    """Three strided convolutions and a dense layer: (rows, 4 * width)."""

    width: int
    constants: Constants = Constants()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for channels in (self.width // 2 + 1, self.width, self.width):
            x = nn.silu(nn.Conv(channels, (4, 4), self.constants.stride, kernel_init=fan_in)(x))
        return nn.silu(nn.Dense(4 * self.width, kernel_init=fan_in)(x.reshape(len(x), -1)))
