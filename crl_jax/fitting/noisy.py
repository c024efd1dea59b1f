"""The fit of a table that is largely noise: a factor model in place of the networks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crl_jax.discover import effects
from crl_jax.discover.moments import Moments
from crl_jax.discover.noisy import NoisyReading, read_noisy, with_graph
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure
from crl_jax.fitting.bent_scores import bend_scores
from crl_jax.fitting.curved import challenge
from crl_jax.fitting.factoring import Factoring, factor, noise_share
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.result import Result, names_of
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Trained
from crl_jax.latents import AdditiveNoise
from crl_jax.latents.noisy import Noisy
from crl_jax.model.network import network_of
from crl_jax.observations.adjustment import Adjustment
from crl_jax.observations.continuous import Continuous
from crl_jax.recipes import Architecture
from crl_jax.verdict.checks import fold, non_gaussianity
from crl_jax.verdict.evidence import NoisyEvidence

# Below this share of noise the networks do better, and above the second they have little to give.
_LITTLE_NOISE, _MOSTLY_NOISE = 0.15, 0.75
# Past either of these, a network follows the data better than a linear map does.
_STRAIGHT, _CLOSE_FIT = 0.06, 0.01
_BENT_FEATURES = 0.15


class NoisyFit(NamedTuple):
    """A factor model, and whether it is `final`: if not, it only stands in for failed networks."""

    task: Task
    result: Result
    final: bool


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


def _reading(task: Task, factoring: Factoring, groups: list[np.ndarray]) -> Reading:
    choices, precision = (task.n_latents, task.arguments["intervention"]), factoring.precision
    moments = precision.moments(groups)
    return Reading(groups, moments, None, None, *choices, task.config, precision=precision)


def read_scores(task: Task, factoring: Factoring, groups: list[np.ndarray]) -> NoisyReading:
    """Read each environment's scores (rows, k), whose noise is standard normal."""
    return read_noisy(_reading(task, factoring, groups), factoring.tests)


def _wall(structure: Structure, groups: list[np.ndarray]) -> fold.Wall | None:
    """The scores follow the features without a stretch, so their own lengths serve."""
    nodes = [structure.nodes(h) for h in groups]
    return fold.measure(nodes, fold.some_rows(nodes), None, structure.d)


def _result(
    task: Task,
    factoring: Factoring,
    choice: str,
    found: NoisyReading | None = None,
    curves: AdditiveNoise | None = None,
) -> Result:
    groups, k = factoring.groups, len(factoring.loadings)
    found = found or read_scores(task, factoring, groups)
    moments = factoring.precision.moments(groups)
    structure, control = found.structure, groups[0][:20_000]
    z = structure.latents(control)
    white = (z - z.mean(0)) @ Moments.of([z]).whitener()
    active = effects.q_values(factoring.tests.p_values) < 0.05
    evidence = NoisyEvidence(
        active=active,
        certain=effects.certain(factoring.tests.p_values),
        targets=structure.targets,
        fit=found.grouping.fit,
        names=names_of(task, structure, moments),
        reliability=found.reliability,
        graph=found.graph,
        non_gaussianity=0.0 if curves else non_gaussianity.measure(white) - 6 / len(control),
        bent=factoring.bent,
        curved=curves is not None,
        wall=_wall(structure, groups) if found.graph.claimed and active.any() else None,
    )
    sizes = Architecture(task.recipe.name, "factors", task.shape, k, task.interventions, 0, 0)
    return Result(
        network=network_of(task.recipe.build, sizes),
        trained=Trained({"scores": factoring.weights, "loadings": factoring.loadings}, {}),
        latents=Noisy(structure, found.responses, curves),
        moments=moments,
        p_values=factoring.tests.p_values,
        shares=found.responses.share,
        reliability=found.reliability,
        stability=found.graph.stability * found.graph.claimed,
        evidence=evidence,
        choice=choice,
        worth=factoring.worth,
    )


def fit_noisy(task: Task) -> NoisyFit | None:
    """Fit a factor model, or return None where the networks suit the task better."""
    automatic = task.arguments["encoder"] == "auto" and not task.has_own_code
    if not (automatic and task.is_table and task.recipe.yields_to_factors):
        return None
    task = _with_features(task)
    if task.shape[0] < 3 or (share := noise_share(task)) < _LITTLE_NOISE:
        return None
    factoring = factor(task)
    choice = (
        f"A linear model with {len(factoring.loadings)} factors, because noise is {share:.0%} of "
        "what the informative features vary by."
    )
    scores = read_scores(task, factoring, factoring.groups)
    result = challenge(
        task, factoring, _result(task, factoring, choice, scores), read_scores, _result
    )
    found = result.evidence
    assert isinstance(found, NoisyEvidence)
    linear = found.graph.claimed and found.graph.misfit < _CLOSE_FIT and found.bent < _STRAIGHT
    counts = task.arguments["normalize"] == "counts"
    final = counts or linear or share > _MOSTLY_NOISE
    # Where the features themselves bend the latents, that would pass for curved mechanisms.
    straight = result.network.architecture.encoder == "factors" and found.bent < _BENT_FEATURES
    if (
        final
        and straight
        and found.active.any()
        and (bent := bend_scores(task, factoring.groups, scores))
    ):
        curves, graph, targets = bent
        scores = with_graph(_reading(task, factoring, factoring.groups), scores, graph, targets)
        choice = f"{result.choice} Its mechanisms are curved, which predicts held-out rows better."
        result = _result(task, factoring, choice, scores, curves)
    return NoisyFit(task, result, final)
