"""A limit on the training of one fit. Data that no model suits would get every remedy in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from crl_jax.config import Config

# In first trainings.
_SEARCH, _EACH_REPAIR, _EACH_RESTART = 6, 3, 5


@dataclass
class Budget:
    """What the search may still train, in first trainings.

    Attributes:
        refused: Something was left untried.
        serial: Numbers the trainings, so that no two share a seed.
    """

    left: float
    refused: bool = False
    serial: Iterator[int] = field(default_factory=count)

    @classmethod
    def of(cls, config: Config) -> "Budget":
        return cls(_SEARCH + _EACH_REPAIR * max(config.max_repairs, Config.max_repairs))

    def spend(self, cost: float) -> bool:
        """Take `cost` off, and tell whether that much was left."""
        if cost > self.left:
            self.refused = True
            return False
        self.left -= cost
        return True

    def allow_restarts(self, restarts: int) -> None:
        """The user asked for these, so they come on top, each with a wider model's training."""
        self.left += _EACH_RESTART * restarts
