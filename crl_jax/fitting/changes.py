"""Each intervention's change in every feature, which predictions start from."""

from dataclasses import replace
from itertools import compress

import numpy as np

from crl_jax.analysis.contrasts import Contrast
from crl_jax.analysis.differential import FEWEST_ROWS
from crl_jax.analysis.effects import LEVEL
from crl_jax.analysis.regression import Regression
from crl_jax.data.assignments import rows_by_column
from crl_jax.data.source import Source
from crl_jax.fitting.profiles import contrasts_of
from crl_jax.fitting.screening import Screened
from crl_jax.fitting.task import Task
from crl_jax.model.changes import Changes
from crl_jax.model.generative import Model
from crl_jax.model.summary import Summary
from crl_jax.observations.comparison import compared_given_others
from crl_jax.support.spacing import drawn

# The values that are read, the fewest rows of an intervention, and the changes that are stored.
_MOST_VALUES, _FEWEST_EACH, _MOST_CHANGES = 50_000_000, 200, 50_000_000


def to_measure(q_value: np.ndarray, effect: np.ndarray, features: int) -> np.ndarray:
    """Return (interventions,): true for those that act, or for as many as there is room for."""
    acts = q_value < LEVEL
    return acts & (np.argsort(np.argsort(-effect * acts)) < _MOST_CHANGES // features)


def _none(which: np.ndarray, features: int) -> Changes:
    return _stored(which, Contrast(*np.zeros((3, 0, features))), *np.ones((2, 0)))


def _stored(which: np.ndarray, found: Contrast, rows: np.ndarray, variance: np.ndarray) -> Changes:
    """`rows` and `variance` are (acting,). The latter is of a change, in units of a row's."""
    change, error = np.nan_to_num(np.array(found[:2], np.float32))
    return Changes(which, change, error, (1 - 1 / (rows * variance)).clip(0, 0.9), variance / 2)


def with_changes(task: Task, model: Model) -> Model:
    """Measure them for the `model` of a table, whose interventions are those of `task`."""
    own, p = task.environments, task.feed.source.shape[1]
    assert model.summary is not None
    if not (which := to_measure(model.summary.q_value, model.summary.effect, p)).any():
        return replace(model, changes=_none(which, p))
    each = max(_MOST_VALUES // p // (which.sum() + 4), _FEWEST_EACH)
    rows = [drawn(own.rows[0], 4 * each), *(drawn(r, each) for r in compress(own.rows[1:], which))]
    own = replace(own, labels=list(compress(own.labels, [True, *which]))).with_rows(rows)
    found = contrasts_of(task, own, slice(None))
    return replace(
        model, changes=_stored(which, found, own.sizes[1:], 1 / own.sizes[0] + 1 / own.sizes[1:])
    )


def given_others(model: Model, source: Source, found: Screened, own: Summary) -> Changes:
    """Measure those of `found`, whose summary is `own`, each given the others."""
    p, others = source.shape[1], found.regression
    if not (which := to_measure(own.q_value, own.effect, p)).any():
        return _none(which, p)
    owners = model.adjustment.covariates.owners if model.adjustment else []
    each = max(_MOST_VALUES // p // (which.sum() + 4), _FEWEST_EACH)
    groups = [drawn(rows, each) for rows in compress(rows_by_column(others.amounts), which)]
    # Those without any that acts stand for the control.
    free = np.setdiff1d(others.rows, others.amounts[:, which].tocoo().coords[0])
    rows = np.unique(np.concatenate([drawn(free, 4 * each), *groups]))
    chosen = others.chosen & ((others.amounts[rows] != 0).sum(0) >= FEWEST_ROWS)
    others = Regression(others.amounts, source.design, rows, chosen | which)
    controls = found.assigned.controls.values()
    changes = compared_given_others(
        model.observation, source, owners, others, which=which, controls=controls
    )
    return _stored(which, changes, others.squares[which], others.variance[which])
