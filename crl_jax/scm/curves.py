"""Curved mechanisms. Each maps edge weights (d, d) and nodes (..., d) to what parents give."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Additive(NamedTuple):
    """Each edge applies a tanh, a rounded absolute value, a sine or a softplus, times its weight.

    Attributes:
        shape: (d, d), which of the four.
    """

    shape: Array

    def __call__(self, adjacency: Array, z: Array) -> Array:
        curves = jnp.stack([jnp.tanh(z), jnp.sqrt(z**2 + 0.25), jnp.sin(z), jax.nn.softplus(z)])
        weights = jax.nn.one_hot(self.shape, len(curves)) * adjacency[..., None]
        return jnp.einsum("c...i,ijc->...j", curves, weights, precision="highest")


class Joint(NamedTuple):
    """Each node has a tanh layer of all its parents, which enter by their edges' weights.

    Attributes:
        inner: (d, d, units).
        bias, outer: (d, units).
        line: (d, d), of a linear term beside the layer, if there is one.
    """

    inner: Array
    bias: Array
    outer: Array
    line: Array | None = None

    def __call__(self, adjacency: Array, z: Array) -> Array:
        """A node without parents gets 0."""
        # With the rows last, a CPU's vector units have work to do.
        inner, rows = self.inner * adjacency[..., None], z.reshape(-1, z.shape[-1]).T
        given = jnp.einsum("iju,in->jun", inner, rows, precision="highest") + self.bias[..., None]
        bent = jnp.einsum("ju,jun->nj", self.outer, jnp.tanh(given), precision="highest")
        bent = bent.reshape(z.shape) - (jnp.tanh(self.bias) * self.outer).sum(1)
        if self.line is None:
            return bent
        return bent + jnp.matmul(z, self.line * adjacency, precision="highest")


class Polynomials(NamedTuple):
    """A line, plus products of Chebyshev polynomials of `tanh((z - centre) / scale)`.

    Attributes:
        centre, scale: (d,).
        degrees: (products, d).
        weights: (d + products, d). They hold the edges, so those given are not used.
    """

    centre: Array
    scale: Array
    degrees: Array
    weights: Array

    def __call__(self, adjacency: Array, z: Array) -> Array:
        angle = jnp.arccos(jnp.tanh((z - self.centre) / self.scale))
        terms = jnp.concatenate([z, jnp.cos(angle[..., None, :] * self.degrees).prod(-1)], -1)
        return jnp.matmul(terms, self.weights, precision="highest")


Curves = Additive | Joint | Polynomials
