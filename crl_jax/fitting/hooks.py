"""The user's optimiser and callback, as all the trainings of one fit share them."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import optax

from crl_jax.config import OWN_OPTIMIZER, Config
from crl_jax.train import Optimizer, check_optimizer


def find_optimizer(given: Any) -> Optimizer | None:
    """Check `Config.optimizer`, and look a name up in optax."""
    if given == OWN_OPTIMIZER:
        raise ValueError(
            "This model was fitted with an optimizer of your own, which could not be stored. Give "
            "it again with set_params(config__optimizer=...), or None for Adam."
        )
    if isinstance(name := given, str):
        given = getattr(optax, name, None)
        if not (callable(given) and "learning_rate" in inspect.signature(given).parameters):
            raise ValueError(f"optimizer={name!r} names no optimiser of optax, as 'sgd' does.")
    if given is not None:
        check_optimizer(given)
    return given


def named_hooks(config: Config) -> str:
    """Name those that are set, for a message."""
    return " and ".join(n for n in ("optimizer", "callback") if getattr(config, n) is not None)


class Hooks:
    """Numbers a fit's trainings, and counts their steps."""

    def __init__(self, config: Config) -> None:
        self.optimizer, self._config = find_optimizer(config.optimizer), config
        self._trainings = self._steps = 0

    def begin(self, length: int, done: int = 0) -> Callable[[Mapping[str, Any]], None]:
        """Return what takes a training's log, an array (blocks,) per name, to the callback.

        Args:
            length: The steps of a block.
            done: The blocks that a checkpoint holds.
        """
        number, callback, blocks = self._trainings, self._config.callback, count(done + 1)
        self._trainings, self._steps = number + 1, self._steps + done * length

        def report(log: Mapping[str, Any]) -> None:
            for row in zip(*map(np.ravel, log.values()), strict=True):
                self._steps += length
                place = {"training": number, "step": next(blocks) * length}
                if callback is not None:
                    callback(self._steps, place | dict(zip(log, map(float, row), strict=True)))

        return report

    def warn_if_idle(self) -> None:
        names = self._config.training + ["callback"] * (self._config.callback is not None)
        if names and not self._trainings:
            warnings.warn(
                f"Config's {' and '.join(names)} had no effect: this table got a factor model, "
                "which needs no training. To train networks, pass encoder='mlp'.",
                stacklevel=1,
            )
