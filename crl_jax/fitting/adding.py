"""How effects add, learned from the combinations that were seen."""

from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from crl_jax.data.parts import Parts
from crl_jax.model.changes import Adding
from crl_jax.model.generative import Model
from crl_jax.model.prediction import REACH, Predictor, with_typical
from crl_jax.model.treatment import treatment_of
from crl_jax.support.spacing import spaced

_FEWEST, _MOST, _COMPONENTS = 3, 200, 20
# What no correction weighs, in combinations: for the rule, and for one part.
_PRIOR, _PRIOR_OF_PART = 0.1, 6.0
# In standard errors, the gain on held-out combinations from which the rule is used.
_CLEAR = 2.0


def _weights(grams: np.ndarray, pulls: np.ndarray, count: int) -> np.ndarray:
    """Solve (..., terms, terms) for (..., terms), with a ridge toward no correction."""
    ridge = np.eye(pulls.shape[-1]) * (_PRIOR / count * grams + 1e-9)
    return np.linalg.solve(grams + ridge, pulls[..., None])[..., 0]


def with_adding(model: Model, parts: Parts) -> Model:
    """Learn from those of its interventions that are combinations of others, as `parts` tells."""
    if (changes := model.changes) is None:
        return model
    acting = parts.members @ ((parts.alone >= 0) & changes.which[parts.alone]).astype(int)
    seen = np.flatnonzero(parts.derived & changes.which & (acting > 1))
    if len(seen) < _FEWEST:
        return model
    seen, singles = spaced(seen, _MOST), changes.change[~parts.combined[changes.which]]
    axes = randomized_svd(singles / changes.unit, _COMPONENTS, random_state=0)[2]
    predictor, typical = Predictor(model), singles.mean(0)
    each = ([model.labels[e + 1] for e in parts.alone[own]] for own in parts.members[seen])
    found = [predictor.by_model(treatment_of(model, labels)) for labels in each]
    rows = (changes.which.cumsum() - 1)[seen]
    gaps = changes.change[rows] - np.array([one.change for one in found])
    terms = np.array([one.corrections(changes, axes, typical) for one in found])
    scaled = terms / changes.unit
    grams, pulls = scaled @ scaled.mT, (scaled @ (gaps / changes.unit)[..., None])[..., 0]
    weights = _weights(grams.sum(0), pulls.sum(0), len(seen))
    held_out = _weights(grams.sum(0) - grams, pulls.sum(0) - pulls, len(seen) - 1)
    left = gaps - (held_out[:, None] @ terms)[:, 0]
    # What is left of a combination says something of the others that share a part with it.
    members = parts.members[seen]
    used = members.any(0)
    inverse = np.linalg.inv(1.0 * members @ members.T + _PRIOR_OF_PART * np.eye(len(seen)))
    own, left = members.T[used] @ (left := inverse @ left), left / inverse.diagonal()[:, None]
    gain = np.subtract(*(np.linalg.norm(one / changes.unit, axis=1) for one in (gaps, left)))
    if gain.mean() <= _CLEAR * gain.std(ddof=1) / len(gain) ** 0.5:
        weights, own, left = 0 * weights, 0 * own, gaps
    known = np.array([one.variance for one in found]) + changes.error[rows] ** 2
    scale = np.array([with_typical(one.parts, changes.unit) for one in found])
    excess = max(float(np.quantile(((left / REACH) ** 2 - known) / (scale + 1e-300), 0.9)), 0)
    of_sum = gaps + np.array([one.interaction for one in found])
    errors = (float(np.linalg.norm(one, axis=1).mean()) for one in (left, of_sum))
    names = [model.labels[e + 1] for e in parts.alone[used]]
    rule = Adding(weights, axes, typical, names, own.astype("f4"), excess, len(seen), *errors)
    return replace(model, changes=replace(changes, adding=rule)).with_note(rule.note())
