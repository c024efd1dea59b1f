"""One fit, from a checked task to the model and its verdict."""

from dataclasses import replace

import numpy as np

from crl_jax.fitting.attempt import Attempt, examine
from crl_jax.fitting.escapers import draw_responders, has_escapers
from crl_jax.fitting.noisy import fit_noisy
from crl_jax.fitting.result import Result, assemble
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.search import Search, find_attempts
from crl_jax.fitting.task import Task
from crl_jax.metrics import match, mcc
from crl_jax.model.generative import Model
from crl_jax.model.reach import find_reach

# Each training on the responders tells better who they are.
_ROUNDS_OF_ESCAPERS = 2


def fit_steps(task: Task) -> Steps[Model]:
    """Fit, and leave each training to whoever runs these steps: see `scheduler`."""
    noisy = fit_noisy(task)
    if not (noisy and noisy.final):
        model = assemble(task, (yield from _fit_networks(task)))
        if noisy is None or model.diagnostics.verdict != "failed":
            return model
        choice = f"{noisy.result.choice} The networks were tried, and failed their checks."
        return assemble(noisy.task, replace(noisy.result, choice=choice))
    return assemble(noisy.task, noisy.result)


def _fit_networks(task: Task) -> Steps[Result]:
    whole = task
    pilot = (yield from Search(task).pilot()) if task.recipe.searches else None
    escapes = False
    if pilot and (escapes := has_escapers(task, pilot)):
        for _ in range(_ROUNDS_OF_ESCAPERS):
            task = draw_responders(whole, pilot).task
            pilot = yield from Search(task).pilot()
    best, *others = yield from find_attempts(task, pilot)
    shares, moments = np.ones(task.interventions), best.reading.moments
    choice = f"The networks of method={task.recipe.name!r}"
    if escapes:
        task, shares, moments = draw_responders(whole, best)
        best = examine(task, best.network, best.trained)
        choice += ", on the rows that responded, because some are like the control's"

    structure, params = best.structure.denoised(best.reading), best.trained.params
    stability, agreements = _across_restarts(task, best, others)
    return Result(
        network=best.network,
        trained=best.trained,
        latents=best.latents.with_structure(structure),
        moments=moments,
        p_values=best.p_values,
        shares=shares,
        reliability=best.reliability,
        stability=stability,
        evidence=best.evidence,
        choice=f"{choice}.",
        reach=find_reach(best.network, params, structure.unmixing, np.vstack(best.held)),
        agreements=tuple(agreements),
        diverged=task.n_restarts - 1 - len(others),
    )


def _across_restarts(
    task: Task, best: Attempt, others: list[Attempt]
) -> tuple[np.ndarray, list[float]]:
    """Return the edges' stability over all restarts, and each other one's MCC with the best."""

    def shares(attempt: Attempt) -> np.ndarray:
        return attempt.latents.stability(attempt.reading, task.recipe.read, task.seed)

    latents, stability, agreements = best.structure.latents(best.held[0]), shares(best), []
    for other in others:
        rival = other.structure.latents(other.held[0])
        ours, theirs = match(latents, rival)
        stability[np.ix_(ours, ours)] += shares(other)[np.ix_(theirs, theirs)]
        agreements.append(mcc(latents, rival))
    return stability / (1 + len(others)), agreements
