"""The profiles of a table's interventions, from as many rows as a graph needs."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import cast

import numpy as np

from crl_jax.analysis import differential
from crl_jax.analysis.agreement import Acting
from crl_jax.analysis.contrasts import Contrast
from crl_jax.analysis.profiles import Profiles
from crl_jax.analysis.regression import Regression
from crl_jax.data.environments import Environments
from crl_jax.fitting.task import Task
from crl_jax.observations.comparison import compared, compared_given_others
from crl_jax.observations.continuous import Continuous
from crl_jax.observations.counts import Counts
from crl_jax.support.spacing import drawn, spaced

# Of all interventions together, in a noisy table and in a clean one.
_MOST_ROWS, _CLEAN_ROWS, _FEWEST_EACH = 50_000, 10_000, 100
_MOST_FEATURES = 3000


def contrasts_of(task: Task, environments: Environments, columns: np.ndarray | slice) -> Contrast:
    """Compare `environments` as `differential` does, in the features `columns` (some,)."""
    feed, own = task.feed, task.multiplexed
    if not (own and own.mixed):
        owners = feed.adjustment.covariates.owners if feed.adjustment else []
        return compared(feed.observation, feed.source, owners, environments, columns)
    found, rows = own.screened.regression, np.sort(np.concatenate(environments.rows))
    found = Regression(found.amounts, own.design(feed.source.design), rows, found.chosen)
    wanted, owners = set(environments.labels[1:]), own.covariates.owners if own.covariates else []
    which = np.array([name in wanted for name in own.screened.assigned.names])
    return compared_given_others(feed.observation, feed.source, owners, found, columns, which)


@dataclass(frozen=True)
class Measured:
    """The changes of the features under the interventions that act.

    Attributes:
        which: (interventions,), true for those.
        environments: The control and those, with the rows that were read.
        features: (some,), the numbers of those that are kept.
        found: (acting, some).
        unit: (some,), the scatter of a row.
    """

    task: Task
    which: np.ndarray
    environments: Environments
    features: np.ndarray
    found: Contrast
    unit: np.ndarray

    @classmethod
    def of(cls, task: Task, acting: np.ndarray, noisy: bool) -> "Measured":
        own, most = task.environments, _MOST_ROWS if noisy else _CLEAN_ROWS
        labels, each = (
            compress(own.labels, [True, *acting]),
            max(most // acting.sum(), _FEWEST_EACH),
        )
        rows = [drawn(some, each) for some in compress(own.rows[1:], acting)]
        own = replace(own, labels=list(labels)).with_rows([drawn(own.rows[0], most // 3), *rows])
        # A choice by the changes themselves would gather those that are large by chance.
        kept = spaced(cast(Continuous, task.feed.observation).columns.kept, _MOST_FEATURES)
        found = contrasts_of(task, own, kept)
        unit = np.median(found.error * np.sqrt(own.sizes[1:, None]), 0)
        varied = np.isfinite(found).all((0, 1)) & (unit > 1e-100)
        found = Contrast(*np.array(found)[..., varied])
        return cls(task, acting, own, kept[varied], found, unit[varied])

    def acting(self, shares: np.ndarray, found: Contrast | None = None) -> Acting:
        """`shares` (interventions,) of the rows respond. `found` replaces its own."""
        counts, sizes = isinstance(self.task.feed.observation, Counts), self.environments.sizes
        own = shares[self.which, None].clip(0.2) if counts else None
        profiles = Profiles.of(found or self.found, self.unit, own)
        return Acting(self.which, profiles, sizes[1:] / (sizes[1:] + sizes[0]))

    def without(self, left: np.ndarray) -> Contrast:
        """Measure again without the rows `left` (rows,), in the groups that can spare them."""
        pairs = ((own[~left[own]], own) for own in self.environments.rows)
        rows = [own if len(own) >= differential.FEWEST_ROWS else whole for own, whole in pairs]
        return contrasts_of(self.task, self.environments.with_rows(rows), self.features)
