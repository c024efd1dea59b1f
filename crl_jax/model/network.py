"""A method's compiled functions, kept so that nothing compiles twice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np

from crl_jax.infer.error import jacobians
from crl_jax.methods.base import Params
from crl_jax.methods.factors import OnFactors
from crl_jax.nn.raw_rows import OnPairs
from crl_jax.recipes import Architecture, Recipe
from crl_jax.support.compilation import in_chunks, single_precision

# A Jacobian has a number per feature and latent, so few are held at a time.
_TANGENT_ROWS, _TANGENT_VALUES = 500, 2_000_000


class Network:
    """Runs a method's networks on NumPy arrays of any length, in chunks of one size."""

    def __init__(self, method: Any, architecture: Architecture) -> None:
        if architecture.raw_shape:
            method = OnPairs(method, architecture.shape, architecture.raw_shape)
        self.method, self.architecture = method, architecture
        self._chunk = 2048 if architecture.is_table else 32

    @property
    def decodes(self) -> bool:
        return hasattr(self.method, "decode")

    def example(self) -> jax.Array:
        """Return a batch to initialise from."""
        sizes = self.architecture
        shape = sizes.shape
        if sizes.raw_shape:
            shape = (math.prod(shape) + math.prod(sizes.raw_shape),)
        return jnp.zeros((sizes.interventions + 1, 1, *shape))

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Return what the decoder aims at (rows, *shape), of rows that are served for `encode`."""
        return self.method.scaled(x) if self.architecture.raw_shape else x

    @cached_property
    @single_precision()
    def parameter_shapes(self) -> Params:
        return jax.eval_shape(lambda: self.method.init(jax.random.key(0), self.example()))

    def blank_parameters(self) -> Params:
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.parameter_shapes)

    @single_precision()
    def check(self, recipe: Recipe) -> None:
        """Refuse a user's method or encoder now, if it would fail only after its training."""
        sizes = self.architecture
        needs = ["init", "encode"] + ["loss"] * recipe.trains + ["log_odds"] * recipe.own_log_odds
        built = self.method.method if sizes.raw_shape else self.method
        if missing := [name for name in needs if not hasattr(built, name)]:
            raise ValueError(f"What the recipe {sizes.method!r} builds lacks {missing[0]}().")
        rows = jax.ShapeDtypeStruct((2, *sizes.shape), np.float32)
        try:
            h = jax.eval_shape(self.method.encode, self.parameter_shapes, rows)
        except (flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError) as error:
            raise ValueError(
                "The encoder draws random numbers or changes its state at inference. Give its "
                "__call__ an argument `train` that turns this off, and in a method of your own "
                f"call it through crl_jax.nn.apply_module. Flax says: {error}"
            ) from None
        if h.shape != (2, sizes.latents):
            raise ValueError(
                f"encode() must give {sizes.latents} latents a row, not the shape {h.shape[1:]}."
            )

    def _chunked(self, function: Callable[..., Any]) -> Callable[..., np.ndarray]:
        chunks = in_chunks(function, self._chunk)
        return lambda params, rows: np.concatenate(list(chunks(params, rows)))

    @cached_property
    def encode(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.encode)

    @cached_property
    def decode(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.decode)

    @cached_property
    def log_odds(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.log_odds)

    @cached_property
    def _jacobians(self) -> Callable[..., Iterator[np.ndarray]]:
        def at(params: Params, h: jax.Array) -> jax.Array:
            return jacobians(partial(self.method.decode, params), h)

        each = int(np.prod(self.architecture.shape)) * self.architecture.latents
        return in_chunks(at, min(max(_TANGENT_VALUES // each, 1), _TANGENT_ROWS))

    def tangents(self, params: Params, h: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the decoder's Jacobian (features, k) at each row of `h` (rows, k)."""
        return chain.from_iterable(self._jacobians(params, h))


@lru_cache(maxsize=32)
def network_of(build: Callable[[Architecture], Any], architecture: Architecture) -> Network:
    if not (factors := architecture.factors):
        return Network(build(architecture), architecture)
    networks = build(replace(architecture, shape=(factors,), factors=0))
    return Network(OnFactors(factors, networks), architecture)
