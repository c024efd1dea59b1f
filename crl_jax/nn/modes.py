"""Modules that behave differently in training, such as those with dropout or batch statistics."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

STATISTICS = "batch_stats"
# The collection of variables that no optimiser sees, such as a frozen module's weights.
FIXED = "never_trained"
_signature = cache(inspect.signature)
# The arguments by which modules are told the mode, with their values in training.
FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


@dataclass
class _Training:
    """A `training` block. `statistics` maps the `id` of each old one to its new value."""

    key: Array
    calls: int = 0
    statistics: dict[int, Array] = field(default_factory=dict)


_TRAINING: ContextVar[_Training | None] = ContextVar("training", default=None)
_ALLOWED = ContextVar("allowed", default=True)


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def training(key: Array) -> AbstractContextManager[None]:
    """Within this block, `apply_module` drops units by `key` and normalises by the batch."""
    return setting(_TRAINING, _Training(key) if _ALLOWED.get() else None)


def never_training() -> AbstractContextManager[None]:
    """Within this block, `training` does nothing, so that a loss can score held-out rows."""
    return setting(_ALLOWED, False)


def init_module(module: nn.Module, key: Array, x: Array) -> tuple[Array, Any]:
    """Return the output for `x` (rows, ...), and the module's fresh variables."""
    with nn.intercept_methods(partial(_tell_mode, False)):
        return module.init_with_output(key, x)


def apply_module(module: nn.Module, variables: Any, x: Array) -> Array:
    """Apply a module to `x` (rows, ...). Only its "params" get a gradient.

    Outside a `training` block it is deterministic, and no row depends on another.
    """
    block = _TRAINING.get()
    frozen = {
        name: part if name == "params" else jax.lax.stop_gradient(part)
        for name, part in variables.items()
    }
    if block is None:
        return run_module(module, frozen, x, None)[0]
    block.calls += 1
    out, changed = run_module(module, frozen, x, jax.random.fold_in(block.key, block.calls))
    old, new = (jax.tree.leaves(tree.get(STATISTICS)) for tree in (variables, changed))
    block.statistics.update(zip(map(id, old), new, strict=True))
    return out


def run_module(module: nn.Module, variables: Any, x: Array, key: Array | None) -> tuple[Array, Any]:
    """Return the output for `x` (rows, ...) and the new statistics. With a `key` it is training."""
    with nn.intercept_methods(partial(_tell_mode, key is not None)):
        if key is None:
            return jnp.asarray(module.apply(variables, x)), {}
        # Flax draws every stream that it is not given from "params".
        rngs = dict.fromkeys(("params", "dropout"), key)
        return module.apply(variables, x, rngs=rngs, mutable=[STATISTICS])


def track_statistics(params: Any, key: Array, run: Callable[[], None]) -> Any:
    """Return `params` with the batch statistics that the modules in `run` moved on to."""
    if not any(_is_statistic(path) for path, _ in jax.tree.leaves_with_path(params)):
        return params
    block = _Training(key)
    with setting(_TRAINING, block):
        run()
    return jax.tree.map(lambda leaf: block.statistics.get(id(leaf), leaf), params)


def spare_statistics(gradient: Any) -> Any:
    """Zero the gradient of batch statistics, which a method may have read on its own."""
    return jax.tree.map_with_path(
        lambda path, leaf: jnp.zeros_like(leaf) if _is_statistic(path) else leaf, gradient
    )


def trainable(params: Any) -> Any:
    """Return `params`, or their gradient, with None for what is `FIXED`."""
    fixed = jax.tree_util.DictKey(FIXED)
    return jax.tree.map_with_path(lambda path, leaf: None if fixed in path else leaf, params)


def _is_statistic(path: tuple[Any, ...]) -> bool:
    return jax.tree_util.DictKey(STATISTICS) in path


def _tell_mode(trains: bool, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """In training, set the flags that the module's author left open. At inference, set them all."""
    module = context.module
    if context.method_name != "__call__":
        return call(*args, **kwargs)
    signature = _signature(type(module).__call__)
    if not (names := FLAGS.keys() & signature.parameters.keys()):
        return call(*args, **kwargs)
    bound = signature.bind_partial(module, *args, **kwargs)
    for name in names:
        is_set = name in module.__dataclass_fields__ and getattr(module, name) is not None
        is_passed = bound.arguments.get(name) is not None
        if trains and (is_set or is_passed):
            continue
        if is_set:
            # Flax refuses a flag that is both set and passed. This module is a copy, bound for
            # one call, so the user's own stays as it is.
            object.__setattr__(module, name, not FLAGS[name])
        if is_passed or not is_set:
            bound.arguments[name] = FLAGS[name] == trains
    return call(*bound.args[1:], **bound.kwargs)
