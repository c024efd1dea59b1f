"""Which networks to train: sizing the representation, repairing bad optima, and restarts."""

from itertools import count

import numpy as np

from crl_jax.config import repair_plan
from crl_jax.discover.moments import Moments
from crl_jax.fitting.attempt import Attempt, examine
from crl_jax.fitting.starts import starter
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import DivergenceError, Trained, train_runs

MAX_CONTEXT = 16
# Folds seldom leave a flaw above this. Latents that are not Gaussian do.
_GROSS_FLAW = 0.05
# Repairs lean on the decoder, which has little to give where most of the variance is noise.
_MOSTLY_NOISE = 0.5


class _Search:
    def __init__(self, task: Task) -> None:
        self.task, self._serial = task, count()
        self.widest = task.shape[0] if task.is_table else task.interventions + MAX_CONTEXT

    def train(self, latents: int, runs: int = 1, repair: int = 0) -> list[Attempt]:
        task = self.task
        architecture, plan = task.design(latents)
        seeds = [(task.seed, next(self._serial)) for _ in range(runs)]
        plan = repair_plan(plan, repair) if repair else plan
        start = starter(task, architecture, repair)
        trained = train_runs(architecture, plan, task.feed, seeds, task.config, start)
        return [examine(task, architecture, one) for one in trained]

    def more(self, latents: int, runs: int = 1, repair: int = 0) -> list[Attempt]:
        """Train further attempts. With a result in hand, their divergence is no error."""
        try:
            return self.train(latents, runs, repair)
        except DivergenceError:
            return []

    def repaired(self, attempt: Attempt) -> Attempt:
        """Train again, differently, while that helps a fit that looks like a bad optimum."""
        if (attempt.evidence.reconstruction or 0) > _MOSTLY_NOISE:
            return attempt
        latents = attempt.architecture.latents
        # Some folds come back from every start, and a spare dimension lets them open.
        spare = self.task.n_context is None and latents < self._roomiest(attempt)
        for repair in range(1, self.task.config.max_repairs + 1):
            # Folds come from reconstruction, which images are not trained on.
            if not (attempt.evidence.suspect and self.task.is_table):
                break
            rivals = self.more(latents + (spare and repair > 1), repair=repair)
            # A gross flaw that survives is the data's own, and more training only bends the
            # latents to hide it.
            bound = max(_GROSS_FLAW, attempt.evidence.flaw / 2)
            rivals = [rival for rival in rivals if rival.evidence.flaw < bound]
            attempt = min([attempt, *rivals], key=_cost)
            if attempt.evidence.flaw > _GROSS_FLAW and not rivals:
                break
        return attempt

    def grown(self, attempt: Attempt) -> Attempt:
        """Add context latents while the decoder's residual shows that some are missing."""
        for _ in range(3):
            k = attempt.architecture.latents
            wanted = min(k + attempt.evidence.missing_dimensions, self._roomiest(attempt))
            if wanted <= k:
                break
            attempt = self.train(wanted)[0]
        return attempt

    def _roomiest(self, attempt: Attempt) -> int:
        return min(attempt.structure.d + MAX_CONTEXT, self.widest)

    def sized(self) -> Attempt:
        """Start with room for a latent per intervention, then keep only what the data needs."""
        task = self.task
        room = (task.n_latents or task.interventions) + (task.n_context or 0)
        pilot = self.train(min(room, self.widest))[0]
        if task.n_context is None:
            pilot = self.grown(pilot)
        needed = min(pilot.structure.d + (task.n_context or 0), self.widest)
        if not pilot.evidence.active.any():
            return pilot
        if needed >= min(room, pilot.architecture.latents):
            return self.repaired(pilot)
        lean = self.train(needed)[0]
        if task.n_context is not None:
            return self.repaired(lean)
        if needed + lean.evidence.missing_dimensions >= pilot.architecture.latents:
            return self.repaired(pilot)
        lean = self.repaired(self.grown(lean))
        if not lean.evidence.suspect:
            return lean
        # A lean fit that stays flawed may have lost a target, or rest on two taken for one.
        pilot = self.repaired(pilot)
        lost = lean.structure.d < pilot.structure.d
        return pilot if lost or pilot.evidence.flaw < lean.evidence.flaw else lean


def _cost(attempt: Attempt) -> float:
    return attempt.cost


def _project(task: Task) -> Attempt:
    """Project onto the leading principal subspace of the covariances within environments."""
    cov = Moments.of(list(task.sample(task.feed.train, 1 << 24))).cov.mean(0)
    basis = np.linalg.eigh(cov)[1][:, -task.interventions :].astype(np.float32)
    return examine(task, task.design(task.interventions)[0], Trained({"basis": basis}, {}))


def find_attempts(task: Task) -> list[Attempt]:
    """Return the restarts, the best on held-out rows first."""
    if task.method == "linear":
        return [_project(task)]
    search = _Search(task)
    if task.method != "hybrid":
        return sorted(
            search.train(task.n_latents or task.interventions, task.n_restarts), key=_cost
        )
    attempts = [search.sized()]
    if task.n_restarts > 1:
        attempts += search.more(attempts[0].architecture.latents, task.n_restarts - 1)
    return sorted(attempts, key=_cost)
