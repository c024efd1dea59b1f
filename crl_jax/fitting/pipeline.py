"""One fit, from a checked task to the model and its verdict."""

from dataclasses import replace
from functools import partial

import numpy as np

from crl_jax.discover import sharpen
from crl_jax.discover.moments import Moments
from crl_jax.discover.structure import Structure
from crl_jax.fitting.attempt import Attempt, examine
from crl_jax.fitting.combinations import with_combinations, without_derived
from crl_jax.fitting.escapers import draw_responders, has_escapers
from crl_jax.fitting.noisy import fit_noisy
from crl_jax.fitting.result import Result, assemble
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.scrutiny import scrutinised
from crl_jax.fitting.search import Search, find_attempts
from crl_jax.fitting.task import Task
from crl_jax.fitting.widening import Widening
from crl_jax.latents import AdditiveNoise
from crl_jax.metrics import match, mcc
from crl_jax.model.generative import Model
from crl_jax.model.reach import find_reach
from crl_jax.verdict.checks import unexplained
from crl_jax.verdict.evidence import Evidence

# Each training on the responders tells better who they are.
_ROUNDS_OF_ESCAPERS = 2


def fit_steps(task: Task) -> Steps[Model]:
    """Fit, and leave each training to whoever runs these steps: see `scheduler`."""
    fitted, model = yield from _fit_model(task)
    return with_combinations(task, fitted, model)


def _fit_model(task: Task) -> Steps[tuple[Task, Model]]:
    """Return the model, and the task that it is of: only the wider models fit combinations."""
    singles = without_derived(task)
    noisy, task = fit_noisy(singles), task if task.widens else singles
    if not (noisy and noisy.final):
        model = assemble(task, result := (yield from _fit_networks(task)))
        # Where the networks cannot follow the mixing, a linear map does no better.
        too_bent = isinstance(result.evidence, Evidence) and unexplained.is_found(result.evidence)
        if noisy is None or model.diagnostics.verdict != "failed" or too_bent:
            return task, model
        choice = f"{noisy.result.choice} The networks were tried, and failed their checks."
        return noisy.task, assemble(noisy.task, replace(noisy.result, choice=choice))
    task.hooks.warn_if_idle()
    return noisy.task, assemble(noisy.task, noisy.result)


def _attempts(task: Task, pilot: Attempt | None) -> Steps[tuple[list[Attempt], str]]:
    """Return the restarts, the best first, and why it has the model that it has."""
    if pilot is None or not task.widens:
        return (yield from find_attempts(task, pilot)), ""
    widening = Widening(task, pilot)
    attempts = yield from widening.attempts()
    return attempts, widening.account(attempts[0])


def _fit_networks(whole: Task) -> Steps[Result]:
    first = (yield from Search(whole).pilot()) if whole.recipe.searches else None
    task, pilot, responders, found = whole, first, None, None
    if pilot and has_escapers(whole, pilot):
        for _ in range(_ROUNDS_OF_ESCAPERS):
            task = (responders := draw_responders(whole, pilot)).task
            task.budget.allow_pilot()
            pilot = yield from Search(task).pilot()
        # A long tail can pass for escapers. Then the rows that are left fit no better.
        if task.widens and Widening(task, pilot).departs:
            found = yield from _attempts(whole, first)
            evidence = found[0][0].evidence
            if evidence.wider and evidence.flaw < max(pilot.evidence.flaw, evidence.usual_flaw):
                task, responders = whole, None
            else:
                found = None
    (best, *others), account = found or (yield from _attempts(task, pilot))

    shares, moments = np.ones(task.interventions), best.reading.moments
    choice = f"The networks of method={task.recipe.name!r}"
    if responders:
        choice += ", on the rows that responded, because some are like the control's"
    if responders and best.structure.hits is None:
        task, shares, moments = draw_responders(whole, best)
        best = examine(task, best.network, best.trained)
    elif responders:
        shares = responders.shares
        moments = Moments.of(whole.encode(best.network, best.trained.params))
    if task.arguments["mechanisms"] == "nonlinear" and not isinstance(best.latents, AdditiveNoise):
        # These networks cannot be trained under curves, so their latents stay as they are.
        fit = partial(AdditiveNoise.fit, read=task.recipe.read)
        best = examine(task, best.network, best.trained, fit)

    if task.budget.refused:
        account += " The search for a better model was ended at its limit of training."
    structure, stability, agreements = _across_restarts(task, best, others)
    return Result(
        network=best.network,
        trained=best.trained,
        latents=best.latents.with_structure(structure),
        moments=moments,
        p_values=best.p_values,
        shares=shares,
        reliability=best.reliability,
        stability=stability,
        evidence=scrutinised(task, best, structure),
        choice=f"{choice}. {account.strip()}".strip(),
        worth=best.worth,
        reach=find_reach(
            best.network, best.trained.params, structure.unmixing, np.vstack(best.held)
        ),
        agreements=tuple(agreements),
        reading=best.reading,
        diverged=task.n_restarts - 1 - len(others),
    )


def _finished(task: Task, attempt: Attempt) -> tuple[Structure, np.ndarray]:
    """Return the structure that a user gets of `attempt`, and its edges' stability (d, d)."""
    found, reading = attempt.structure, attempt.reading
    if sharpen.applies(found, reading):
        sharp = sharpen.sharpen(found, reading)
        return sharp.structure, sharp.stability(reading, task.seed)
    return found.denoised(reading), attempt.latents.stability(reading, task.recipe.read, task.seed)


def _across_restarts(
    task: Task, best: Attempt, others: list[Attempt]
) -> tuple[Structure, np.ndarray, list[float]]:
    """Return the best's structure, its edges' stability in all, and each other's MCC with it."""
    structure, stability = _finished(task, best)
    latents, agreements = best.structure.latents(best.held[0]), []
    for other in others:
        rival = other.structure.latents(other.held[0])
        ours, theirs = match(latents, rival)
        stability[np.ix_(ours, ours)] += _finished(task, other)[1][np.ix_(theirs, theirs)]
        agreements.append(mcc(latents, rival))
    return structure, stability / (1 + len(others)), agreements
