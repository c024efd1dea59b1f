"""From a fit with linear Gaussian mechanisms to one with curves, other noise or held nodes."""

from functools import partial

import numpy as np

from crl_jax.discover.departures import find_departures
from crl_jax.discover.reading import Reading
from crl_jax.discover.skeleton import Skeleton
from crl_jax.discover.target_sets import find_target_sets
from crl_jax.fitting.attempt import Attempt, examine
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.search import Search
from crl_jax.fitting.task import Task
from crl_jax.fitting.wide_runs import rules_of, train_ordered
from crl_jax.latents.additive_noise import AdditiveNoise

# In nats a row. Curves that are read as lines pass for hits, and training cannot undo a false one.
_CLEAR_HIT = 0.1
# What curves or laws must gain, at the average node or at any one, once the networks no longer
# bend to hide them.
_NEEDED = (0.008, 0.025)
# No further round mends a flaw of this many nats per dimension.
_HOPELESS = 0.05
_ROUNDS = 4


def is_needed(attempt: Attempt) -> bool:
    """Tell whether a result of `bend` has what linear Gaussian mechanisms lack."""
    found = find_departures(attempt.reading, Skeleton.of(attempt.structure))
    return found.exceed(*_NEEDED) or bool(np.any(attempt.evidence.held))


def _first_skeleton(task: Task, attempt: Attempt, most: int | None) -> Skeleton:
    found, reading = attempt.structure, attempt.reading
    # Curves can also make two targets look like one, beside a context latent.
    if found.hits is None and found.d == len(found.origin):
        return Skeleton.of(found)
    rules = rules_of(task, reading, most)._replace(least_gain=_CLEAR_HIT)
    return find_target_sets(reading.moments, rules)


def read_bent(task: Task, reading: Reading, start: Skeleton, most: int | None) -> AdditiveNoise:
    """Fit the equations among the nodes of `start`, and choose the hits again under them."""
    flexible = task.arguments["mechanisms"] != "linear"
    found = AdditiveNoise.on(reading, start, flexible)
    gains = found.equations.cut_gains(found.skeleton.nodes(reading.groups[1:]))
    hits = rules_of(task, reading, most).choose(gains, reading.moments.size)
    # Of two nodes that are only hit together, either may look spared where it is not.
    before = found.skeleton.hits
    twins = (before[:, :, None] == before[:, None]).all(0).sum(1) > 1
    hits |= before & twins
    if (hits == before).all():
        return found
    return AdditiveNoise.on(reading, found.skeleton.with_hits(hits), flexible)


def bend(search: Search, start: Attempt) -> Steps[Attempt | None]:
    """Train on under an SCM: with every freedom until the hits stay, then with what was needed."""
    task, most, best = search.task, 1 if start.structure.hits is None else None, None
    skeleton = _first_skeleton(task, start, most)
    held, k = find_departures(start.reading, skeleton).held, len(skeleton.origin)
    curved = shaped = np.full(k, task.arguments["mechanisms"] != "linear")
    settled = False
    for _ in range(_ROUNDS):
        # A user who asked for curves gets them, whatever came before.
        if not task.budget.spend(1) and (best or task.arguments["mechanisms"] != "nonlinear"):
            break
        allowed = skeleton.allowed if settled else ~np.eye(k, dtype=bool) & skeleton.hits.any(0)
        freedom = {"allowed": allowed, "curved": curved, "shaped": shaped}
        if (trained := (yield from train_ordered(search, start, skeleton, held, freedom))) is None:
            break
        read = partial(read_bent, task, start=skeleton, most=most)
        best = start = examine(task, start.network, trained, read)
        if settled or best.evidence.flaw > _HOPELESS or not is_needed(best):
            break
        found = best.latents
        assert isinstance(found, AdditiveNoise)
        before, skeleton, held = skeleton, found.skeleton, found.equations.held
        if settled := np.array_equal(before.hits, skeleton.hits):
            curved, shaped = (
                curved & found.equations.curved.any(),
                shaped & found.equations.shaped.any(),
            )
    return best
