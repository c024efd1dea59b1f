"""Leaving out the rows that escaped their intervention, so that the networks never bend to them."""

from typing import NamedTuple

import numpy as np

from crl_jax.data.environments import MIN_ROWS
from crl_jax.discover.moments import Moments, unit
from crl_jax.discover.responders import find_responses, responding
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.task import Task

_PROBE_ROWS = 3000


class Responders(NamedTuple):
    """Attributes:
    task: On a draw of the rows that responded.
    shares: (interventions,), of those that did.
    moments: Of the representation of all rows.
    """

    task: Task
    shares: np.ndarray
    moments: Moments


def _fit(
    attempt: Attempt, groups: list[np.ndarray], steps: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the responding shares, and each row's probability, of each intervention's `groups`."""
    structure, reading = attempt.structure, attempt.reading
    # Escapers weaken an intervention's change of the data, but do not turn it.
    loadings = np.linalg.inv(reading.whitened(structure.mechanisms.noise)).T
    whites = [(h - reading.moments.mean[0]) @ reading.whitener for h in groups]
    found = find_responses(whites, structure.targets, unit(loadings[structure.targets]), steps)
    odds = (found.log_odds(rows, e) for e, rows in enumerate(whites))
    return np.where(structure.targets >= 0, found.share, 1), list(
        map(responding, odds, found.share)
    )


def has_escapers(attempt: Attempt) -> bool:
    """Tell whether some intervention's rows are a mixture with the control's, on a few of them."""
    if not attempt.evidence.active.any():
        return False
    groups = [h[:: -(-len(h) // _PROBE_ROWS)] for h in attempt.reading.groups[1:]]
    return bool((_fit(attempt, groups, 30)[0] < 1).any())


def draw_responders(task: Task, attempt: Attempt) -> Responders:
    """Keep each of the whole `task`'s rows with its probability of having responded."""
    groups = task.encode(attempt.network, attempt.trained.params)
    shares, chances = _fit(attempt, groups[1:], 100)
    kept, rng = np.ones(task.feed.source.shape[0], bool), np.random.default_rng(task.seed)
    for rows, share, chance in zip(task.groups[1:], shares, chances, strict=True):
        if share < 1:
            kept[rows] = rng.random(len(rows)) < chance
    train, held = [], []
    for pair in zip(task.feed.train, task.feed.held, strict=True):
        enough = min(kept[rows].sum() for rows in pair) >= MIN_ROWS // 6
        train.append(pair[0][kept[pair[0]]] if enough else pair[0])
        held.append(pair[1][kept[pair[1]]] if enough else pair[1])
    return Responders(task.of_rows(train, held), shares, Moments.of(groups))
