"""From what either kind of fit found to the model, with its summary and its verdict."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from crl_jax.analysis import effects
from crl_jax.discover.given import resampled_stability
from crl_jax.discover.structure import Structure
from crl_jax.fitting.all_rows import with_all_rows
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.edges import graph_of, with_reliability
from crl_jax.fitting.features import Sample, with_features
from crl_jax.fitting.guides import lone_features, with_guides
from crl_jax.fitting.levels import confined
from crl_jax.fitting.profiles import Measured
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Trained
from crl_jax.infer.moments import Moments
from crl_jax.metrics import match, mcc
from crl_jax.model.extent import PROBED, Extent
from crl_jax.model.generative import Model
from crl_jax.model.network import Network
from crl_jax.model.reach import Reach, find_reach
from crl_jax.model.summary import Summary, name_latents
from crl_jax.support.spacing import drawn, spaced
from crl_jax.verdict.checks.graph import of_known_edges
from crl_jax.verdict.diagnostics import Diagnostics
from crl_jax.verdict.evidence import Evidence, NoisyEvidence
from crl_jax.verdict.finding import Case, Dispute
from crl_jax.verdict.judge import judge

_CALIBRATION_ROWS, _TIED_GROUPS, _TIED_ROWS = 4096, 32, 100


@dataclass(frozen=True)
class Result:
    """A fit that is ready to be judged.

    Attributes:
        moments: Of the representation of all rows, escapers included.
        p_values, shares: (interventions,).
        reliability: (d,), if it was measured.
        worth: (environments,), of a row, in independent ones.
        choice: Which model was fitted, and why.
        agreements: The MCC between this restart and each other one.
        attempt: What it was made of, unless its latents are programmes.
        measured: The changes of the features, if the fit has needed them.
    """

    network: Network
    trained: Trained
    structure: Structure
    moments: Moments
    p_values: np.ndarray
    shares: np.ndarray
    reliability: np.ndarray | None
    evidence: Evidence | NoisyEvidence
    choice: str
    worth: np.ndarray
    reach: Reach | None = None
    agreements: tuple[float, ...] = ()
    diverged: int = 0
    attempt: Attempt | None = None
    measured: Measured | None = None


def _stability(task: Task, attempt: Attempt) -> np.ndarray:
    if (found := attempt.structure).stability is not None:
        return found.stability.copy()
    return resampled_stability(found, attempt.encoded.seen, task.recipe.read, task.seed)


def result_of(task: Task, attempts: list[Attempt], choice: str) -> Result:
    """Return the first of the restarts `attempts`, with its edges' stability in all of them."""
    (best, *others), agreements = attempts, []
    structure, stability, held = best.structure, _stability(task, best), best.encoded.held
    latents = structure.latents(held[0])
    for other in others:
        rival = other.structure.latents(other.encoded.held[0])
        ours, theirs = match(latents, rival)
        stability[np.ix_(ours, ours)] += _stability(task, other)[np.ix_(theirs, theirs)]
        agreements.append(mcc(latents, rival))
    if task.budget.refused:
        choice += " The search for a better model was ended at its limit of training."
    return Result(
        network=best.network,
        trained=best.trained,
        structure=replace(structure, stability=stability / len(attempts)),
        moments=best.reading.moments,
        p_values=best.encoded.p_values,
        shares=best.shares,
        reliability=best.reliability,
        evidence=with_all_rows(task, best),
        choice=" ".join(choice.split()),
        worth=best.encoded.worth,
        reach=find_reach(best.network, best.trained.params, structure.unmixing, np.vstack(held)),
        agreements=tuple(agreements),
        diverged=task.n_restarts - len(attempts),
        attempt=best,
    )


def names_of(task: Task, structure: Structure, moments: Moments) -> list[str]:
    """Name each latent after the interventions that move it most clearly."""
    hits = structure.target_matrix
    moved = (moments.mean[1:] - moments.mean[0]) * structure.unmixing[structure.targets]
    strength = np.abs(moved.sum(1)) - 3 / np.sqrt(moments.size[1:])
    labels = task.labels[1:]
    if task.parts:
        labels, hits = task.parts.names, task.parts.own_hits(hits)
        strength = strength[task.parts.alone]
    labels = [(task.genes or {}).get(label, label) for label in labels]
    # One that hits several latents names none of them.
    return name_latents(
        labels, np.where(hits.sum(1) == 1, hits.argmax(1), -1), structure.d, strength
    )


def _extent(task: Task, result: Result) -> Extent:
    def some(rows: np.ndarray) -> np.ndarray:
        few = spaced(np.sort(rows), PROBED[task.is_table])
        return np.concatenate([x for _, x in task.encoder_feed.stream(few)])

    held, control = some(np.concatenate(task.feed.held)), some(task.environments.rows[0])
    found = Extent.measure(result.network, result.trained.params, held, control)
    rows = drawn(task.environments.rows[0], _CALIBRATION_ROWS)
    total = sum(x.reshape(len(x), -1).sum(0, dtype=float) for _, x in task.feed.stream(rows))
    found = found._replace(centre=np.array(total, np.float32) / len(rows))
    return found._replace(ties=_ties(task)) if task.is_table else found


def _ties(task: Task) -> np.ndarray:
    """Return (2, features), as `Extent` has them."""
    each = []
    for rows in spaced(task.environments.rows, _TIED_GROUPS):
        x = np.concatenate(list(task.feed.source.blocks(rows[:_TIED_ROWS])))
        each.append(((x[1:] == x[:-1]).sum(0) + 0.5) / (len(x) - 0.5))
    return np.array([each[0], np.max(each, 0)], np.float32)


def case_of(
    task: Task, result: Result, structure: Structure, disputes: Sequence[Dispute] = ()
) -> Case:
    """Gather what the verdict rests on, for `result` with this `structure`."""
    merged = structure.d < min(len(structure.origin), int((structure.targets >= 0).sum()))
    escapes = bool((result.shares % 1).any())
    return Case(
        evidence=result.evidence,  # type: ignore[type-var]
        labels=task.labels,
        d=structure.d,
        identified=structure.identified,
        intervention=task.arguments["intervention"],
        finds_targets=task.recipe.searches,
        caveat=task.recipe.caveat,
        agreements=result.agreements,
        diverged=result.diverged,
        leaks=task.leaks,
        confounded=task.confounded,
        aside=task.environments.aside,
        names=names_of(task, structure, result.moments),
        hits=structure.hits,
        disputes=disputes,
        anomalies=task.anomalies,
        may_hide_a_fold=merged or escapes,
        control_rows=len(task.environments.rows[0]),
        responding=result.shares * (structure.targets >= 0),
        worth=result.worth,
        pooled=list(task.environments.controls),
        control=task.control,
        edges=structure.adjacency != 0,
        context=len(structure.origin) - structure.d,
    )


def _diagnostics(case: Case, result: Result) -> Diagnostics:
    values = [] if result.reliability is None else result.reliability.tolist()
    reliability = dict(zip(case.names, values, strict=False))
    return replace(judge(case), reliability=reliability, model=result.choice)


def _of_table(task: Task, model: Model, case: Case, result: Result, some: Sample) -> Model:
    """Add the loadings, and what they and the covariates say of the latents."""
    noisy = result.network.architecture.encoder == "factors"
    model = with_features(task, model, some, noisy, float(np.median(result.worth)))
    names, lone = list(case.names), lone_features(model) if noisy else {}
    for j, feature in lone.items():
        if task.genes and names[j] == feature:
            names[j] = f"{feature} transcript"
    case = replace(case, names=names, lone=lone, confined=confined(task, model, some))
    assert model.summary is not None
    summary = model.summary._replace(names=names)
    return replace(model, summary=summary, diagnostics=_diagnostics(case, result))


def assemble(task: Task, result: Result) -> tuple[Model, Structure]:
    """Return the model, and its structure without the edges that the user knows."""
    (result, guides), structure, feed = with_guides(task, result), result.structure, task.feed
    if not result.evidence.active.any():
        structure = structure.without_effects()
    some = Sample.of(task, result.network, result.trained.params) if task.is_table else None
    structure, free, edges, disputes, shifts = graph_of(task, result, structure, some)
    result = with_reliability(result, structure) if shifts.decides else result
    for finding in of_known_edges(disputes):
        warnings.warn(str(finding.reason), stacklevel=1)
    assert structure.stability is not None
    case = case_of(task, result, structure, disputes)
    case = replace(case, shifts=shifts, guides=guides and (guides.gene, guides.agreement))
    summary = Summary.of(
        result.moments,
        structure,
        result.shares,
        rows=task.environments.sizes[1:],
        guides=guides,
        edges=edges,
        q_value=effects.q_values(result.p_values),
        loadings=None,
        names=list(case.names),
    )
    model = Model(
        arguments=task.arguments,
        labels=task.labels,
        structure=structure,
        recipe=task.recipe,
        architecture=result.network.architecture,
        params=result.trained.params,
        observation=feed.observation,
        reach=result.reach,
        features=feed.source.names,
        stability=structure.stability,
        diagnostics=_diagnostics(case, result),
        history=result.trained.history,
        adjustment=feed.adjustment,
        summary=summary,
        keys=task.keys,
        fences=task.fences,
        extent=_extent(task, result),
    )
    if some:
        model = _of_table(task, model, case, result, some)
    if not result.network.decodes:
        return model, free

    def decoded() -> np.ndarray:
        rng = np.random.default_rng(0)
        return model.inputs_of(structure.density.sample(rng, _CALIBRATION_ROWS, []))

    control = task.environments.rows[0]
    observation = model.observation.calibrated(feed.source, control, decoded)
    return replace(model, observation=observation), free
