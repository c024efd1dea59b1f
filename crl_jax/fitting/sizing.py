"""How many dimensions a representation gets: the fewest that leave nothing out."""

import math
import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from crl_jax.fitting.attempt import Attempt, attempt_of
from crl_jax.fitting.comparison import clearly_loses
from crl_jax.fitting.encoding import Encoded
from crl_jax.fitting.networks import WideRuns, train
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.task import Task

# The most context latents that are added unasked, and the most sizes that are tried.
MAX_CONTEXT, _MOST_SIZES = 16, 4
# Shares of signal. A dimension is spare below the first of a pair, and may be below the second. A
# noisy table's latents can be far fainter.
_HOLLOW, _THIN, _THIN_NOISY = 0.85, (0.85, 0.93), (0.7, 0.85)
Fit = TypeVar("Fit", Attempt, Encoded)


def _fewest(
    fit: Callable[[int], Steps[Fit | None]],
    sizes: tuple[int, int, int],
    lacks: Callable[[Fit, Fit | None], int],
    needs: Callable[[Fit], int],
) -> Steps[Fit | None]:
    """Narrow the size down from both sides.

    Args:
        sizes: The least, the first to try and the most.
        lacks: From a fit, and the smallest so far that lacked nothing, to the dimensions it lacks.
        needs: From a fit that lacks none to the dimensions that it seems to use.
    """
    (least, k, most), last, enough = sizes, None, None
    for _ in range(_MOST_SIZES):
        k = min(max(k, least), most)
        if (found := (yield from fit(k))) is None:
            break
        if more := lacks(last := found, enough):
            least, k = k + 1, k + more
        else:
            enough, most, k = found, k - 1, needs(found)
        if least > most or (enough and k > most):
            break
    return enough or last


def first_attempt(task: Task) -> Steps[Attempt]:
    """Train the recipe's networks, first with room for every latent, and read them as it does."""
    attempts, context = list[Attempt](), task.n_context or 0

    def fit(k: int) -> Steps[Attempt | None]:
        for encoded in (yield from train(task, k, needed=not attempts)):
            attempts.append(attempt_of(task, encoded))
            return attempts[-1]
        return None

    def lacks(lean: Attempt, roomy: Attempt | None) -> int:
        if task.n_context is not None:
            return 0
        if roomy is None or lean.encoded.missing:
            room = lean.structure.d + MAX_CONTEXT - lean.architecture.latents
            return max(min(lean.encoded.missing, room), 0)
        # A latent may be lost, or two be taken for one, which leaves a misfit.
        lost = lean.structure.d < roomy.structure.d and clearly_loses(lean.logits, roomy.logits)
        return int(lost or (lean.evidence.suspect and not roomy.evidence.suspect))

    def needs(found: Attempt) -> int:
        grown = any(one.architecture.latents < found.architecture.latents for one in attempts)
        return widest if grown or not found.evidence.active.any() else found.structure.d + context

    widest = math.prod(task.shape)
    if task.recipe.searches:
        sizes = 1, (task.n_latents or task.room) + context, widest
        first = yield from _fewest(fit, sizes, lacks, needs)
    else:
        first = yield from fit(task.n_latents or task.interventions)
    assert first is not None
    if (room := first.architecture.latents - first.structure.d) < context:
        warnings.warn(
            f"n_context={context}, but beside the {first.structure.d} latents found, "
            f"{first.architecture.latents} dimensions leave room for {room}.",
            stacklevel=1,
        )
    return first


def _signal(encoded: Encoded) -> np.ndarray:
    """Return (k,): the share of signal in each direction, the least first."""
    signal = encoded.reading.signal
    return np.ones(len(encoded.reading.whitener)) if signal is None else np.linalg.eigvalsh(signal)


def free_representation(runs: WideRuns, start: int) -> Steps[Encoded | None]:
    """Train as `runs.free` does. The size follows the signal, since no read-out is trusted yet."""
    task, signal = runs.task, _signal(runs.first)
    noisy, least = task.noise is not None, (task.n_latents or 1) + (task.n_context or 0)
    most, (thin, full) = (
        min(len(signal) + MAX_CONTEXT, math.prod(task.shape)),
        _THIN_NOISY if noisy else _THIN,
    )
    if not task.is_table or (task.n_latents and task.n_context is not None):
        least = most = len(signal)

    def lacks(lean: Encoded, roomy: Encoded | None) -> int:
        roomy = roomy or (runs.first if len(_signal(lean)) < len(signal) else None)
        return lean.missing or int(bool(roomy and clearly_loses(lean.logits, roomy.logits)))

    def needs(found: Encoded) -> int:
        own = _signal(found)
        halfway = ((own > _HOLLOW).sum() + (own > thin).sum() + 1) // 2
        return len(own) if own[0] > full else int(min(halfway, len(own) - 1))

    # A linear map's bends fill dimensions, and a network's spare ones are hollow.
    k = len(signal) if noisy else int((signal > _HOLLOW).sum())
    return _fewest(lambda k: runs.free(k, start), (least, k, most), lacks, needs)
