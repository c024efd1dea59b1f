"""A closer look at the attempt that was chosen, on all rows. It is too slow for every attempt."""

from dataclasses import replace

import numpy as np

from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.task import Task
from crl_jax.model.network import TANGENT_ROWS
from crl_jax.verdict.checks import fold, invariance, strays, unexplained
from crl_jax.verdict.evidence import Evidence, Scrutiny


def _largest_misfits(attempt: Attempt) -> np.ndarray:
    """Return (environments,), as `strays.measure` does."""
    some = (h[:: -(-len(h) // strays.MOST_ROWS)] for h in attempt.reading.groups)
    terms = (attempt.latents.noise_terms(h, e) for e, h in enumerate(some))
    return np.array([strays.measure(noise, attempt.structure.d) for noise in terms])


def has_strays(attempt: Attempt) -> bool:
    """Tell whether some intervention changes a mechanism that the model takes to be spared."""
    return bool(strays.ratios(attempt.evidence, _largest_misfits(attempt)).max() > 1)


def _wall(attempt: Attempt, nodes: list[np.ndarray]) -> fold.Wall | None:
    found, h = attempt.structure, fold.some_rows(attempt.reading.groups)
    back, parts = np.linalg.pinv(found.unmixing), []
    for start in range(0, len(h), TANGENT_ROWS):
        tangents = attempt.network.tangents(attempt.trained.params, h[start : start + TANGENT_ROWS])
        parts.append(back.T @ (tangents.swapaxes(1, 2) @ tangents) @ back)
    return fold.measure(
        nodes, (h - found.origin) @ found.unmixing.T, np.concatenate(parts), found.d
    )


def _unexplained(task: Task, attempt: Attempt) -> float | None:
    # It is a part of the decoder's error, so where that is small there is nothing to measure.
    if (attempt.evidence.reconstruction or 0) < 2 * unexplained.DOUBT:
        return None
    network, params = attempt.network, attempt.trained.params
    rows = np.concatenate(task.groups)
    x = task.feed.take(rows[:: -(-len(rows) // unexplained.ROWS)])
    return unexplained.measure(x, x - network.decode(params, network.encode(params, x)))


def scrutinised(task: Task, attempt: Attempt) -> Evidence:
    """Return the evidence on `attempt`, with more where it is a table's and has a decoder."""
    found, structure = attempt.evidence, attempt.structure
    if found.reconstruction is None or not task.recipe.searches or not found.active.any():
        return found
    nodes = [(h - structure.origin) @ structure.unmixing.T for h in attempt.reading.groups]
    # The networks stretch a held node's spike until it would pass for a drift, or a wall.
    held = bool(np.any(found.held))
    drift = invariance.measure(
        nodes, structure.target_matrix, (structure.adjacency != 0) & (not held)
    )
    closer = Scrutiny(_largest_misfits(attempt), drift, _unexplained(task, attempt))
    return replace(found, scrutiny=closer, wall=None if held else _wall(attempt, nodes))
