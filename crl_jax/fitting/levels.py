"""Interventions that act in some levels of a covariate only, such as in one type of cell."""

import numpy as np

from crl_jax.analysis.differential import FEWEST_ROWS, REACH
from crl_jax.data.environments import Label
from crl_jax.fitting.features import Sample
from crl_jax.fitting.task import Task
from crl_jax.model.generative import Model

# In standard errors, a shift that is seen. One that is absent is surely under this share of it.
_SEEN, _ABSENT = 4.0, 0.3


def _means(z: np.ndarray, member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means (levels,) of `z` (rows,) and their variances, NaN with too few rows."""
    n = np.where((n := member.sum(0)) >= FEWEST_ROWS, n, np.nan)
    mean = z @ member / n
    return mean, (z**2 @ member / n - mean**2).clip(1e-12) / (n - 1)


def confined(task: Task, model: Model, some: Sample) -> dict[Label, tuple[str, tuple, tuple]]:
    """Return by label a covariate, the levels in which it acts, and those in which it does not."""
    if model.adjustment is None:
        return {}
    covariates, found = model.adjustment.covariates, {}
    z, design = model.structure.latents(some.h), task.feed.source.design[some.rows]
    for name, levels, columns in covariates.batches():
        member = design[:, columns]
        control = [_means(own, member[some.groups[0]]) for own in z[some.groups[0]].T]
        for e in np.flatnonzero(model.structure.targets >= 0).tolist():
            rows, j = some.groups[e + 1], model.structure.targets[e]
            mean, variance = _means(z[rows, j], member[rows])
            shift, error = mean - control[j][0], np.sqrt(variance + control[j][1])
            if not (seen := np.abs(shift) > _SEEN * error).any():
                continue
            absent = ~seen & (np.abs(shift) + REACH * error < _ABSENT * np.abs(shift[seen]).max())
            if absent.any():
                both = (tuple(levels[i] for i in np.flatnonzero(own)) for own in (seen, absent))
                found[task.labels[e + 1]] = (name, *both)
    return found  # type: ignore[return-value]
