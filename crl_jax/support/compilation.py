"""How a fit's programs are compiled: quickly, since that can outlast training, and in float32."""

from collections.abc import Callable, Iterator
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


def training_options(small: bool, once: bool = False) -> dict[str, Any]:
    """Return those of a training's steps, which run often enough to repay a slower compilation.

    Args:
        small: The matrix products are so small that Eigen does them faster than YNNPACK.
        once: The program serves one training, which does not repay it.
    """
    options = {
        name: value for name, value in compiler_options().items() if once or name != _EMITTERS
    }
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


def as_key(data: Any) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def in_chunks(function: Callable[..., Any], chunk: int) -> Callable[..., Iterator[Any]]:
    """Compile `function` of parameters and arrays of rows, to yield its result chunk by chunk."""

    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    program = single_precision()(jax.jit(precise, compiler_options=compiler_options()))

    def run(params: Any, *rows: np.ndarray) -> Iterator[Any]:
        params = single_precision()(jax.device_put)(params)
        for start in range(0, len(rows[0]), chunk):
            size = min(chunk, len(rows[0]) - start)
            padded = [np.zeros((chunk, *part.shape[1:]), np.float32) for part in rows]
            for own, part in zip(padded, rows, strict=True):
                own[:size] = part[start : start + size]
            yield jax.tree.map(
                lambda out, size=size: np.asarray(out)[:size], program(params, *padded)
            )

    return run
