"""Leaving out the rows that escaped their intervention, so that no network bends to them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import svds

from crl_jax.discover.grouping import Shifts
from crl_jax.discover.moments import Moments, unit
from crl_jax.discover.responders import Responses, find_responses, responding
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.task import Task
from crl_jax.support.spacing import spaced

_PROBE_ROWS, _COMPARED_ROWS, _COMPARED, _COMPONENTS = 3000, 500, 8, 16
# A squared distance, in standard deviations. Rows that a fold took for escapers lie farther off.
_ALIKE = 0.3
_FEWEST_ROWS = 5


class Responders(NamedTuple):
    """A draw of the rows that responded.

    Attributes:
        task: On those rows.
        shares: (interventions,), that responded.
        moments: Of the representation of all rows.
    """

    task: Task
    shares: np.ndarray
    moments: Moments


def _white(attempt: Attempt, h: np.ndarray) -> np.ndarray:
    return (h - attempt.reading.moments.mean[0]) @ attempt.reading.whitener


def _responses(attempt: Attempt, groups: list[np.ndarray], steps: int) -> Responses:
    """Fit the responders among `groups`, which start with the control."""
    structure, whites = attempt.structure, [_white(attempt, h) for h in groups]
    # Escapers weaken an intervention's change of the data, but do not turn it. They can make two
    # targets look like one, though.
    loadings = np.linalg.inv(attempt.reading.whitened(structure.mechanisms.noise)).T
    moments = Moments.of(whites)
    shifts = Shifts(moments.mean[1:], 1 / moments.size[1:] + 1 / moments.size[0])
    directions = shifts.turned(unit(loadings[structure.targets]))
    return find_responses(whites[1:], structure.targets, directions, steps)


def _gap(task: Task, attempt: Attempt, groups: list[np.ndarray], found: Responses, e: int) -> float:
    """Compare, in the features, the rows of `e` and of the control that least seem to respond."""
    odds = [found.log_odds(_white(attempt, groups[g]), e) for g in (0, e + 1)]
    bound = np.quantile(odds[0], 0.3)
    rows = [task.groups[g][own < bound] for g, own in zip((0, e + 1), odds, strict=True)]
    if len(rows[1]) < _FEWEST_ROWS:
        return np.inf
    first, second = (spaced(own, _COMPARED_ROWS) for own in rows)
    x = task.feed.take(np.concatenate([first, second])).reshape(len(first) + len(second), -1)
    x = x - x.mean(0)
    if min(x.shape) > 2 * _COMPONENTS:
        white = svds(x, _COMPONENTS, v0=np.ones(min(x.shape)))[0]
    else:
        white = np.linalg.svd(x, full_matrices=False)[0][:, :_COMPONENTS]
    gap = len(x) * ((white[: len(first)].mean(0) - white[len(first) :].mean(0)) ** 2).sum()
    return float(gap - white.shape[1] * (1 / len(first) + 1 / len(second)))


def has_escapers(task: Task, attempt: Attempt) -> bool:
    """Tell whether some interventions' rows are a mixture with the control's."""
    if not attempt.evidence.active.any():
        return False
    few = [spaced(h, _PROBE_ROWS) for h in attempt.reading.groups]
    found = _responses(attempt, few, 30)
    if not (mixed := np.flatnonzero(found.share % 1)).size:
        return False
    groups = task.encode(attempt.network, attempt.trained.params)
    clearest = mixed[np.argsort(-attempt.evidence.separation[mixed])[:_COMPARED]]
    return bool(
        np.median([_gap(task, attempt, groups, found, e) for e in clearest.tolist()]) < _ALIKE
    )


def draw_responders(task: Task, attempt: Attempt) -> Responders:
    """Keep each of the whole `task`'s rows with its probability of having responded."""
    groups = task.encode(attempt.network, attempt.trained.params)
    found, rng = _responses(attempt, groups, 100), np.random.default_rng(task.seed)
    kept = np.ones(task.feed.source.shape[0], bool)
    for e in np.flatnonzero(found.share % 1).tolist():
        chance = responding(found.log_odds(_white(attempt, groups[e + 1]), e), found.share[e])
        kept[task.groups[e + 1]] = rng.random(len(chance)) < chance
    train, held = [], []
    for pair in zip(task.feed.train, task.feed.held, strict=True):
        enough = min(kept[rows].sum() for rows in pair) >= _FEWEST_ROWS
        train.append(pair[0][kept[pair[0]]] if enough else pair[0])
        held.append(pair[1][kept[pair[1]]] if enough else pair[1])
    shares = np.where(found.share > 0, found.share, 1)
    return Responders(task.of_rows(train, held), shares, Moments.of(groups))
