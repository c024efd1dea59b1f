"""Laws of noise, each as the rising curve that takes it to the standard normal."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_BISECTIONS, _FARTHEST = 40, 1e3


class Laws(NamedTuple):
    """Each curve is straight but for a rounded corner at each knot.

    Attributes:
        knots: (..., corners), rising.
        slopes: (..., corners + 1), positive: before, between and after the knots.
        offset: (...,), the curve's value at 0.
        rounding: (...,), the width of the corners. Sharp ones would hide them from a gradient.
    """

    knots: Array
    slopes: Array
    offset: Array
    rounding: Array

    def to_normal(self, noise: Array) -> tuple[Array, Array]:
        """Return the curves' values and the logarithms of their slopes, both shaped as `noise`."""
        gap, square = noise[..., None] - self.knots, self.rounding[..., None] ** 2
        middle, change = (self.slopes[..., 0] + self.slopes[..., -1]) / 2, jnp.diff(self.slopes) / 2
        offset = self.offset - (change * jnp.sqrt(self.knots**2 + square)).sum(-1)
        corner = partial(jnp.einsum, "...c,...c->...", change, precision="highest")
        inverse = jax.lax.rsqrt(root_squared := gap**2 + square)
        normal = offset + middle * noise + corner(root_squared * inverse)
        return normal.clip(-_FARTHEST, _FARTHEST), jnp.log(middle + corner(gap * inverse))

    def from_normal(self, normal: Array) -> Array:
        """Undo `to_normal`."""

        def halve(_: Array, search: tuple[Array, Array]) -> tuple[Array, Array]:
            noise, step = search
            return noise + jnp.where(self.to_normal(noise)[0] < normal, step, -step), step / 2

        farthest = jnp.abs(normal - self.offset) / self.slopes.min(-1)
        return jax.lax.fori_loop(0, _BISECTIONS, halve, (0 * farthest, farthest))[0]
