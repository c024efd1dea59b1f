"""The fit of a table that is largely noise. Its factors take the place of its features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crl_jax.analysis import effects
from crl_jax.analysis.agreement import beyond_the_rest
from crl_jax.analysis.factors import MOST_FACTORS
from crl_jax.data.source import Source
from crl_jax.discover.programmes import Programmes, read_programmes
from crl_jax.discover.read_out import ReadOut
from crl_jax.discover.reading import Reading
from crl_jax.discover.shift_graph import are_distinct
from crl_jax.discover.structure import Structure
from crl_jax.fitting.attempt import Attempt, attempt_of
from crl_jax.fitting.encoding import encode
from crl_jax.fitting.factoring import (
    LEAST_SIGNAL,
    LITTLE_NOISE,
    MOSTLY_NOISE,
    Factoring,
    Scores,
    factor,
    noise_share,
)
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.networks import train
from crl_jax.fitting.probe import Probe
from crl_jax.fitting.result import Result, names_of, result_of
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.selection import Selection
from crl_jax.fitting.symptoms import STRAIGHT
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Trained
from crl_jax.model.network import Network, network_of
from crl_jax.observations.adjustment import Adjustment
from crl_jax.observations.continuous import Continuous
from crl_jax.observations.paired import AsGiven
from crl_jax.recipes import Architecture
from crl_jax.verdict.evidence import NoisyEvidence
from crl_jax.verdict.finding import listed

# For a graph from covariances: the most misfit, and the largest share of faint latents.
_MOST_MISFIT, _MOST_FAINT = 0.05, 0.25
_FEATURES_A_FACTOR, _NO_SIGNAL, _AMPLE_SIGNAL = 3, 0.15, 0.6
_FAINT = "within the control, {} vary too little beyond measurement noise"
_FAR = "the interventions lead far beyond what the control varies by"


class NoisyFit(NamedTuple):
    """A fit of the factors, and whether it is `final`. If not, it stands in for failed networks."""

    task: Task
    result: Result
    final: bool

    def after(self, note: str) -> "NoisyFit":
        return self._replace(result=replace(self.result, choice=f"{self.result.choice} {note}"))


def _with_features(task: Task) -> Task:
    """Return the task on a wide table's features, since components have no noise of their own."""
    feed = task.feed
    if not isinstance(feed.observation, Continuous) or feed.observation.columns.basis is None:
        return task
    observation = feed.observation.narrowed(feed.source)
    adjustment = feed.adjustment and Adjustment.fit(
        feed.adjustment.covariates, feed.source, task.environments, observation
    )
    split = feed.train, feed.held, task.config.device_bytes
    return replace(task, feed=Feed(feed.source, observation, adjustment, *split))


def _on_scores(task: Task, factoring: Factoring, scores: Scores) -> Task:
    """Return the task whose features are `scores`."""
    h = np.zeros((task.feed.source.shape[0], len(scores.loadings)), np.float32)
    h[np.concatenate(task.environments.rows)] = np.concatenate(scores.groups)
    split = task.feed.train, task.feed.held, task.config.device_bytes
    feed = Feed(Source(h), AsGiven(h.shape[1:]), None, *split)  # type: ignore[arg-type]
    # Scores depend on a machine's rounding, and a checkpoint must not.
    feed.digest = task.feed.digest
    found = replace(task, feed=feed, noise=scores.noise, bent=factoring.bent)
    vars(found)["probe"] = Probe(factoring.tests.p_values, h.shape[1])
    return found


def _linear_map(task: Task, k: int) -> Network:
    sizes = Architecture(task.recipe.name, "factors", task.shape, k, task.interventions, 0, 0)
    return network_of(task.recipe.build, sizes)


def _maps(task: Task, scores: Scores) -> tuple[Network, Trained]:
    params = {"scores": scores.weights, "loadings": scores.loadings}
    return _linear_map(task, len(scores.loadings)), Trained(params, {})


def _programmes(task: Task, factoring: Factoring, found: Programmes, why: str) -> Result:
    moments, p_values = factoring.moments, factoring.tests.p_values
    evidence = NoisyEvidence(
        active=effects.q_values(p_values) < 0.05,
        certain=effects.certain(p_values),
        targets=found.structure.targets,
        fit=found.grouping.fit,
        reliability=found.reliability,
        bent=factoring.bent,
        no_graph=why,
    )
    return Result(
        *_maps(task, factoring.linear),
        structure=found.structure,
        moments=moments,
        p_values=p_values,
        shares=found.responses.share,
        reliability=found.reliability,
        evidence=evidence,
        choice="",
        worth=factoring.worth,
    )


def _linear_attempt(task: Task, factoring: Factoring) -> tuple[Task, Attempt]:
    """Read an SCM from the linear scores. They are their own features, so nothing is left out."""
    task = _on_scores(task, factoring, factoring.linear)
    eye = np.eye(task.shape[0], dtype=np.float32)
    encoded = encode(task, *_maps(task, Scores(eye, eye, [], eye)))
    return task, attempt_of(task, encoded, ReadOut(encoded.seen))


def _select(task: Task, factoring: Factoring, searches: bool) -> Steps[tuple[Result, bool]]:
    """Return the best SCM, for the task's own features, and whether it passes the checks."""
    wide = _on_scores(task, factoring, factoring.wide)
    own, first = _linear_attempt(task, factoring)
    if searches and task.has_own_networks:
        (encoded,) = yield from train(wide, own.shape[0], needed=True)
        first = attempt_of(wide, encoded, ReadOut(encoded.seen))
    selection = Selection(wide, first)
    if searches and first.structure.identified != "span":
        yield from selection.search()
    attempts = yield from selection.restarts()
    network, trained = (best := attempts[0]).network, best.trained
    if linear := network.architecture.encoder == "factors":
        result, maps = result_of(own, attempts, ""), _maps(task, factoring.linear)
        result = replace(result, moments=factoring.moments)
    else:
        sizes = replace(network.architecture, shape=task.shape, factors=wide.shape[0])
        params = _maps(task, factoring.wide)[1].params | {"networks": trained.params}
        maps = network_of(task.recipe.build, sizes), trained._replace(params=params)
        result = result_of(wide, attempts, "")
    choice = f"{selection.account(best)} {result.choice}"
    if linear and selection.tried:
        outcome = "diverged" if selection.runs.diverged else "did no better on held-out rows"
        choice += f" Networks on the factors were tried, and {outcome}."
    result = replace(result, network=maps[0], trained=maps[1], choice=choice, reach=None)
    return result, selection.passes(best)


def _too_faint(names: list[str], signal: np.ndarray) -> list[str]:
    return [name for name, own in zip(names, signal, strict=True) if not own >= LEAST_SIGNAL]


def _with_fewer(task: Task, read: Structure, programmes: int, factoring: Factoring) -> Task | None:
    """Return the task to read again, if a bend was `read` as a latent beyond the `programmes`.

    Those may be too few, but not if their features tell them apart, nor for sets of targets.
    """
    if read.d <= programmes or task.n_latents or (acting := factoring.tests.acting) is None:
        return None
    sets = task.max_targets is None and read.target_matrix.sum(1).max() > 1
    single = replace(task, arguments=task.arguments | {"max_targets": 1}) if sets else None
    return (
        replace(single or task, n_latents=programmes) if are_distinct(acting.profiles) else single
    )


def _lacks_a_latent(read: Structure, programmes: Structure, factoring: Factoring) -> bool:
    """Tell whether a programme with features of its own was `read` as several other latents.

    A cause that hardly varies has no covariance, and passes for its effects being hit together.
    """
    hits, acting, mean = programmes.target_matrix, factoring.tests.acting, factoring.moments.mean
    several = (read.target_matrix.sum(1) > 1) @ (1 * hits) > hits.sum(0) / 2
    if acting is None or read.d >= programmes.d or not several.any():
        return False
    amounts = (mean[1:] - mean[0]) @ programmes.unmixing[: programmes.d].T * hits
    pooled = acting.profiles.mixed(amounts[acting.which].T, acting.shared)
    return any(beyond_the_rest(pooled, j) for j in np.flatnonzero(several).tolist())


def _why_no_graph(task: Task, result: Result) -> str | None:
    found = result.evidence
    assert not isinstance(found, NoisyEvidence) and result.reliability is not None
    names = names_of(task, result.structure, result.moments)
    if len(faint := _too_faint(names, result.reliability**2)) > _MOST_FAINT * len(names):
        return _FAINT.format(listed(faint))
    if (
        not (misfit := found.typical(found.misfit))
        < _MOST_MISFIT + found.allowance + found.estimation
    ):
        return f"the interventions do not each change their targets alone (misfit {misfit:.3f})"
    if result.structure.identified == "span":
        return "the interventions are pure shifts, which leave the covariance as it was"
    return None


def fit_noisy(task: Task, last_resort: bool = False) -> Steps[NoisyFit | None]:
    """Fit the factors, or return None where the features suit the task better.

    Args:
        last_resort: Networks on the features have failed.
    """
    if not (task.is_table and task.encoder == "mlp" and task.recipe.yields_to_factors):
        return None
    task = _with_features(task)
    if task.shape[0] < 3 or ((share := noise_share(task)) < LITTLE_NOISE and not task.is_mixed):
        return None
    final = task.arguments["normalize"] == "counts" or share > MOSTLY_NOISE or task.is_mixed
    if task.has_own_networks and not final:
        return None
    factoring = factor(task)
    # The bends of a clean table pass for noise where there is no room for them among the factors.
    room = min(task.shape[0] / _FEATURES_A_FACTOR, MOST_FACTORS - 1)
    searches = final or len(factoring.wide.loadings) <= room
    if not (searches or last_resort) and factoring.bent > STRAIGHT:
        return None
    groups, moments = factoring.linear.groups, factoring.moments
    reading = Reading(groups, moments, n_latents=task.n_latents, config=task.config)
    found = read_programmes(reading, factoring.tests)
    names, passes = names_of(task, found.structure, factoring.moments), False
    faint = _too_faint(names, found.signal)
    why: str | None = _FAINT.format(listed(faint)) if faint else _FAR
    # Between clusters that lie far apart, networks can bend the latents as they like.
    far = factoring.far and not task.has_own_networks
    # A bend can pass for a faint programme, so a few are no reason not to try.
    hopeful = len(faint) <= _MOST_FAINT * len(names)
    hopeful &= found.signal.min() > (_AMPLE_SIGNAL if far else _NO_SIGNAL)
    if task.is_mixed:
        why = "the rows' covariances also hold what their other interventions do"
    elif not effects.certain(factoring.tests.p_values).any():
        why = "no intervention has a clear effect"
    elif hopeful:
        result, passes = yield from _select(task, factoring, searches := searches and not far)
        if again := _with_fewer(task, result.structure, found.structure.d, factoring):
            result, passes = yield from _select(again, factoring, searches)
        why = _why_no_graph(task, result)
        if _lacks_a_latent(result.structure, found.structure, factoring):
            why = why or "some interventions move a latent that the covariances do not show"
        if far and not (passes and result.structure.d >= found.structure.d):
            why = why or _FAR
        passes = passes or searches
    if why:
        result, passes = _programmes(task, factoring, found, why), False
        # Only an SCM has a use for these.
        usual = {"max_targets": ("auto", 1), "mechanisms": ("auto", "linear"), "n_restarts": (1,)}
        if idle := [name for name, values in usual.items() if task.arguments[name] not in values]:
            result = replace(result, choice=f"Without a graph, {' and '.join(idle)} had no effect.")
    sizes = result.network.architecture
    kind = "nonlinear" if sizes.factors else "linear"
    because = f"noise is {share:.0%} of what the informative features vary by"
    because = "effects are taken to add" if task.is_mixed else because
    choice = f"A {kind} model with {sizes.latents} factors, because {because}. {result.choice}"
    result = replace(result, choice=" ".join(choice.split()), measured=factoring.measured)
    return NoisyFit(task, result, final or passes)
