"""The ways to a representation: the recipe's training, those under wider heads, a linear map."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from crl_jax.discover.read_out import ReadOut
from crl_jax.fitting.encoding import Encoded, encode
from crl_jax.fitting.meanwhile import meanwhile
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.fitting.trainer import Run, Trained
from crl_jax.infer.found import Found
from crl_jax.infer.likelihood import Freedom, Setting, first_parameters
from crl_jax.infer.plan import Plan, going_on, wider
from crl_jax.infer.refine import Refining, head_of
from crl_jax.methods.base import Params
from crl_jax.methods.hybrid import FreeHybrid
from crl_jax.model.network import Network
from crl_jax.recipes.start import Adjust, Start
from crl_jax.support.either import library
from crl_jax.support.spacing import spaced


def _start(task: Task, network: Network, repair: int) -> Adjust:
    """Return what sets the fresh parameters of `network`, for the recipe's `repair`-th."""
    given = task.seed, task.sample_training, task.rows_of, task.hooks.optimizer, task.hooks.begin
    return task.recipe.start(Start(network.architecture, repair, *given))


def _run(task: Task, network: Network, plan: Plan, adjust: Adjust, **more: Any) -> Run:
    shared = task.encoder_feed, task.config, task.hooks, adjust, task.has_own_code
    return Run(network, plan, *shared, (task.seed, next(task.budget.serial)), **more)


def _repaired(task: Task, usual: Plan, repair: int) -> tuple[Plan, float]:
    """Return the plan of that repair, and what it costs in usual trainings."""
    plan = task.recipe.repair(usual, repair) if repair and task.recipe.repair else usual
    return plan, plan.steps / max(usual.steps, 1)


def train(
    task: Task, k: int, count: int = 1, repair: int = 0, needed: bool = False
) -> Steps[list[Encoded]]:
    """Train `count` of the recipe's networks, of `k` dimensions. Leave out those that diverge.

    Args:
        needed: There is no fit yet, so the budget does not hold, and divergence is an error.
    """
    network, usual = task.design(k, first=not repair)
    plan, cost = _repaired(task, usual, repair)
    if not (task.budget.spend(count * cost) or needed):
        return []
    adjust = _start(task, network, repair)
    if not task.recipe.trains:
        return [encode(task, network, Trained(adjust(network.parameter_shapes), {}))]
    with meanwhile(task, network) if needed else nullcontext():
        results = yield [_run(task, network, plan, adjust) for _ in range(count)]
    if needed and not isinstance(results[0], Trained):
        raise results[0]
    return [encode(task, network, one) for one in results if isinstance(one, Trained)]


def may_lack_steps(plan: Plan, trained: Trained) -> bool:
    """Tell whether a training was cut short, or went on gaining for longer than most."""
    length, least, most = plan.schedule
    return least < most and not trained.history["step"][-1] == length * least >= plan.steps


def continued(task: Task, start: Encoded) -> Steps[Encoded | None]:
    """Go on from the networks of `start`, if they may only lack steps."""
    network, usual = task.design(start.network.architecture.latents, first=True)
    if not (may_lack_steps(usual, start.trained) and task.budget.spend(1)):
        return None
    plan, params = going_on(usual), start.trained.params
    (trained,) = yield [_run(task, network, plan, lambda _: params, builds_on=params)]
    return encode(task, network, trained) if isinstance(trained, Trained) else None


def beside_a_plane(rows: Any, residual: Any, k: int) -> Any:
    """Tell whether `rows` (rows, features) leave every `k` dimensions by more than `residual`."""
    rows = rows - rows.mean(0)
    beside = library(rows).linalg.eigvalsh(rows.T @ rows / (len(rows) - 1))[:-k]
    return beside.sum() > (residual**2).mean(0).sum()


def linear_map(task: Task, like: Encoded) -> Encoded | None:
    """Return the hybrid's linear start, untrained, if a plane holds the rows as well as `like`."""
    if like.rebuilt is None:
        return None
    rows, h, residual = like.rebuilt
    if beside_a_plane(rows, residual, h.shape[1]):
        return None
    params = _start(task, like.network, 1)(like.network.blank_parameters())
    return encode(task, like.network, like.trained._replace(params=params), like)


@lru_cache(maxsize=32)
def _with_head(network: Network, method: Callable[..., Any], **more: Any) -> Network:
    usual = network.method
    parts = usual.encoder, usual.decoder, usual.interventions, usual.smooth
    return Network(method(*parts, **more), network.architecture)


class WideRuns:
    """Trains on the control and the interventions that act in `first`, and encodes all rows."""

    def __init__(self, task: Task, first: Encoded) -> None:
        self.task, self.first, self.diverged = task, first, False

    @cached_property
    def _acting(self) -> Task:
        chosen = spaced(ReadOut(self.first.reading).environments, MOST_WIDENED + 1)
        acting = np.isin(np.arange(self.task.interventions + 1), chosen)
        return self.task if acting.all() else self.task.of_environments(acting)

    def _design(self, k: int) -> tuple[Network, Plan]:
        network, plan = self._acting.design(k)
        return network, wider(plan) if self.task.is_table and self.task.noise is None else plan

    def _train(self, network: Network, run: Run) -> Steps[Encoded | None]:
        """Return what `run` makes of the parameters of `network`, or None if it diverges."""
        (trained,) = yield [replace(run, once=True)]
        if not isinstance(trained, Trained):
            self.diverged = True
            return None
        # Only training needs a head, so the model's stays blank.
        params = trained.params | {"head": network.blank_parameters()["head"]}
        return encode(self.task, network, trained._replace(params=params), self.first)

    def free(self, k: int, start: int, repair: int = 0) -> Steps[Encoded | None]:
        """Train with a Gaussian for each environment. `start` and `repair` count repairs."""
        (network, usual), task = self._design(k), self._acting
        plan, cost = _repaired(task, usual, repair)
        if not task.budget.spend(cost):
            return None
        run = _run(task, _with_head(network, FreeHybrid), plan, _start(task, network, start))
        return (yield from self._train(network, run))

    def refined(self, start: Encoded, reader: ReadOut, found: Found) -> Steps[Encoded | None]:
        """Go on from the networks of `start`, under what `reader` has `found` in them."""
        setting, (network, plan) = (
            Setting.of(reader.moments, found),
            self._design(len(found.origin)),
        )
        freedom, clamped = Freedom.of(found, reader.rules().flexible), found.clamped
        head = head_of(first_parameters(found, setting), freedom, setting, clamped)

        def adjust(_: Params) -> Params:
            return start.trained.params | {"head": jax.tree.map(np.float32, head)}

        trainee = _with_head(network, Refining, guesses=reader.guesses, clamps=bool(clamped.any()))
        run = _run(self._acting, trainee, plan, adjust, builds_on=(start.trained.params, freedom))
        return (yield from self._train(network, run))
