"""Which experiments would settle most of what a fit leaves open."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from crl_jax.analysis.effects import LEVEL
from crl_jax.data.environments import Label
from crl_jax.data.parts import Parts
from crl_jax.discover.graph import forward_pairs
from crl_jax.infer.graph import SMALLEST_ERROR, quantile
from crl_jax.model.generative import Model
from crl_jax.model.summary import Summary
from crl_jax.verdict.finding import listed
from crl_jax.verdict.measures.undecided import chance_of_edges, strength_of_edges

# The next experiment has as many treated rows as the last, and is dealt out in so many lots.
_LOTS = 100
_GRID = np.linspace(-4, 4, 32)
# The log-odds against an edge of which nothing is seen, and a weight that leaves no doubt.
_DOUBT, _SURE = 2.0, 30.0
# An intervention with a lower q-value than this may yet prove to act.
_HINT = 0.5


class Advice(NamedTuple):
    """An experiment. `settles` is the number of wrong entries that it is expected to put right."""

    interventions: tuple[Label, ...]
    rows: int
    settles: float
    why: str


def _missed(z: np.ndarray, kept: np.ndarray, bound: float, left: np.ndarray) -> np.ndarray:
    """Return (steps, pairs): the chance that each is an edge, and is not found.

    Args:
        z, kept: (pairs,), its weight in standard errors, and whether it is an edge now.
        left: (steps, pairs), the share of that error which is left.
    """
    spread, true = strength_of_edges(z, kept, bound), z[:, None] + _GRID
    # More rows are for faint edges, so those are not taken to be as rare as the verdict has it.
    weights = true**2 * np.exp(-(true**2) / 2 / spread - _GRID**2 / 2)
    chance = np.maximum(chance_of_edges(z, kept, bound), expit(z**2 / 2 - _DOUBT))
    weights *= (chance / weights.sum(1).clip(1e-300))[:, None]
    return np.array([(weights * ndtr(bound - np.abs(true) / own[:, None])).sum(1) for own in left])


def _wrong(model: Model, summary: Summary, shrink: np.ndarray) -> np.ndarray:
    """Return (steps, d, d), where [i, j] is the doubt about a pair that the rows of j can lift.

    Args:
        shrink: (steps, d), the share of each latent's error that is left.
    """
    found, known = model.structure, summary.edges
    bound, edges = quantile(np.array(found.d * (found.d - 1) / 2)), found.adjacency != 0
    wrong = np.zeros((len(shrink), found.d, found.d))
    if known and known.hints is not None:
        # A shift shows what its latent causes.
        z = np.where(edges, np.abs(found.adjacency) / known.errors.clip(1e-9), known.hints)
        i, j = np.nonzero(z)
        wrong[:, j, i] = _missed(z[i, j].clip(max=_SURE), edges[i, j], bound, shrink[:, i])
    elif found.thresholds.all() and found.d > 1 and model.has_graph:
        # An intervention shows what it cuts. More rows do not take the encoder's own error away.
        (i, j), errors = np.nonzero(forward_pairs(found.order, found.d)), found.thresholds / bound
        left = np.maximum(shrink, (SMALLEST_ERROR / errors).clip(max=1))[:, j]
        wrong[:, i, j] = _missed(
            (found.scores / errors)[i, j].clip(max=_SURE), edges[i, j], bound, left
        )
    # To direct a pair takes the rows of both.
    related = known.related != 0 if known else edges & False
    return wrong + (related | related.T) / 4 * shrink[:, None] ** 2


def _more_rows(model: Model, summary: Summary) -> Iterator[Advice]:
    """Deal the rows out, each lot to where it does most."""
    found, names, shares = model.structure, model.latent_names(), model.shares
    hits, lot = found.target_matrix, -(-int(summary.rows.sum()) // _LOTS)
    added = lot * np.arange(_LOTS + 1)[:, None]
    # Of a latent's interventions, one that hits little else, and whose rows respond most.
    best = (hits * (shares**2 * (1 + summary.effect) / hits.sum(1).clip(1) ** 2)[:, None]).argmax(0)
    worth = (summary.rows * shares**2) @ hits + 1
    shrink = np.sqrt(worth / (worth + added * shares[best] ** 2))
    entries = _wrong(model, summary, shrink)
    # Whatever the edges, every latent is a little better known from more rows.
    curves = (entries.sum(1) + shrink / np.sqrt(worth)) * hits.any(0)
    faint = np.flatnonzero(~hits.any(1) & ((summary.q_value < _HINT) | ~hits.any()))
    rows = summary.rows[faint]
    chance = np.where(
        summary.q_value[faint] < LEVEL, 0.5, 0.5 * LEVEL / summary.q_value[faint].clip(LEVEL)
    )
    curves, best = np.hstack([curves, chance * rows / (rows + added)]), np.append(best, faint)
    lots, each = np.zeros(len(best), int), np.arange(len(best))
    for _ in range(_LOTS):
        # An edge may need several lots before any of them helps.
        ahead = np.arange(_LOTS + 1)[:, None] - lots
        gain = np.where(ahead > 0, (curves[lots, each] - curves) / ahead.clip(1), -1)
        lots[gain.max(0).argmax()] += 1
    for j in np.flatnonzero(lots).tolist():
        if j >= found.d:
            acts = summary.q_value[best[j]] < LEVEL
            why = "It acts, but too faintly to be placed." if acts else "It may have an effect."
        elif (doubt := entries[0, :, j] - entries[lots[j], :, j]).max() > 0.02:
            open_ = [
                names[i] for i in np.argsort(-doubt)[: min((doubt > doubt.max() / 3).sum(), 3)]
            ]
            why = f"More rows would show how {names[j]!r} is linked to {listed(open_)}."
        else:
            why = f"No edge at {names[j]!r} is in doubt, but more rows would sharpen it."
        settles = float(curves[0, j] - curves[lots[j], j])
        yield Advice((model.labels[best[j] + 1],), int(lot * lots[j]), settles, why)


def _always_with(members: np.ndarray, among: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each column `among` those of `members` (rows, columns), and any that it never lacks."""
    for j in np.flatnonzero(among & members.any(0)).tolist():
        if len(others := np.setdiff1d(np.flatnonzero(members[members[:, j]].all(0)), j)):
            yield j, others


def _separating(model: Model, summary: Summary) -> Iterator[Advice]:
    """Yield what would tell apart the latents, or the parts of labels, that only come together."""
    labels, hits, names = model.labels[1:], model.structure.target_matrix, model.latent_names()
    rows, acts = int(np.median(summary.rows)), hits.any(1) | (summary.q_value < LEVEL)
    covered = np.zeros(hits.shape[1], bool)
    if model.combinations:
        parts = Parts.of(labels, model.separator, model.controls)
        for p, others in _always_with(parts.members, parts.alone < 0):
            if (own := parts.members[:, p] & acts).any():
                covered |= hits[own].all(0)
                fellows = listed([parts.names[q] for q in others])
                why = f"It was never seen without {fellows}, so nothing tells which does what."
                yield Advice((parts.names[p],), rows, float(len(others)), why)
    for j, others in _always_with(hits, ~covered):
        why = (
            f"Every intervention on {names[j]!r}, such as this one, also hits "
            f"{listed([names[i] for i in others])}. A new one on it alone would separate them."
        )
        yield Advice((labels[(hits[:, j] * summary.effect).argmax()],), 0, float(len(others)), why)


def advice(model: Model) -> pd.DataFrame:
    """Rank the next experiments."""
    summary = model.summary
    assert summary is not None
    found = [*_separating(model, summary), *_more_rows(model, summary)]
    table = pd.DataFrame(found, columns=Advice._fields)
    return table.sort_values("settles", ascending=False, kind="stable", ignore_index=True)
