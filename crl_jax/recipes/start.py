"""Where training starts: what a recipe's `start` is given."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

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
