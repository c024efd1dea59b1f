"""How a pretrained encoder gets the user's rows, while its method sees only well-scaled ones.

Undoing the scaling would not do: it rounds, and it drops columns and pixels. So each row travels
as a pair, and the encoder looks up the raw half of what it is given.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.nn.modes import setting

_PAIRS: ContextVar[tuple[Array, Array] | None] = ContextVar("pairs", default=None)


def pair(scaled: Any, raw: Any) -> Any:
    """Join (rows, *shape) and (rows, *raw_shape), of NumPy or JAX, into (rows, values)."""
    halves = [half.reshape(len(half), -1).astype(scaled.dtype) for half in (scaled, raw)]
    return scaled.__array_namespace__().concat(halves, axis=1)


def _fingerprints(x: Array) -> Array:
    """Map (rows, ...) to (rows,). Sums of integers do not round, so equal rows get equal ones."""
    single = jax.lax.stop_gradient(x).reshape(len(x), -1).astype(jnp.float32)
    bits = jax.lax.bitcast_convert_type(single, jnp.uint32)
    weights = np.random.default_rng(0).integers(1 << 32, size=bits.shape[1], dtype=np.uint32) | 1
    return ((bits ^ bits >> 16) * weights).sum(1, dtype=jnp.uint32)


def raw_rows(x: Array, inverse: Callable[[Array], Array]) -> Array:
    """Map (rows, *shape) to the user's rows. One that is none of theirs goes through `inverse`."""
    if (pairs := _PAIRS.get()) is None:
        return inverse(x)
    wanted, known = _fingerprints(x), _fingerprints(pairs[0])
    order = jnp.argsort(known)
    own = order[jnp.searchsorted(known[order], wanted).clip(max=len(known) - 1)]
    if len(wanted) == len(known):
        # Two rows may differ in nothing but what the scaling drops.
        own = jnp.where(wanted == known, jnp.arange(len(known)), own)
    # The change is 0. It carries the derivative in `x`, which the likelihood needs.
    guess, change = jax.jvp(inverse, (x,), (x - pairs[0][own],))
    found = (known[own] == wanted).reshape(-1, *[1] * (x.ndim - 1))
    return jnp.where(found, pairs[1][own] + change, guess)


@dataclass(frozen=True)
class OnPairs:
    """A `method` whose batches are made by `pair`. Its `encode` also takes scaled rows alone."""

    method: Any
    shape: tuple[int, ...]
    raw_shape: tuple[int, ...]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.method, name)

    def scaled(self, x: Any) -> Any:
        """Map pairs (..., values) to (..., *shape)."""
        return x[..., : math.prod(self.shape)].reshape(*x.shape[:-1], *self.shape)

    def _knowing(self, x: Array) -> Any:
        x = x.reshape(-1, x.shape[-1])
        raw = x[:, math.prod(self.shape) :].reshape(-1, *self.raw_shape)
        return setting(_PAIRS, (self.scaled(x), raw))

    def init(self, key: Array, batch: Array) -> Any:
        return self.method.init(key, self.scaled(batch))

    def loss(self, params: Any, key: Array, batch: Array, hyper: Any) -> Any:
        with self._knowing(batch):
            return self.method.loss(params, key, self.scaled(batch), hyper)

    def encode(self, params: Any, x: Array) -> Array:
        if x.shape[1:] == self.shape:
            return self.method.encode(params, x)
        with self._knowing(x):
            return self.method.encode(params, self.scaled(x))
