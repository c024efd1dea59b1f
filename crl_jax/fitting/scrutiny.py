"""A closer look at the attempt that was chosen, on all rows. It is too slow for every attempt."""

from dataclasses import replace

import numpy as np

from crl_jax.discover.structure import Structure
from crl_jax.discover.undecided import wrong_entries
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.known import settled
from crl_jax.fitting.task import Task
from crl_jax.support.spacing import spaced
from crl_jax.verdict.checks import fold, invariance, joint_skew, unexplained
from crl_jax.verdict.evidence import Evidence, Scrutiny

# Of the representation. The checks copy it a few times, in double precision.
_MOST_VALUES = 20_000_000


def _wall(attempt: Attempt, nodes: list[np.ndarray]) -> fold.Wall | None:
    found, h = attempt.structure, fold.some_rows(attempt.reading.groups)
    back = np.linalg.pinv(found.unmixing)
    grams = (back.T @ (t.T @ t) @ back for t in attempt.network.tangents(attempt.trained.params, h))
    metric = np.fromiter(grams, np.dtype((float, back.shape)), len(h))
    return fold.measure(nodes, found.nodes(h), metric, found.d)


def _unexplained(task: Task, attempt: Attempt) -> float | None:
    # It is a part of the decoder's error, so where that is small there is nothing to measure.
    if task.noise is not None or (attempt.evidence.reconstruction or 0) < 2 * unexplained.DOUBT:
        return None
    network, params = attempt.network, attempt.trained.params
    rows = np.concatenate(task.groups)
    x = task.encoder_feed.take(spaced(rows, unexplained.ROWS))
    x, h = network.scaled(x), network.encode(params, x)
    return unexplained.measure(x, x - network.decode(params, h))


def _undecided(task: Task, attempt: Attempt, found: Structure) -> np.ndarray | None:
    # A threshold that the user chose says nothing of the scores' error.
    if found.identified != "graph" or found.given or task.config.edge_threshold is not None:
        return None
    return wrong_entries(found, attempt.reading) * ~settled(task, found)


def scrutinised(task: Task, attempt: Attempt, final: Structure) -> Evidence:
    """Return the evidence on `attempt`, with more where it is a table's and has a decoder.

    Args:
        final: The structure that the user gets.
    """
    found, structure = attempt.evidence, attempt.structure
    if found.reconstruction is None or not task.recipe.searches or not found.active.any():
        return found
    stride = -(-sum(h.size for h in attempt.reading.groups) // _MOST_VALUES)
    nodes = [structure.nodes(h[::stride]) for h in attempt.reading.groups]
    # The networks stretch a clamped node's spike until it would pass for a drift, or a wall.
    clamped, (clean, terms), d = bool(np.any(found.clamped)), attempt.explained, structure.d
    edges = (structure.adjacency != 0) & (not clamped)
    closer = Scrutiny(
        largest=attempt.largest_misfits,
        drift=invariance.measure(clean, structure.target_matrix, edges),
        unexplained=_unexplained(task, attempt),
        undecided=_undecided(task, attempt, final),
        skew=None if clamped else joint_skew.measure([noise[:, :d] for noise in terms]),
    )
    blurred = found.blurred & final.crosstalk.blurred[final.targets]
    wall = None if clamped else _wall(attempt, nodes)
    return replace(found, blurred=blurred, scrutiny=closer, wall=wall)
