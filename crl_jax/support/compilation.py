"""How a fit's programs are compiled: quickly, since that can outlast training, and in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np

# They double the time to compile, and take a fifth off a step.
_EMITTERS = "xla_cpu_use_fusion_emitters"


@cache
def compiler_options(runs_once: bool = False) -> dict[str, Any]:
    """Return the `compiler_options` of `jax.jit` for this back end."""
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 0 if runs_once else 1}
    if jax.__version_info__ < (0, 11):
        options[_EMITTERS] = False
    return options


def training_options(small: bool) -> dict[str, Any]:
    """Return those of a training's steps, which run often enough to repay a slower compilation.

    Args:
        small: The matrix products are so small that Eigen does them faster than YNNPACK.
    """
    options = {name: value for name, value in compiler_options().items() if name != _EMITTERS}
    # An unknown option is an error, and this one may go in any later JAX.
    if small and jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11):
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options


@contextmanager
def single_precision() -> Iterator[None]:
    """Set `jax_enable_x64` aside, so that it changes no model. It also serves as a decorator.

    Read no rows within it: a user's lazy array may compute them with JAX.
    """
    with jax.enable_x64(False):
        yield


def key_data(*seed: int) -> np.ndarray:
    """Return the bits of a PRNG key, made on the host so that nothing compiles for them."""
    return np.random.SeedSequence(seed).generate_state(2)


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def as_key(data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")
