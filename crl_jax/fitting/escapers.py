"""Do some rows escape their intervention? A fold or a long tail can look the same in the scores."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from crl_jax.discover.read_out import responses_of
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.task import Task
from crl_jax.support.spacing import spaced

_PROBED_ROWS, _COMPARED_ROWS, _COMPARED, _COMPONENTS, _FEWEST_ROWS = 3000, 500, 8, 16, 5
# A squared distance, in standard deviations. Rows that a fold took for escapers lie farther off.
_ALIKE = 0.3


def _distance(task: Task, rows: list[np.ndarray]) -> float:
    """Compare two groups of `rows` in the features."""
    first, second = (spaced(own, _COMPARED_ROWS) for own in rows)
    if len(second) < _FEWEST_ROWS:
        return np.inf
    x = task.feed.take(np.concatenate([first, second])).reshape(len(first) + len(second), -1)
    white = randomized_svd(x - x.mean(0), min(_COMPONENTS, *x.shape), random_state=0)[0]
    gap = len(x) * ((white[: len(first)].mean(0) - white[len(first) :].mean(0)) ** 2).sum()
    return float(gap - white.shape[1] * (1 / len(first) + 1 / len(second)))


def has_escapers(task: Task, attempt: Attempt) -> bool:
    """Tell whether the rows that least seem to respond are like the control's in the features."""
    reading = attempt.reading.of_rows([spaced(h, _PROBED_ROWS) for h in attempt.reading.groups])
    found, whites = responses_of(reading)
    if not (mixed := np.flatnonzero(found.share % 1)).size:
        return False
    seen, held = task.split(task.groups)
    numbers = [spaced(np.append(*pair), _PROBED_ROWS) for pair in zip(seen, held, strict=True)]

    def distance(e: int) -> float:
        odds = {g: found.log_odds(whites[g], e) for g in (0, e + 1)}
        return _distance(task, [numbers[g][odds[g] < np.quantile(odds[0], 0.3)] for g in odds])

    clearest = mixed[np.argsort(-attempt.evidence.separation[mixed])[:_COMPARED]]
    return bool(np.median([distance(e) for e in clearest.tolist()]) < _ALIKE)
