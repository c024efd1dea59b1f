"""A network's compiled functions, kept so that nothing compiles twice."""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crl_jax.architecture import Architecture
from crl_jax.methods.base import Params


@cache
def compiler_options(runs_once: bool = False) -> dict[str, Any]:
    """Return options that shorten compilation, which on a CPU can outlast training."""
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 0 if runs_once else 1}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def key_data(*seed: int) -> np.ndarray:
    """Return the bits of a PRNG key, made on the host so that nothing compiles for them."""
    return np.random.SeedSequence(seed).generate_state(2)


def as_key(data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


class Network:
    """Runs a method's networks on NumPy arrays of any length, in chunks of one size."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self.method = architecture, architecture.build()
        self._chunk = 2048 if architecture.is_table else 32

    def example(self) -> jax.Array:
        """Return a batch to initialise from."""
        return jnp.zeros((self.architecture.interventions + 1, 1, *self.architecture.shape))

    def parameter_shapes(self) -> Params:
        return jax.eval_shape(lambda: self.method.init(jax.random.key(0), self.example()))

    def _chunked(self, function: Callable[..., jax.Array]) -> Callable[..., np.ndarray]:
        def precise(params: Params, rows: jax.Array) -> jax.Array:
            with jax.default_matmul_precision("highest"):
                return function(params, rows)

        program = jax.jit(precise, compiler_options=compiler_options())

        def run(params: Params, rows: np.ndarray) -> np.ndarray:
            params, parts = jax.device_put(params), []
            for start in range(0, len(rows), self._chunk):
                part = rows[start : start + self._chunk]
                padded = np.zeros((self._chunk, *rows.shape[1:]), np.float32)
                padded[: len(part)] = part
                parts.append(np.asarray(program(params, padded))[: len(part)])
            return np.concatenate(parts)

        return run

    @cached_property
    def encode(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.encode)

    @cached_property
    def decode(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.decode)

    @cached_property
    def log_odds(self) -> Callable[..., np.ndarray]:
        return self._chunked(self.method.log_odds)


@lru_cache(maxsize=16)
def network_of(architecture: Architecture) -> Network:
    return Network(architecture)
