"""A method's compiled functions, kept so that nothing compiles twice."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np

from crl_jax.methods.base import Params
from crl_jax.recipes import Architecture, Recipe
from crl_jax.support.compilation import compiler_options

# A Jacobian has a number per feature and latent, so few are held at a time.
TANGENT_ROWS = 500


class Network:
    """Runs a method's networks on NumPy arrays of any length, in chunks of one size."""

    def __init__(self, method: Any, architecture: Architecture) -> None:
        self.method, self.architecture = method, architecture
        self._chunk = 2048 if architecture.is_table else 32

    @property
    def decodes(self) -> bool:
        return hasattr(self.method, "decode")

    def example(self) -> jax.Array:
        """Return a batch to initialise from."""
        return jnp.zeros((self.architecture.interventions + 1, 1, *self.architecture.shape))

    @cached_property
    def parameter_shapes(self) -> Params:
        return jax.eval_shape(lambda: self.method.init(jax.random.key(0), self.example()))

    def check(self, recipe: Recipe) -> None:
        """Refuse a user's method or encoder now, if it would fail only after its training."""
        sizes = self.architecture
        needs = ["init", "encode"] + ["loss"] * recipe.trains + ["log_odds"] * recipe.own_log_odds
        if missing := [name for name in needs if not hasattr(self.method, name)]:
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

    def _chunked(self, function: Callable[..., Any], chunk: int) -> Callable[..., np.ndarray]:
        def precise(params: Params, rows: jax.Array) -> jax.Array:
            with jax.default_matmul_precision("highest"):
                return function(params, rows)

        program = jax.jit(precise, compiler_options=compiler_options())

        def run(params: Params, rows: np.ndarray) -> np.ndarray:
            params, parts = jax.device_put(params), []
            for start in range(0, len(rows), chunk):
                part = rows[start : start + chunk]
                padded = np.zeros((chunk, *rows.shape[1:]), np.float32)
                padded[: len(part)] = part
                parts.append(np.asarray(program(params, padded))[: len(part)])
            return np.concatenate(parts)

        return run

    @cached_property
    def encode(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.encode, self._chunk)

    @cached_property
    def decode(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.decode, self._chunk)

    @cached_property
    def log_odds(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.log_odds, self._chunk)

    @cached_property
    def tangents(self) -> Callable[..., np.ndarray]:
        """From parameters and (rows, k) to the decoder's Jacobians (rows, features, k)."""

        def jacobians(params: Params, h: jax.Array) -> jax.Array:
            # Rows do not interact, so moving all by one vector gives each row's own Jacobian.
            decode = partial(self.method.decode, params)
            return jax.jacfwd(lambda move: decode(h + move))(jnp.zeros(h.shape[1]))

        return self._chunked(jacobians, TANGENT_ROWS)


@lru_cache(maxsize=32)
def network_of(build: Callable[[Architecture], Any], architecture: Architecture) -> Network:
    return Network(build(architecture), architecture)
