"""Which networks to train: sizing the representation, repairing bad optima, and restarts."""

import math
import warnings
from typing import Any

import numpy as np

from crl_jax.fitting.attempt import Attempt, examine
from crl_jax.fitting.comparison import loses_a_latent
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import DivergenceError, Run, Trained
from crl_jax.infer.plan import Plan
from crl_jax.model.network import Network
from crl_jax.recipes.start import Adjust, Start

# The most context latents that are added unasked.
MAX_CONTEXT = 16
# Folds seldom leave a misfit above this. Latents that are not Gaussian do.
_GROSS_MISFIT = 0.05
# Repairs lean on the decoder, which has little to give where most of the variance is noise.
_MOSTLY_NOISE = 0.5


def is_mostly_noise(attempt: Attempt) -> bool:
    return (attempt.evidence.reconstruction or 0) > _MOSTLY_NOISE


class Search:
    """`repairs` replaces the `Config`'s most."""

    def __init__(self, task: Task, repairs: int | None = None) -> None:
        self.task, self.widest = task, math.prod(task.shape)
        self._repairs = range(1, 1 + (task.config.max_repairs if repairs is None else repairs))

    def start(self, network: Network, repair: int) -> Adjust:
        """Return what sets the fresh parameters of `network`, for the recipe's `repair`-th."""
        task, hooks = self.task, self.task.hooks
        rows = task.sample_training, task.rows_of
        return task.recipe.start(
            Start(network.architecture, repair, task.seed, *rows, hooks.optimizer, hooks.begin)
        )

    def runs(
        self, network: Network, plan: Plan, adjust: Adjust, count: int = 1, builds_on: Any = ()
    ) -> list[Run]:
        """Return `count` trainings, each with a seed of its own."""
        task, seeds = (
            self.task,
            [(self.task.seed, next(self.task.budget.serial)) for _ in range(count)],
        )
        shared = network, plan, task.encoder_feed, task.config, task.hooks, adjust
        return [Run(*shared, task.has_own_code, seed, seeds[0], builds_on) for seed in seeds]

    def train(
        self, latents: int, runs: int = 1, repair: int = 0, needed: bool = True
    ) -> Steps[list[Attempt]]:
        """Return the attempts that did not diverge. Raise `DivergenceError` if all did.

        Args:
            needed: If not, there are none once the budget is spent.
        """
        task, recipe = self.task, self.task.recipe
        network, plan = task.design(latents)
        usual = plan.steps
        if repair and recipe.repair:
            plan = recipe.repair(plan, repair)
        if not task.budget.spend(runs * plan.steps / max(usual, 1)) and not needed:
            return []
        adjust = self.start(network, repair)
        if not recipe.trains:
            return [examine(task, network, Trained(adjust(network.parameter_shapes), {}))]
        results = yield self.runs(network, plan, adjust, runs)
        if all(isinstance(result, DivergenceError) for result in results):
            raise results[0]  # type: ignore[misc]
        return [examine(task, network, one) for one in results if isinstance(one, Trained)]

    def more(self, latents: int, runs: int = 1, repair: int = 0) -> Steps[list[Attempt]]:
        """Train further attempts. With a result in hand, their divergence is no error."""
        try:
            return (yield from self.train(latents, runs, repair, needed=False))
        except DivergenceError:
            return []

    def cost(self, attempt: Attempt) -> float:
        """Return a held-out loss by which attempts of one size are compared."""
        found, history = attempt.evidence, attempt.trained.history
        # Repairs change the weights of the loss, and with them the meaning of a method's score.
        if "held_out_score" in history and self.task.recipe.repair is None:
            return float(np.nanmin(history["held_out_score"]))
        misfit, error = found.dimensions * found.total_misfit, (found.reconstruction or 0) + 1e-3
        return attempt.contrast + misfit + 0.5 * math.log(error)

    def better(self, first: Attempt, second: Attempt) -> Attempt:
        """Choose between two attempts, which may differ in size."""
        if first.architecture.latents == second.architecture.latents:
            return min(first, second, key=self.cost)
        # A spare dimension always lowers the decoder's error, and misfits are measured in each
        # attempt's own space. Only the contrast scores the same thing whatever the size. But it
        # can be content with a fold, so a sound fit goes first.
        return min(first, second, key=lambda one: (one.evidence.suspect, one.contrast))

    def repaired(self, attempt: Attempt, repairs: range | None = None) -> Steps[Attempt]:
        """Train again, differently, while that helps a fit that looks like a bad optimum."""
        task, latents = self.task, attempt.architecture.latents
        # Folds come from reconstruction, which images are not trained on.
        repairable = task.recipe.repair is not None and task.is_table
        if not repairable or is_mostly_noise(attempt):
            return attempt
        # Some folds come back from every start, and a spare dimension lets them open.
        spare = (
            task.recipe.searches and task.n_context is None and latents < self._roomiest(attempt)
        )
        for repair in self._repairs if repairs is None else repairs:
            if not attempt.evidence.suspect:
                break
            rivals = yield from self.more(latents + (spare and repair > 1), repair=repair)
            # A gross misfit that survives is the data's own, and more training only bends the
            # latents to hide it.
            if rivals and rivals[0].evidence.total_misfit < max(
                _GROSS_MISFIT, attempt.evidence.total_misfit / 2
            ):
                attempt = self.better(attempt, rivals[0])
            elif attempt.evidence.total_misfit > _GROSS_MISFIT:
                break
        return attempt

    def grown(self, attempt: Attempt) -> Steps[Attempt]:
        """Add context latents while the decoder's residual shows that some are missing."""
        for _ in range(3):
            k = attempt.architecture.latents
            wanted = min(k + attempt.evidence.missing_dimensions, self._roomiest(attempt))
            if wanted <= k or not (wider := (yield from self.more(wanted))):
                break
            (attempt,) = wider
        return attempt

    def _roomiest(self, attempt: Attempt) -> int:
        return min(attempt.structure.d + MAX_CONTEXT, self.widest)

    @property
    def room(self) -> int:
        return (self.task.n_latents or self.task.room) + (self.task.n_context or 0)

    def sized(self) -> Steps[Attempt]:
        """Train with room for every latent, and keep only the dimensions that the data needs."""
        task, room = self.task, self.room
        (pilot,) = yield from self.train(min(room, self.widest))
        if task.n_context is None:
            pilot = yield from self.grown(pilot)
        if not pilot.evidence.active.any():
            return pilot
        needed = pilot.structure.d + (task.n_context or 0)
        shrinks = needed < min(room, pilot.architecture.latents)
        if not (shrinks and (leaner := (yield from self.more(needed)))):
            return (yield from self.repaired(pilot))
        (lean,) = leaner
        # Spare dimensions take up curves, along which many interventions on one latent part ways.
        while task.room < task.interventions and lean.structure.d + (task.n_context or 0) < needed:
            needed = lean.structure.d + (task.n_context or 0)
            (lean,) = (yield from self.more(needed)) or [lean]
        if task.n_context is not None:
            return (yield from self.repaired(lean))
        if needed + lean.evidence.missing_dimensions >= pilot.architecture.latents:
            return (yield from self.repaired(pilot))
        lean = yield from self.repaired((yield from self.grown(lean)))
        if not (lean.evidence.suspect or loses_a_latent(lean, pilot)):
            return lean
        # A lean fit that still misfits may have lost a target, or rest on two taken for one.
        pilot = yield from self.repaired(pilot)
        return pilot if lean.structure.d < pilot.structure.d else self.better(lean, pilot)


def find_attempts(task: Task, alone: bool = False) -> Steps[list[Attempt]]:
    """Return the restarts that did not diverge, the best on held-out rows first.

    Args:
        alone: Leave the repairs and the restarts to the caller.
    """
    search, restarts = Search(task, 0 if alone else None), 1 if alone else task.n_restarts
    if not task.recipe.searches:
        task.budget.allow_restarts(restarts - 1)
        attempts = yield from search.train(task.n_latents or task.interventions, restarts)
        best, *others = sorted(attempts, key=search.cost)
        return [(yield from search.repaired(best)), *others]
    first = yield from search.sized()
    context = first.architecture.latents - first.structure.d
    if task.n_context is not None and context < task.n_context:
        warnings.warn(
            f"n_context={task.n_context}, but beside the {first.structure.d} latents found, "
            f"{first.architecture.latents} dimensions leave room for {context}.",
            stacklevel=1,
        )
    if restarts == 1:
        return [first]
    task.budget.allow_restarts(restarts - 1)
    others = yield from search.more(first.architecture.latents, restarts - 1)
    # Restarts get no repairs, so one that would need them must not displace a sound fit.
    return sorted([first, *others], key=lambda one: (one.evidence.suspect, search.cost(one)))
