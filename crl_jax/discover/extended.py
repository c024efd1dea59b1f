"""Interventions that are added to a structure, whose latents and graph stay as they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crl_jax.discover.combined import Combined
from crl_jax.discover.programmes import Responding
from crl_jax.discover.structure import Structure


@dataclass(frozen=True)
class Extended:
    """A `Density`.

    Attributes:
        parts: The structure that was fitted.
        source: (interventions,), each one's number in it, or -1 for one that was added.
        added: The responses of those, in a row for every intervention.
    """

    parts: Structure
    source: np.ndarray
    added: Responding

    def number(self, e: int) -> int:
        """Return the `source` of `e`. Parts that were never seen alone come last in both."""
        beyond = e - len(self.source)
        return int(self.source[e]) if beyond < 0 else len(self.parts.targets) + beyond

    def log_odds(self, h: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        odds, fitted = self.added.log_odds(h, which), self.source >= 0
        if which is None:
            odds[:, fitted] = self.parts.density.log_odds(h)[:, self.source[fitted]]
        else:
            own = fitted[which]
            odds[own] = self.parts.density.log_odds(h[own], self.source[which[own]])
        return odds

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        """An added intervention moves the rows by its responders' mean."""
        numbers, own = {e: self.number(e) for e in interventions}, self.added.responses
        new = [e for e, number in numbers.items() if number < 0]
        h = self.parts.density.sample(
            rng, n, [number for number in numbers.values() if number >= 0]
        )
        return h + np.linalg.solve(self.added.whitener, own.mean[new] @ own.direction[new])


def core(found: Structure) -> Structure:
    """Return the structure as it was fitted, before combinations or interventions were added."""
    return core(found.density.parts) if isinstance(found.density, Combined | Extended) else found


def fitted_as(found: Structure, e: int) -> list[int] | None:
    """Return the interventions of the `core` that make up `e`, or None if it was added."""
    own: Any = found.density
    if isinstance(own, Extended):
        return None if own.number(e) < 0 else fitted_as(own.parts, own.number(e))
    return np.flatnonzero(own.members[e]).tolist() if isinstance(own, Combined) else [e]
