"""One fit, from a checked task to the model and its verdict."""

import numpy as np

from crl_jax.discover.structure import without_effects
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.search import find_attempts
from crl_jax.fitting.task import Task
from crl_jax.metrics import match, mcc
from crl_jax.model.generative import Model
from crl_jax.model.reach import find_reach
from crl_jax.verdict.finding import Case
from crl_jax.verdict.judge import judge


def fit_steps(task: Task) -> Steps[Model]:
    """Fit, and leave each training to whoever runs these steps: see `scheduler`."""
    best, *others = yield from find_attempts(task)
    structure, params = best.structure.denoised(best.reading), best.trained.params
    stability, agreements = _across_restarts(task, best, others)
    if not best.evidence.active.any():
        structure, stability = without_effects(structure), 0 * stability
    case = Case(
        evidence=best.evidence,
        labels=task.labels,
        d=structure.d,
        identified=structure.identified,
        intervention=task.arguments["intervention"],
        finds_targets=task.recipe.searches,
        caveat=task.recipe.caveat,
        agreements=agreements,
        diverged=task.n_restarts - 1 - len(others),
        leaks=task.leaks,
    )
    return Model(
        arguments=task.arguments,
        labels=task.labels,
        latents=best.latents.with_structure(structure),
        recipe=task.recipe,
        architecture=best.architecture,
        params=params,
        observation=task.feed.observation,
        reach=find_reach(best.network, params, structure.unmixing, np.vstack(best.held)),
        features=task.feed.source.names,
        stability=stability,
        diagnostics=judge(case),
        history=best.trained.history,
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
