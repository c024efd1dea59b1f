"""What the features' mean shifts say of a fit's graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crl_jax.analysis.contrasts import Contrast
from crl_jax.analysis.profiles import Profiles
from crl_jax.discover import shift_graph
from crl_jax.discover.graph import strongest_dag
from crl_jax.discover.shift_graph import ShiftGraph
from crl_jax.fitting.profiles import Measured
from crl_jax.fitting.task import Task

_RESAMPLES = 20
# In a latent's units, the chance from which its interventions cannot be said to shift it.
_UNSHIFTED = 0.3


def _pooling(amounts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return (d, acting): the regression of what each intervention does on its `amounts`."""
    return amounts.T * rows / (rows @ amounts**2 + 1e-12)[:, None]


@dataclass(frozen=True)
class Shifts:
    """The interventions' profiles, pooled by latent.

    Attributes:
        shares: (interventions,), of the rows that respond.
        moved: (acting, d), each one's mean of the latents.
        amounts: The same, at its target alone.
        features: (some,), true for those on which `edges` (d, d) are tested.
    """

    measured: Measured
    shares: np.ndarray
    moved: np.ndarray
    amounts: np.ndarray
    features: np.ndarray
    edges: np.ndarray

    @property
    def _rows(self) -> np.ndarray:
        return self.measured.environments.sizes[1:]

    @property
    def chance(self) -> np.ndarray:
        """(d,): the standard error of any latent's mean, under a unit of each."""
        pooling, control = _pooling(self.amounts, self._rows), self.measured.environments.sizes[0]
        found = np.sqrt(pooling**2 @ (1 / self._rows) + pooling.sum(1) ** 2 / control)
        return np.where(pooling.any(1), found, 1 / _UNSHIFTED)

    def effects(self, weights: np.ndarray) -> np.ndarray:
        """Return (d, d), as `restated` takes them. Without a shift they follow from `weights`."""
        modelled = np.linalg.inv(np.eye(len(weights)) - weights)
        seen = _pooling(self.amounts, self._rows) @ self.moved
        return np.where(self.chance[:, None] < _UNSHIFTED, seen, modelled)

    def pooled(self, counts: np.ndarray | float = 1, found: Contrast | None = None) -> Profiles:
        """Return (d, features). Each intervention `counts` (acting,) so many times."""
        _, profiles, shared = self.measured.acting(self.shares, found)
        pooling = _pooling(self.amounts, self._rows * counts)
        return profiles.take((slice(None), self.features)).mixed(pooling, shared)

    def graph(self, edges: np.ndarray) -> ShiftGraph:
        return shift_graph.tested(self.pooled(), self.chance, edges)

    def hints(self, edges: np.ndarray) -> np.ndarray:
        return shift_graph.hinted(self.pooled(), self.chance, edges)

    def beside(self, edges: np.ndarray) -> np.ndarray:
        """Return its own edges, and those of `edges` (d, d) that close no cycle with them."""
        return strongest_dag(2.0 * self.edges + edges, 0)

    def stability(self, found: ShiftGraph, batches: np.ndarray | None) -> np.ndarray:
        """Return (d, d): the least share that keeps each claim, among three kinds of resample.

        Args:
            batches: (rows,), each row's, if there are any.
        """
        rng, whole = np.random.default_rng(0), self.pooled()
        noise = rng.standard_normal((_RESAMPLES, *whole.values.shape)) * np.sqrt(whole.variance)
        kinds = [noise]
        if (self.amounts != 0).sum(0).max() > 1:
            counts = rng.exponential(size=(_RESAMPLES, len(self.amounts)))
            kinds.append([self.pooled(own).values - whole.values for own in counts])
        if batches is not None:
            each = (self.measured.without(batches == own) for own in np.unique(batches))
            gaps = np.array([self.pooled(found=own).values for own in each]) - whole.values
            # Leaving one out moves an estimate less than drawing them all anew does.
            kinds.append(gaps * (len(gaps) - 1) ** 0.5)

        # A resample has the estimate's error and its own, as half of the rows would.
        again = ([Profiles(whole.values + gap, 2 * whole.variance) for gap in own] for own in kinds)
        return np.min([np.mean([shift_graph.kept(p, found) for p in own], 0) for own in again], 0)


def read_shifts(task: Task, result: Any) -> Shifts | str:
    """Return the shifts of a `Result`, or why they can give no graph."""
    found, measured, means = result.structure, result.measured, result.moments.mean
    fewest = max(shift_graph.FEWEST_FEATURES, shift_graph.FEATURES_A_LATENT * found.d)
    if found.d < 2:
        return "there is only one latent"
    if measured is None and task.feed.source.shape[1] >= fewest:
        measured = Measured.of(task, found.targets >= 0, noisy=False)
    if measured is None or len(measured.features) < fewest:
        return f"{found.d} latents need at least {fewest} features, to have some of their own"
    moved = ((means[1:] - means[0]) @ found.unmixing[: found.d].T)[measured.which]
    given = measured, result.shares, moved, moved * found.target_matrix[measured.which]
    every = Shifts(*given, np.ones(len(measured.features), bool), np.zeros(0))
    if (searched := shift_graph.searched(every.pooled(), found.adjacency != 0)) is None:
        return "every latent changes most of the features, so none has features of its own"
    return Shifts(*given, searched[1], searched[0])
