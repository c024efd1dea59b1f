"""Combinations of interventions, whose density follows from that of their parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from crl_jax.analysis.responders import with_escapers
from crl_jax.discover.structure import Structure


@dataclass(frozen=True)
class Combined:
    """A `Density`. Each part replaces a factor of the control's density, so their ratios multiply.

    Attributes:
        parts: Fitted without the combinations.
        members: (interventions, parts), true where an intervention holds one of `parts`.
        shares: (parts,), of each one's rows that respond. A row escapes each part by itself.
        strength: (parts,). Of several on one latent, the strongest holds.
    """

    parts: Structure
    members: np.ndarray
    shares: np.ndarray
    strength: np.ndarray

    @cached_property
    def _holding(self) -> np.ndarray:
        """`members`, less the idle parts and those that a stronger one overrides."""
        targets, rank = self.parts.targets, np.argsort(np.argsort(self.strength))
        overrides = (targets[:, None] == targets) & (rank[:, None] > rank)
        return self.members & ~(self.members @ overrides) & (targets >= 0)

    def structure(self) -> Structure:
        found, holding = self.parts, self._holding
        strongest = found.targets[np.where(holding, self.strength, -1).argmax(1)]
        targets = np.where(holding.any(1), strongest, -1)
        return replace(
            found, targets=targets, hits=self.members @ found.target_matrix, density=self
        )

    @property
    def responding(self) -> np.ndarray:
        """(interventions,): the share of rows that respond to any part."""
        return 1 - np.where(self._holding, 1 - self.shares, 1).prod(1)

    def log_odds(self, h: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        odds, some, share = self.parts.log_odds(h), self.shares % 1 > 0, self.responding
        odds[:, some] = with_escapers(odds[:, some], self.shares[some])
        odds, some = odds @ self._holding.T, share % 1 > 0
        # Those that escape every part are taken out again.
        rest = -np.expm1(np.log1p(-share[some]) - odds[:, some])
        odds[:, some] += np.log(rest.clip(1e-300) / share[some])
        return odds if which is None else odds[np.arange(len(h)), which]

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        own = self._holding[list(interventions)].any(0)
        return self.parts.density.sample(rng, n, np.flatnonzero(own).tolist())
