"""Loops for code that is written once, and runs on NumPy's arrays or under `jit`.

A fit on the host has a list of environments, of any sizes. A traced one has them in one array.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import numpy as np


def library(x: Any) -> Any:
    """Return `jax.numpy` for an array of JAX, and else NumPy."""
    return jax.numpy if isinstance(x, jax.Array) else np


def each(function: Callable[..., Any], *groups: Any) -> Any:
    """Map `function` over the first axis of `groups`, and stack its results."""
    if isinstance(groups[0], jax.Array):
        return jax.vmap(function)(*groups)
    return jax.tree.map(lambda *parts: np.array(parts), *map(function, *groups))


def total(function: Callable[..., Any], *groups: Any) -> Any:
    """Return the sum of `each`. On the host it holds one result at a time."""
    if isinstance(groups[0], jax.Array):
        return jax.tree.map(lambda part: part.sum(0), each(function, *groups))
    return reduce(partial(jax.tree.map, np.add), map(function, *groups))


def carry(function: Callable[[Any, Any], Any], start: Any, values: np.ndarray) -> Any:
    """Return `function(state, value)` after each of `values` in turn."""
    if isinstance(jax.tree.leaves(start)[0], jax.Array):
        return jax.lax.scan(lambda state, value: (function(state, value), None), start, values)[0]
    return reduce(function, values, start)
