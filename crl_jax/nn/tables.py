"""Networks for rows of numbers."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from crl_jax.nn.constants import Constants
from crl_jax.nn.initializers import fan_in, uniform


class MLP(nn.Module):
    """SiLU layers, from (rows, ...) to (rows, widths[-1])."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(x.shape[0], -1)
        for width in self.widths:
            x = nn.silu(nn.Dense(width, kernel_init=fan_in)(x))
        return x


class LeakyLayer(nn.Module):
    """The paper's hidden layer, from (rows, ...) to (rows, width)."""

    width: int
    constants: Constants = Constants()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(x.shape[0], -1)
        start = uniform(x.shape[1] ** -0.5)
        layer = nn.Dense(self.width, kernel_init=start, bias_init=start)
        return nn.leaky_relu(layer(self.constants.input_gain * x), self.constants.leak)


class Encoder(nn.Module):
    """Any `body`, then a linear map of its output: from (rows, ...) to (rows, latents).

    With `skip`, a linear map of the input is added and the body starts silent, so that training
    begins from a linear model.
    """

    body: nn.Module
    latents: int
    skip: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        features = self.body(x).reshape(x.shape[0], -1)
        start = nn.initializers.zeros if self.skip else fan_in
        h = nn.Dense(self.latents, kernel_init=start, name="out")(features)
        if self.skip:
            h += x @ self.param("skip", fan_in, (x.shape[-1], self.latents))
        return h


class Decoder(nn.Module):
    """Two SiLU layers beside a linear map, from (rows, latents) to (rows, *shape)."""

    shape: tuple[int, ...]
    hidden: int

    @nn.compact
    def __call__(self, h: Array) -> Array:
        size, zeros = math.prod(self.shape), nn.initializers.zeros
        features = MLP((self.hidden, self.hidden), name="body")(h)
        x = nn.Dense(size, kernel_init=zeros, name="out")(features)
        x += h @ self.param("skip", zeros, (h.shape[-1], size))
        return jnp.reshape(x, (-1, *self.shape))
