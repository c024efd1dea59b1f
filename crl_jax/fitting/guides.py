"""What a map from guide to gene adds: the effect on the own gene, and whether guides agree."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from crl_jax.analysis import differential, effects
from crl_jax.analysis.contrasts import Contrast
from crl_jax.data.names import Name, text
from crl_jax.discover.programmes import Responding
from crl_jax.fitting.profiles import contrasts_of
from crl_jax.fitting.task import Task
from crl_jax.infer.moments import Moments
from crl_jax.model.generative import Model
from crl_jax.model.summary import Guides
from crl_jax.verdict.evidence import NoisyEvidence

# The part of a test's level that goes to the guide's own gene.
_OWN_SHARE = 0.2
# The share of a programme's squared change that one feature must hold, to be all of it.
_ALONE = 0.8
# In standard errors, the squared length from which a shift has a direction to compare.
_POINTED = 5.0
# From the numbers of some features to every intervention's changes in them.
Compare = Callable[[np.ndarray], Contrast]


def _own_genes(genes: list[str], features: list[Name] | None, compare: Compare) -> np.ndarray:
    """Return (3, interventions), as a `Contrast` has them. A gene that is no feature gets NaN."""
    found = np.full((3, len(genes)), np.nan)
    places = {text(name): j for j, name in reversed(list(enumerate(features or ())))}
    if known := [e for e, gene in enumerate(genes) if gene and gene in places]:
        columns, own = np.unique([places[genes[e]] for e in known], return_inverse=True)
        found[:, known] = np.array(compare(columns))[:, known, own]
    return found


def _agreement(moments: Moments, genes: np.ndarray, acts: np.ndarray) -> np.ndarray:
    """Return (interventions,): the cosine of each shift with that of its gene's other guides."""
    (n0, n), shifts = np.split(moments.size, [1]), moments.whitened().mean[1:]
    k, found = shifts.shape[1], np.full(len(genes), np.nan)
    for e in np.flatnonzero(acts & (genes != "")).tolist():
        if (others := acts & (genes == genes[e]) & (np.arange(len(genes)) != e)).any():
            both = np.array([shifts[e], n[others] @ shifts[others] / n[others].sum()])
            # Error lengthens each shift, and all share the control's.
            errors = k * (1 / n0 + np.diag(1 / np.array([n[e], n[others].sum()])))
            products = both @ both.T - errors
            if (products.diagonal() > _POINTED * (2 / k) ** 0.5 * errors.diagonal()).all():
                found[e] = np.clip(products[0, 1] / np.sqrt(products.diagonal().prod()), -1, 1)
    return found


def guides_of(
    genes: list[str], features: Any, compare: Compare, moments: Moments, p_values: np.ndarray
) -> tuple[np.ndarray, Guides]:
    """Also return `p_values` (interventions,) in which a change of the own gene counts too."""
    change, error, z = _own_genes(genes, features, compare)
    own, reach = 2 * ndtr(-np.abs(z)), differential.REACH * error
    agreement = _agreement(moments, np.array(genes), effects.q_values(p_values) < effects.LEVEL)
    found = Guides(
        genes, change, change - reach, change + reach, differential.rates(own), agreement
    )
    either = np.minimum(p_values / (1 - _OWN_SHARE), own / _OWN_SHARE).clip(max=1)
    return np.where(np.isnan(own), p_values, either), found


def with_guides(task: Task, result: Any) -> tuple[Any, Guides | None]:
    """Return the `Result` with the p-values of `guides_of`."""
    if task.genes is None:
        return result, None
    genes = [task.genes.get(label, "") for label in task.labels[1:]]
    compare, features = partial(contrasts_of, task, task.environments), task.feed.source.names
    p_values, found = guides_of(genes, features, compare, result.moments, result.p_values)
    result = replace(result, p_values=p_values)
    if isinstance(result.evidence, NoisyEvidence):
        active = effects.q_values(result.p_values) < effects.LEVEL
        result = replace(result, evidence=replace(result.evidence, active=active))
    return result, found


def lone_features(model: Model) -> dict[int, str]:
    """Return the programmes that change little but one feature, each with that one's name."""
    found = model.summary and model.summary.loadings
    if not (found and model.features and isinstance(model.structure.density, Responding)):
        return {}
    squares = (found.values * found.clear / found.spread.clip(1e-30)[:, None]) ** 2
    alone = np.flatnonzero(squares.max(0) > _ALONE * squares.sum(0)).tolist()
    return {j: text(model.features[squares[:, j].argmax()]) for j in alone}
