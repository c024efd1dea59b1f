"""A closer look at the attempt that was chosen, on all rows. It is too slow for every attempt."""

from dataclasses import replace
from functools import partial

import numpy as np

from crl_jax.discover.structure import Structure
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.known import settled
from crl_jax.fitting.task import Task
from crl_jax.infer.moments import unit
from crl_jax.support.spacing import spaced
from crl_jax.verdict.evidence import AllRows, Evidence
from crl_jax.verdict.measures import drift, fold, skew, uncut, unexplained
from crl_jax.verdict.measures.undecided import backward, wrong_entries

# Of the representation. The checks copy it a few times, in double precision.
_MOST_VALUES = 20_000_000
# The least cosine of two shifts that agree.
_ALIKE = 0.9
_SLOTS, _SLOT_ROWS = 48, 512


def _drawn(attempt: Attempt) -> np.ndarray:
    """Draw nodes (rows, k) from the model, with each environment's share of the rows."""
    found, size, rng = attempt.structure, attempt.reading.moments.size, np.random.default_rng(0)
    ends = np.cumsum(size[1:] * attempt.shares) / size.sum()
    # Past the last end lie the controls and the escapers.
    slots = np.searchsorted(ends, (np.arange(_SLOTS) + 0.5) / _SLOTS).tolist()
    drawn = (found.density.sample(rng, _SLOT_ROWS, [e] * (e < len(ends))) for e in slots)
    return found.nodes(np.concatenate(list(drawn)))


def _boundary(attempt: Attempt, nodes: list[np.ndarray]) -> fold.Boundary | None:
    found, h = attempt.structure, fold.some_rows(attempt.reading.groups)
    back = np.linalg.pinv(found.unmixing)
    grams = (back.T @ (t.T @ t) @ back for t in attempt.network.tangents(attempt.trained.params, h))
    metric = np.fromiter(grams, np.dtype((float, back.shape)), len(h))
    # A learned law of noise would copy a boundary.
    draw = None if attempt.evidence.shaped else partial(_drawn, attempt)
    return fold.measure(nodes, found.nodes(h), metric, found.d, draw)


def _unexplained(task: Task, attempt: Attempt) -> float | None:
    # It is a part of the decoder's error, so where that is small there is nothing to measure.
    if task.noise is not None or (attempt.evidence.reconstruction or 0) < 2 * unexplained.DOUBT:
        return None
    network, params = attempt.network, attempt.trained.params
    rows = np.concatenate(task.groups)
    x = task.encoder_feed.take(spaced(rows, unexplained.ROWS))
    x, h = network.scaled(x), network.encode(params, x)
    return float(unexplained.measure(x, x - network.decode(params, h)))


def _undecided(task: Task, found: Structure) -> np.ndarray | None:
    # A threshold that the user chose says nothing of the scores' error.
    if (
        found.identified != "graph"
        or found.stability is None
        or task.config.edge_threshold is not None
    ):
        return None
    return wrong_entries(found) * ~settled(task, found)


def _unlike(task: Task, attempt: Attempt) -> np.ndarray | None:
    found, acting = attempt.structure, attempt.structure.targets >= 0
    # With a dimension for each intervention, only their shifts speak for sharing one.
    if task.n_latents or acting.sum() > len(found.origin):
        return None
    shifts, hits = unit(attempt.reading.moments.whitened().mean[1:]), found.target_matrix
    # Interventions on one set of latents may shift each by any amount.
    fellows = (hits[:, None] == hits).all(-1) & (hits.sum(1) == 1) & ~np.eye(len(hits), dtype=bool)
    return (fellows & (shifts @ shifts.T < _ALIKE)).any(1)


def with_all_rows(task: Task, attempt: Attempt) -> Evidence:
    """Return the evidence on `attempt`, with more where it is a table's and has a decoder."""
    found, structure = attempt.evidence, attempt.structure
    if found.reconstruction is None or not task.recipe.searches or not found.active.any():
        return found
    stride = -(-sum(h.size for h in attempt.reading.groups) // _MOST_VALUES)
    nodes = [structure.nodes(h[::stride]) for h in attempt.reading.groups]
    # The networks stretch a clamped node's spike until it would pass for a drift, or a boundary.
    clamped, (clean, terms), d = bool(np.any(found.clamped)), attempt.explained, structure.d
    edges = (structure.adjacency != 0) & (not clamped)
    closer = AllRows(
        largest=attempt.largest_misfits,
        drift=drift.measure(clean, structure.target_matrix, edges),
        unexplained=_unexplained(task, attempt),
        undecided=_undecided(task, structure),
        skew=None if clamped else skew.measure([noise[:, :d] for noise in terms]),
        unlike=_unlike(task, attempt),
    )
    straight = structure.effects is not None or (found.shaped and not structure.density.scm.curves)
    if structure.identified == "graph" and straight and not clamped:
        rows = np.minimum(found.rows, [len(z) for z in clean])
        variances = np.array([z.var(0) if len(z) else np.ones(z.shape[1]) for z in clean])
        kept = uncut.measure(variances, rows, structure.target_matrix, structure.adjacency != 0)
        closer = closer._replace(backward=backward(structure, found.leeway), uncut=kept)
    boundary = None if clamped else _boundary(attempt, nodes)
    return replace(found, all_rows=closer, boundary=boundary)
