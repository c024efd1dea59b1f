"""Where training starts: what a recipe's `start` is given, and how it sets parameters."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from crl_jax.methods.base import Params
from crl_jax.recipes.architecture import Architecture
from crl_jax.train import Optimizer

Adjust = Callable[[Params], Params]


class Start(NamedTuple):
    """One attempt's sizes and training rows.

    Attributes:
        repair: 0 for a first attempt, then the repair's number.
        sample: From a number of values to about as many of them, (environments, rows, ...).
        rows: From an environment and a number of rows to those rows, (rows, ...).
        optimizer: The user's, for a start that trains.
        reporter: From such a start's steps to what hands its log to the user's callback.
    """

    architecture: Architecture
    repair: int
    seed: int
    sample: Callable[[int], np.ndarray]
    rows: Callable[[int, int], np.ndarray]
    optimizer: Optimizer | None
    reporter: Callable[[int], Callable[[Mapping[str, Any]], None]]


def overwrite(params: Params, new: Mapping[str, np.ndarray]) -> Params:
    """Replace the parameters named in `new`, by paths such as "encoder/out/bias".

    A derived recipe may have other parameters. Those that differ in name or shape are left alone.
    """

    def choose(path: tuple[Any, ...], old: Any) -> Any:
        value = new.get("/".join(str(name) for name in path if name != "params"))
        fits = value is not None and value.shape == getattr(old, "shape", None)
        return np.asarray(value, old.dtype) if fits else old

    return traverse_util.path_aware_map(choose, params) if isinstance(params, Mapping) else params
