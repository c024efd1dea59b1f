"""One fit, from a checked task to the model and its verdict."""

from dataclasses import replace

from crl_jax.fitting.adding import with_adding
from crl_jax.fitting.changes import with_changes
from crl_jax.fitting.combinations import with_combinations, without_derived
from crl_jax.fitting.completion import completed
from crl_jax.fitting.noisy import NoisyFit, fit_noisy
from crl_jax.fitting.result import Result, assemble, case_of, result_of
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.selection import Selection
from crl_jax.fitting.sizing import first_attempt
from crl_jax.fitting.task import Task
from crl_jax.model.generative import Model
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.judge import judge
from crl_jax.verdict.measures import unexplained


def fit_steps(task: Task) -> Steps[Model]:
    """Fit, and leave each training to whoever runs these steps: see `scheduler`."""
    fitted, result = yield from _fit(task)
    model, free = assemble(fitted, result)
    model = with_combinations(task, fitted, replace(model, joiner=task.joiner), free)
    if task.multiplexed:
        return completed(task, fitted, model)
    if task.is_table and model.network.decodes:
        model = with_changes(task, model)
    return with_adding(model, task.parts) if task.parts else model


def _fit(task: Task) -> Steps[tuple[Task, Result]]:
    """Return the result, and the task that it is of: only the wider models fit combinations."""
    singles = without_derived(task)
    noisy: NoisyFit | None = yield from fit_noisy(singles)
    if not (noisy and noisy.final):
        task = task if task.widens and task.is_table and task.cuts else singles
        result = yield from _fit_networks(task)
        # Where the networks cannot follow the mixing, a linear map does no better.
        too_bent = isinstance(result.evidence, Evidence) and unexplained.is_found(result.evidence)
        if too_bent or judge(case_of(task, result, result.structure)).verdict != "failed":
            return task, result
        if not (noisy := noisy or (yield from fit_noisy(singles, last_resort=True))):
            return task, result
        noisy = noisy.after("The networks were tried, and failed their checks.")
    task.hooks.warn_if_idle()
    return noisy.task, noisy.result


def _fit_networks(task: Task) -> Steps[Result]:
    selection = Selection(task, (yield from first_attempt(task)))
    yield from selection.search()
    attempts = yield from selection.restarts()
    choice = f"The networks of method={task.recipe.name!r}. {selection.account(attempts[0])}"
    return result_of(task, attempts, choice)
