"""Which interventions, alone or together, are predicted to come nearest to a wanted state."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from crl_jax.analysis.effects import LEVEL
from crl_jax.discover.graph import ancestors
from crl_jax.model.generative import Model
from crl_jax.model.outcomes import Outcomes
from crl_jax.model.prediction import OF_INTERACTION, REACH
from crl_jax.model.summary import Summary
from crl_jax.model.treatment import UNSHIFTED, cut_edges, treatment_of

# Of each size: the sets that are made larger, and those that the whole model is asked about.
_BEAM, _SHORTLIST = 200, 40


def _shortlist(model: Model, summary: Summary, goal: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Yield the likeliest sets of interventions, by a linear graph. `goal` (k,) is white."""
    assert summary.scores is not None and summary.shifts is not None
    hits, targets = model.structure.target_matrix, model.structure.targets
    parts = [len(treatment_of(model, [label]).labels) == 1 for label in model.labels[1:]]
    acting = np.flatnonzero(((summary.q_value < LEVEL) | hits.any(1)) & parts)
    shifts, hits, nodes = summary.scores[acting] @ summary.whitener, hits[acting], targets[acting]
    gram, toward, moved = shifts @ shifts.T, shifts @ goal, summary.shifts[acting][:, nodes]
    # [f, e]: the share of e's shift that it undoes, by cutting off what f passes to its latent.
    undone = moved * (hits @ ancestors(cut_edges(model) != 0) @ hits.T) * model.shares[acting]
    undone *= moved.diagonal() / (moved.diagonal() ** 2 + UNSHIFTED)
    clash = (hits @ hits.T) & model.has_graph | np.eye(len(acting), dtype=bool)
    sets = np.zeros((1, 0), int)
    for _ in range(size):
        smaller, added = np.nonzero(~clash[sets].any(1))
        sets = np.unique(np.sort(np.column_stack([sets[smaller], added]), 1), axis=0)
        pairs = sets[:, :, None], sets[:, None]
        times = 1 - undone[pairs].sum(1)
        squares = np.einsum("ni,nij,nj->n", times, gram[pairs], times)
        sets = sets[np.argsort(squares - 2 * (times * toward[sets]).sum(1), kind="stable")[:_BEAM]]
        yield from acting[sets[:_SHORTLIST]]


def _predicted(
    outcomes: Outcomes, summary: Summary, chosen: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the white shift (k,) of some interventions at once, and the square of its doubt."""
    model, whitener = outcomes.model, summary.whitener
    assert summary.scores is not None
    parts, interaction = summary.scores[chosen] @ whitener, np.zeros(summary.scores.shape[1])
    if len(chosen) == 1:
        return parts[0], 0.0
    if model.has_graph:
        both = treatment_of(model, [model.labels[e + 1] for e in chosen])
        *each, none = (outcomes.scores(both.only(i)) for i in range(len(chosen) + 1))
        interaction = (outcomes.scores(both) - none - (each - none).sum(0)) @ whitener
    total, lengths = parts.sum(0), (parts**2).sum(1)
    shift, doubt = (
        total + interaction,
        OF_INTERACTION**2 * (interaction @ interaction + lengths.min()),
    )
    if rule := model.changes and model.changes.adding:
        # The scores are leading components themselves.
        common = (len(chosen) - 1) * summary.scores[summary.q_value < LEVEL].mean(0) @ whitener
        shift += rule.weights @ [total, total, parts[lengths.argmax()], interaction, common]
        doubt += 2 * rule.excess * lengths.sum()
    return shift, float(doubt)


def toward(model: Model, h: np.ndarray, size: int) -> pd.DataFrame:
    """Rank sets of up to `size` interventions for a goal, whose representation is `h` (rows, k)."""
    summary, outcomes, found = model.summary, Outcomes(model), []
    assert summary is not None and summary.whitener is not None
    white = (h - model.structure.origin) @ summary.whitener
    goal, k = white.mean(0), h.shape[1]
    start, scatter = float(np.linalg.norm(goal)), max(white.var(0).mean(), 1) / len(h)
    for chosen in _shortlist(model, summary, goal, size):
        shift, doubt = _predicted(outcomes, summary, chosen)
        variance = scatter + (1 / summary.rows[chosen]).sum() + doubt / k
        distance = float(np.linalg.norm(shift - goal))
        # Error alone would leave some distance, so the lower end can be 0.
        low = np.sqrt(max(distance**2 - k * variance, 0)) - REACH * variance**0.5
        high = distance + REACH * variance**0.5
        way = "ends farther from the goal than the control is"
        if distance < start:
            way = f"goes {1 - distance / start:.0%} of the way from the control to the goal"
        how = "By the graph" if model.has_graph else "As the sum of its parts"
        why = f"{how if chosen[1:].size else 'As measured'}, it {way}."
        labels = tuple(model.labels[e + 1] for e in chosen)
        found.append((labels, distance, max(low, 0), high, why))
    table = pd.DataFrame(found, columns=["interventions", "distance", "low", "high", "why"])
    return table.sort_values("distance", kind="stable", ignore_index=True)
