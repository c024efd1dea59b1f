"""A fit's edges one by one: the evidence for each, its interval, and its stability."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crl_jax.discover.graph import ancestors
from crl_jax.discover.joined import joined, restated, unread
from crl_jax.discover.shift_graph import SATURATION, ShiftGraph
from crl_jax.discover.structure import Structure
from crl_jax.fitting.features import Sample
from crl_jax.fitting.known import constrained, on_edges
from crl_jax.fitting.shifts import Shifts, read_shifts
from crl_jax.fitting.task import Task
from crl_jax.infer.graph import SMALLEST_ERROR
from crl_jax.infer.moments import Moments, regress
from crl_jax.model.summary import Edges
from crl_jax.verdict.evidence import NoisyEvidence
from crl_jax.verdict.finding import Dispute, ShiftCheck

# For each latent, to overrule the covariances. Of few counts most may change, and their total.
_AMPLE_FEATURES = 15
_MOST_FOLDS, _RESAMPLES = 6, 20


class Graph(NamedTuple):
    """A `structure` with the user's known edges, and the `free` one without them."""

    structure: Structure
    free: Structure
    edges: Edges
    disputes: list[Dispute]
    check: ShiftCheck


def _batches(task: Task) -> np.ndarray | None:
    """Return each row's batch (rows,), by the first covariate that has any. Many are pooled."""
    if task.feed.adjustment is None:
        return None
    for _, levels, own in task.feed.adjustment.covariates.batches():
        batches = task.feed.source.design[:, own] @ np.arange(float(len(levels)))
        return np.rint(batches).astype(int) % _MOST_FOLDS
    return None


def _errors(found: Structure, result: Any) -> np.ndarray:
    """Return (d, d), of weights from covariances. Each rests on the rows that cut its edge."""
    moments, shares = result.moments, result.shares
    cov, edges = moments.transform(found.unmixing[: found.d]).cov[0], found.adjacency != 0
    rows = (moments.size[1:] * shares**2) @ found.target_matrix
    errors, noise = np.zeros(edges.shape), np.eye(found.d) - found.adjacency.T
    for j in np.flatnonzero(edges.any(0)):
        spread = np.linalg.pinv(cov[np.ix_(own := edges[:, j], own)]).diagonal()
        # The last term is the encoder's own error, in standard deviations of the effect's noise.
        each = 1 / max(rows[j], 1) + 1 / moments.size[0] + SMALLEST_ERROR**2
        errors[own, j] = np.sqrt(spread * (noise[j] @ cov @ noise[j]) * each)
    return errors


def _reweighted(found: Structure, some: Sample, batches: np.ndarray | None) -> np.ndarray | float:
    """Return (d, d): the edges' stability over guides and batches, with the latents held."""
    hits, edges, rng = found.target_matrix, found.adjacency != 0, np.random.default_rng(0)
    if not edges.any() or (batches is None and hits.sum(0).max() < 2):
        return 1.0
    z, codes = found.latents(some.h), 0 * some.rows if batches is None else batches[some.rows]
    members = 1.0 * (codes == np.unique(codes)[:, None])
    parts = [Moments.weighted(z[None, own], members[:, own]) for own in some.groups]
    cells = Moments(*map(np.concatenate, zip(*parts, strict=True)))
    spared = ~np.pad(hits, ((1, 0), (0, 0))).repeat(len(members), 0).T
    whole, shares = regress(cells.pool(spared).cov, edges), []
    # An edge that stands for a path, or that the user required, may never have passed.
    least = np.minimum(found.thresholds / found.scores.clip(1e-9), 0.75) * whole**2
    for shape in (len(parts), 1), (1, len(members)):
        counts = rng.exponential(size=(_RESAMPLES, *shape)) * np.ones((len(parts), len(members)))
        again = np.array([regress(cells.pool(spared * own.ravel()).cov, edges) for own in counts])
        shares.append((again * whole >= least).mean(0))
    return np.min(shares, 0)


def _shifts(task: Task, result: Any, found: Structure) -> Shifts | str:
    """Return the shifts, or why they say nothing. They add up only along a linear graph."""
    scm = getattr(found.density, "scm", None)
    plain = found.target_matrix.sum(1).max() == 1 and not (scm and scm.curves)
    plain &= task.recipe.yields_to_factors and not found.crosstalk.blurred.any()
    return read_shifts(task, result) if plain and task.is_table else ""


def _along(
    found: Structure, shifts: Shifts, control: np.ndarray, edges: np.ndarray
) -> tuple[Structure, ShiftGraph, np.ndarray]:
    """Weigh `edges` (d, d) by the shifts. Also return their tests, and the change of units."""
    own = shifts.graph(edges)
    unseen = unread(found.adjacency, own) & ~own.directed
    weights = np.where(unseen, found.adjacency, own.weights) * edges
    again, units = restated(found, shifts.effects(found.adjacency), weights, control)
    return replace(again, scores=np.abs(again.adjacency)), own, units


def _with_shifts(
    task: Task, result: Any, found: Structure, shifts: Shifts
) -> tuple[np.ndarray | None, Edges, ShiftCheck]:
    """Return the edges (d, d) that replace those `found`, if any do, and the evidence on all."""
    seen, stability = found.adjacency != 0, found.stability
    assert stability is not None
    read = shifts.graph(shifts.beside(seen))
    strong = np.abs(read.weights) > (task.config.edge_threshold or 0)
    read = read._replace(directed=read.directed & strong, related=read.related & strong)
    # Covariances show who is whose ancestor, whether interventions cut or not.
    read = read.directed_by(ancestors(seen))
    linear = result.network.architecture.encoder == "factors"
    ample = shifts.features.sum() >= _AMPLE_FEATURES * found.d
    chosen = joined(found, _errors(found, result), read, linear and ample)
    decides, taken = chosen is not None, seen if chosen is None else chosen
    related = read.related & ~taken & ~taken.T
    if (own := related | (read.directed & decides)).any():
        # An edge that both kinds of evidence show holds as long as either does.
        stability = np.maximum(own * shifts.stability(read, _batches(task)), stability * taken)
    agrees = read.directed & ((read.weights * found.adjacency > 0) | decides)
    edges = Edges(seen & taken, agrees, read.weights * related, read.errors, stability)
    settles = not read.dense.any() and (decides or bool(linear and ample))
    common = int((~shifts.features).sum())
    return chosen, edges, ShiftCheck(None, decides, related, read.dense, common, settles)


def graph_of(task: Task, result: Any, found: Structure, some: Sample | None) -> Graph:
    """Join the evidence on the graph of a `Result`, and hold it to the user's known edges."""
    assert found.stability is not None
    stability = np.minimum(found.stability, _reweighted(found, some, _batches(task)) if some else 1)
    found = replace(found, stability=stability)
    if isinstance(shifts := _shifts(task, result, found), str):
        edges = Edges.none(found.d)._replace(
            by_covariances=found.adjacency != 0, stability=stability
        )
        check = ShiftCheck(shifts)
    else:
        chosen, edges, check = _with_shifts(task, result, found, shifts)
        if chosen is not None:
            along = partial(_along, found, shifts, result.moments.cov[0])
            free = replace(along(chosen)[0], stability=edges.stability * chosen)
            structure, disputes = constrained(task, free, lambda some: along(some)[0])
            _, own, units = along(structure.adjacency != 0)
            errors = np.hypot(own.errors, SATURATION * own.weights)
            errors = np.where(structure.adjacency, errors, edges.errors) * units
            hints = shifts.hints(structure.adjacency != 0)
            edges = edges._replace(related=edges.related * units, errors=errors, hints=hints)
            return Graph(structure, free, edges, disputes, check)
    structure, disputes = constrained(
        task, found, result.attempt and partial(on_edges, result.attempt)
    )
    errors = np.where(structure.adjacency, _errors(structure, result), edges.errors)
    return Graph(structure, found, edges._replace(errors=errors), disputes, check)


def with_reliability(result: Any, structure: Structure) -> Any:
    """Return the `Result` with the reliability of the latents that the shifts gave `structure`."""
    if result.reliability is None or result.network.architecture.encoder != "factors":
        return result
    both = np.array([result.structure.unmixing, structure.unmixing])[:, : structure.d]
    moved = (result.moments.mean[1:] - result.moments.mean[0]) @ both.mT * structure.target_matrix
    # The factors' noise is standard normal. A programme's signal also counts its responders' shift.
    noise, own = (both**2).sum(2).clip(max=1), (moved**2).sum(1) + 1e-12
    between = (noise[0] / (1 - result.reliability**2).clip(1e-9) - 1).clip(0) * own[1] / own[0]
    found = np.sqrt(1 - noise[1] / (1 + between))
    name = "reliability" if isinstance(result.evidence, NoisyEvidence) else "through_noise"
    return replace(result, reliability=found, evidence=replace(result.evidence, **{name: found}))
