"""From what either kind of fit found to the model, with its summary and its verdict."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from crl_jax.discover import effects, sharpen
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure, without_effects
from crl_jax.fitting.all_rows import with_all_rows
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.features import with_features
from crl_jax.fitting.known import constrained
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Trained
from crl_jax.infer.moments import Moments
from crl_jax.latents import Density, Structural
from crl_jax.metrics import match, mcc
from crl_jax.model.extent import PROBED, Extent
from crl_jax.model.generative import Model
from crl_jax.model.network import Network
from crl_jax.model.reach import Reach, find_reach
from crl_jax.model.summary import Summary, name_latents
from crl_jax.support.spacing import spaced
from crl_jax.verdict.checks.graph import of_known_edges
from crl_jax.verdict.evidence import Evidence, NoisyEvidence
from crl_jax.verdict.finding import Case
from crl_jax.verdict.judge import judge

_CALIBRATION_ROWS = 4096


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
        reading: What `latents` was fitted to, if its equations follow its edges.
    """

    network: Network
    trained: Trained
    latents: Density
    moments: Moments
    p_values: np.ndarray
    shares: np.ndarray
    reliability: np.ndarray | None
    stability: np.ndarray
    evidence: Evidence | NoisyEvidence
    choice: str
    worth: np.ndarray
    reach: Reach | None = None
    agreements: tuple[float, ...] = ()
    diverged: int = 0
    reading: Reading | None = None


def _finished(task: Task, attempt: Attempt) -> tuple[Structure, np.ndarray]:
    """Return the structure that a user gets of `attempt`, and its edges' stability (d, d)."""
    found, reading = attempt.structure, attempt.reading
    if sharpen.applies(found, reading):
        sharp = sharpen.sharpen(found, reading)
        return sharp.structure, sharp.stability(reading, task.seed)
    return found.denoised(reading), attempt.latents.stability(reading, task.recipe.read, task.seed)


def result_of(task: Task, attempts: list[Attempt], choice: str) -> Result:
    """Return the first of the restarts `attempts`, with its edges' stability in all of them."""
    (best, *others), agreements = attempts, []
    (structure, stability), held = _finished(task, best), best.encoded.held
    latents = best.structure.latents(held[0])
    for other in others:
        rival = other.structure.latents(other.encoded.held[0])
        ours, theirs = match(latents, rival)
        stability[np.ix_(ours, ours)] += _finished(task, other)[1][np.ix_(theirs, theirs)]
        agreements.append(mcc(latents, rival))
    if task.budget.refused:
        choice += " The search for a better model was ended at its limit of training."
    return Result(
        network=best.network,
        trained=best.trained,
        latents=best.latents.with_structure(structure),
        moments=best.reading.moments,
        p_values=best.encoded.p_values,
        shares=best.shares,
        reliability=best.reliability,
        stability=stability / len(attempts),
        evidence=with_all_rows(task, best, structure),
        choice=" ".join(choice.split()),
        worth=best.encoded.worth,
        reach=find_reach(best.network, best.trained.params, structure.unmixing, np.vstack(held)),
        agreements=tuple(agreements),
        reading=best.reading,
        diverged=task.n_restarts - len(attempts),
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
    # One that hits several latents names none of them.
    return name_latents(
        labels, np.where(hits.sum(1) == 1, hits.argmax(1), -1), structure.d, strength
    )


def _extent(task: Task, result: Result) -> Extent:
    def some(rows: np.ndarray) -> np.ndarray:
        few = spaced(np.sort(rows), PROBED[task.is_table])
        return np.concatenate([x for _, x in task.encoder_feed.stream(few)])

    held, control = some(np.concatenate(task.feed.held)), some(task.environments.rows[0])
    return Extent.measure(result.network, result.trained.params, held, control)


def assemble(task: Task, result: Result) -> Model:
    latents, stability, feed = result.latents, result.stability, task.feed
    if not result.evidence.active.any():
        latents, stability = (
            latents.with_structure(without_effects(latents.structure)),
            0 * stability,
        )
    structure, disputes = constrained(task, latents.structure, result.moments)
    if structure is not latents.structure:
        latents = latents.with_structure(structure)
        if isinstance(latents, Structural) and result.reading:
            latents = latents.on_its_edges(result.reading)
    for finding in of_known_edges(disputes):
        warnings.warn(str(finding.reason), stacklevel=1)
    names = names_of(task, structure, result.moments)
    merged = structure.d < min(len(structure.origin), int((structure.targets >= 0).sum()))
    escapes = bool((result.shares % 1).any())
    responding = result.shares * (structure.targets >= 0)
    case = Case(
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
        names=names,
        hits=structure.hits,
        disputes=disputes,
        anomalies=task.anomalies,
        may_hide_a_fold=merged or escapes,
        control_rows=len(task.environments.rows[0]),
        responding=responding,
        worth=result.worth,
        pooled=list(task.environments.controls),
        control=task.control,
        edges=structure.adjacency != 0,
        context=len(structure.origin) - structure.d,
    )
    summary = Summary(
        rows=task.environments.sizes[1:],
        effect=effects.sizes(result.moments),
        q_value=effects.q_values(result.p_values),
        responding=np.where(structure.targets >= 0, responding, np.nan),
        loadings=None,
        names=names,
    )
    values = [] if result.reliability is None else result.reliability.tolist()
    reliability = dict(zip(summary.names, values, strict=False))
    model = Model(
        arguments=task.arguments,
        labels=task.labels,
        latents=latents,
        recipe=task.recipe,
        architecture=result.network.architecture,
        params=result.trained.params,
        observation=feed.observation,
        reach=result.reach,
        features=feed.source.names,
        stability=stability,
        diagnostics=replace(judge(case), reliability=reliability, model=result.choice),
        history=result.trained.history,
        adjustment=feed.adjustment,
        summary=summary,
        keys=task.keys,
        fences=task.fences,
        extent=_extent(task, result),
    )
    if task.is_table:
        noisy = result.network.architecture.encoder == "factors"
        model = with_features(task, model, noisy, float(np.median(result.worth)))
    if not result.network.decodes:
        return model

    def decoded() -> np.ndarray:
        return model.inputs_of(latents.sample(np.random.default_rng(0), _CALIBRATION_ROWS, []))

    control = task.environments.rows[0]
    return replace(model, observation=model.observation.calibrated(feed.source, control, decoded))
