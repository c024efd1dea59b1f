"""What a candidate lacks, by its checks. That decides which candidate is tried next."""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis.changes import Changes, group_targets
from crl_jax.data.environments import MIN_ROWS
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.escapers import has_escapers
from crl_jax.fitting.task import Task
from crl_jax.infer.found import CLAMPED_SD
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.measures import spared

# The share of a noisy table's signal that may lie in curves which a linear map drops.
STRAIGHT = 0.04
# In nats per dimension. No curve or law makes a linear model misfit by so much.
_NOT_CURVES = 0.08
# The share of signal in a clean latent, and of an effect that error puts off its direction.
_CLEAN, _BEYOND_ONE = 0.99, 0.06


class Symptoms(NamedTuple):
    """A candidate passes if it has none.

    Attributes:
        hits: Its interventions seem to have further targets, or escapers.
        curves: Its mechanisms seem to be curved, or its noise of another law.
        clamps: An intervention all but freezes a latent, and the model does not allow for it.
        misfit: Held-out rows fit it less well than they do after a sound fit.
    """

    hits: bool
    curves: bool
    clamps: bool
    misfit: bool


def changes_more(found: Evidence, largest_misfits: np.ndarray) -> bool:
    """Tell whether some interventions change mechanisms that the model takes to be spared."""
    stray = spared.ratios(found, largest_misfits).max() > 1
    return bool(
        stray or (found.stands_out & (found.held_rows[1:] >= MIN_ROWS)).any() or found.blurred.any()
    )


def _freezes(attempt: Attempt) -> bool:
    found = attempt.structure
    spread = attempt.reading.moments.transform(found.unmixing[: found.d]).cov.diagonal(0, 1, 2)
    return bool((found.target_matrix & (spread[1:] < CLAMPED_SD**2)).any())


def mistakes_overlap(task: Task, attempt: Attempt) -> bool:
    """Tell whether its sets of targets may be single ones whose directions noise confuses.

    Those still change one direction each. Where the noise is known, the model allows for it.
    """
    found, reading, hits = attempt.structure, attempt.reading, attempt.structure.target_matrix
    signal = reading.signal_of(found.unmixing[: found.d])
    if task.noise is not None or task.parts or signal is None or hits.sum(1).max() < 2:
        return False
    # Noise shows only where there are features to spare.
    if len(found.origin) < task.shape[0] and signal.mean() > _CLEAN:
        return False
    changes = Changes(reading.moments.whitened())
    beyond = (1 - changes.gains.max(0) / changes.divergence)[hits.sum(1) > 1]
    if beyond.max() > max(_BEYOND_ONE, 4 * (1 - signal.mean())):
        return False
    # More directions than dimensions cannot all be single targets.
    directions = group_targets(changes, found.targets >= 0, limit=len(hits), exact=False).max() + 1
    return bool(directions <= len(found.origin))


def symptoms_of(task: Task, attempt: Attempt) -> Symptoms:
    """Find those for which the user's arguments allow a remedy."""
    found, wide, mechanisms = attempt.evidence, attempt.reader, task.arguments["mechanisms"]
    hits = task.allows_sets and changes_more(found, attempt.largest_misfits)
    hits = hits or found.bent > STRAIGHT
    if wide is None:
        hits = hits or bool(task.parts) or has_escapers(task, attempt)
    # An image's latents have too much error for a curve to be told from it.
    unasked = mechanisms == "auto" and task.is_table
    if mechanisms == "nonlinear" and not attempt.is_flexible:
        curves = True
    else:
        close = found.typical(found.misfit) < _NOT_CURVES and found.bent <= STRAIGHT
        # Curves pass for further targets, and are the cause that is left where nothing else helps.
        sets = attempt.structure.target_matrix.sum(1).max() > 1
        leeway = 1 if wide and (hits or sets or found.suspect) else found.leeway
        curves = unasked and task.cuts and close and attempt.departures.exceed(leeway)
    misfit = found.suspect and task.is_table
    return Symptoms(hits, curves, misfit and task.cuts and _freezes(attempt), misfit)
