"""Which experiments would settle most of what a fit leaves open."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from crl_jax.analysis.effects import LEVEL
from crl_jax.data.environments import Label, control_labels
from crl_jax.data.parts import Parts
from crl_jax.discover.graph import forward_pairs
from crl_jax.infer.graph import SMALLEST_ERROR, quantile
from crl_jax.model.generative import Model
from crl_jax.model.summary import Summary
from crl_jax.verdict.finding import listed
from crl_jax.verdict.measures.undecided import chance_of_edges, strength_of_edges

# The next experiment has as many treated rows as the last, and is dealt out in so many lots.
_LOTS = 100
_GRID = np.linspace(-12, 12, 96)
# An intervention with a lower q-value than this may yet prove to act.
_HINT = 0.5


class Advice(NamedTuple):
    """An experiment. `settles` is the number of wrong entries that it is expected to put right."""

    interventions: tuple[Label, ...]
    rows: int
    settles: float
    why: str


def _by_covariances(model: Model, shrink: np.ndarray) -> np.ndarray:
    """Return (steps, d, d): each entry's chance of being wrong, as its effect's error shrinks.

    Args:
        shrink: (steps, d), the share of each latent's error that is left.
    """
    found = model.structure
    bound, edges = quantile(np.array(found.d * (found.d - 1) / 2)), found.adjacency != 0
    errors, tested = found.thresholds / bound, forward_pairs(found.order, found.d)
    z, wrong = (found.scores / errors)[tested], np.zeros((len(shrink), found.d, found.d))
    chance = chance_of_edges(z, edges[tested], bound)
    spread, true = strength_of_edges(z, edges[tested], bound), z[:, None] + _GRID / 3
    weights = true**2 * np.exp(-(true**2) / 2 / spread - (_GRID / 3) ** 2 / 2)
    weights *= (chance / weights.sum(1))[:, None]
    # More rows do not take the encoder's own error away.
    for step, own in zip(
        wrong, np.maximum(shrink, (SMALLEST_ERROR / errors).clip(max=1)), strict=True
    ):
        left = own[np.nonzero(tested)[1], None]
        step[tested] = (weights * ndtr(bound - np.abs(true) / left)).sum(1)
    return wrong


def _by_stability(model: Model, summary: Summary, shrink: np.ndarray) -> np.ndarray:
    """As `_by_covariances`, for edges from shifts. Each rests on the rows of both its ends."""
    edges, stability = model.structure.adjacency != 0, model.stability
    doubt = edges * (1.02 - stability).clip(max=0.5)
    doubt = doubt + 0.5 * (summary.edges.related != 0) if summary.edges else doubt
    return (doubt + doubt.T) / 2 * shrink[:, None] ** 2


def _more_rows(model: Model, summary: Summary) -> Iterator[Advice]:
    """Deal the rows out, each lot to where it does most."""
    found, names, shares = model.structure, model.latent_names(), model.shares
    hits, lot = found.target_matrix, -(-int(summary.rows.sum()) // _LOTS)
    added = lot * np.arange(_LOTS + 1)[:, None]
    # Of a latent's interventions, one that hits little else, and whose rows respond most.
    best = (hits * (shares**2 * (1 + summary.effect) / hits.sum(1).clip(1) ** 2)[:, None]).argmax(0)
    worth = (summary.rows * shares**2) @ hits + 1
    shrink = np.sqrt(worth / (worth + added * shares[best] ** 2))
    by_shifts = np.array_equal(found.scores, np.abs(found.adjacency)) or not found.thresholds.all()
    entries = _by_stability(model, summary, shrink) if by_shifts else _by_covariances(model, shrink)
    # Whatever the edges, every latent is a little better known from more rows.
    curves = (entries.sum(1) + shrink / np.sqrt(worth)) * hits.any(0)
    faint = np.flatnonzero(~hits.any(1) & (summary.q_value < _HINT))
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


def _separating(model: Model, summary: Summary) -> Iterator[Advice]:
    """Yield what would tell apart the latents, or the parts of labels, that only come together."""
    labels, hits, names = model.labels[1:], model.structure.target_matrix, model.latent_names()
    parts = Parts.of(labels, model.separator, control_labels(model.arguments["control"]))
    rows, acts = int(np.median(summary.rows)), hits.any(1) | (summary.q_value < LEVEL)

    def always_with(members: np.ndarray) -> np.ndarray:
        return (
            ~(members.T @ ~members)
            & ~np.eye(members.shape[1], dtype=bool)
            & members.any(0, keepdims=True).T
        )

    covered = np.zeros(hits.shape[1], bool)
    for p, others in enumerate(always_with(parts.members)):
        if others.any() and (own := parts.members[:, p] & acts).any():
            covered |= hits[own].all(0)
            fellows = listed([parts.names[q] for q in np.flatnonzero(others)])
            why = f"It was never seen without {fellows}, so nothing tells which of them does what."
            yield Advice((parts.names[p],), rows, float(others.sum()), why)
    for j, others in enumerate(always_with(hits)):
        if others.any() and not covered[j]:
            fellows = listed([names[i] for i in np.flatnonzero(others)])
            why = (
                f"Every intervention on {names[j]!r}, such as this one, also hits {fellows}. A new "
                "one that hits it without those would separate them."
            )
            e = (hits[:, j] * summary.effect).argmax()
            yield Advice((labels[e],), 0, float(others.sum()), why)


def advice(model: Model) -> pd.DataFrame:
    """Rank the next experiments."""
    assert (summary := model.summary) is not None
    found = [*_separating(model, summary), *_more_rows(model, summary)]
    table = pd.DataFrame(found, columns=Advice._fields)
    return table.sort_values("settles", ascending=False, kind="stable", ignore_index=True)
