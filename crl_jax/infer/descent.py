"""The one optimiser of the linear read-out."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

_FIRST_STEP = 0.2
# In nats a row, what float32 cannot tell. It stops once so many steps in a row promise little.
_ROUNDING, _PATIENCE = 1e-6, 3


def descend(
    objective: Callable[[Any], Array], start: Any, tolerance: Array | float, steps: Array | int
) -> tuple[Any, Array]:
    """Minimise by L-BFGS for `steps`, or until one promises less than `tolerance`.

    It returns the point and its value, and backtracks within its one loop. optax's line searches
    trace the objective several times, and compiling those takes longer than any descent here.
    """
    point, unravel = ravel_pytree(start)
    lbfgs, slope = optax.scale_by_lbfgs(8), jax.value_and_grad(lambda x: objective(unravel(x)))

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, idle, length, best = state
        point, value, direction, _ = best
        trial = point - length * direction
        reached, gradient = slope(trial)
        direction, memory = lbfgs.update(gradient, best[-1], trial)
        direction *= jnp.sign(direction @ gradient) * jnp.where(count == 0, _FIRST_STEP, 1)
        better = (reached < value + _ROUNDING) & jnp.isfinite(direction).all()
        new = trial, reached, direction, memory
        best = jax.tree.map(lambda a, b: jnp.where(better, a, b), new, best)
        close = jnp.where(better, direction @ gradient < tolerance, length < 1e-3)
        idle = jnp.where(close, idle + 1, idle * ~better)
        return count + 1, idle, jnp.where(better, 1.0, 0.3 * length), best

    first = 0, 0, 1.0, (point, jnp.array(jnp.inf, point.dtype), 0 * point, lbfgs.init(point))
    last = jax.lax.while_loop(lambda s: (s[0] < steps) & (s[1] < _PATIENCE), advance, first)
    return unravel(last[3][0]), last[3][1]
