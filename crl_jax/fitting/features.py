"""How every feature of a table follows the latents, be it one that the model reads or not."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from crl_jax.data.within import Within, codes_of
from crl_jax.discover.programmes import Responding
from crl_jax.discover.structure import Structure
from crl_jax.fitting.task import Task
from crl_jax.methods.base import Params
from crl_jax.model.generative import Model
from crl_jax.model.network import Network
from crl_jax.model.summary import Loadings
from crl_jax.observations.columns import Followers
from crl_jax.observations.continuous import Continuous

_MOST_ROWS, _FEWEST_EACH = 50_000, 300
# The least signal that a score is taken to have, in units of its noise.
_FAINTEST = 0.5
# In standard errors.
_CLEAR_RISE = 3.0


def _without(terms: np.ndarray, design: Any) -> np.ndarray:
    """Take the mean and what a sparse `design` (rows, q) explains out of `terms` (rows, m)."""
    terms = terms - terms.mean(0)
    if design is None:
        return terms
    slopes = Within(design, [np.arange(len(terms))]).coefficients(design.T @ terms, 0 * terms[:1])
    terms = terms - design @ slopes
    return terms - terms.mean(0)


def _of_causes(structure: Structure, h: np.ndarray, design: Any) -> np.ndarray:
    """Return the weights (rows, d) of a regression on all latents, context and covariates."""
    terms = np.hstack([structure.latents(h), structure.nodes(h)[:, structure.d :]])
    terms = _without(terms, design)
    return terms @ np.linalg.pinv(terms.T @ terms, rcond=1e-10)[:, : structure.d]


def _of_programmes(
    structure: Structure, h: np.ndarray, design: Any, groups: list[np.ndarray]
) -> np.ndarray:
    """Return the weights (rows, d) of the mean change in the interventions that raise a latent.

    Programmes overlap, so a regression on all at once would give each large and opposite parts.
    """
    z, sizes = structure.latents(h), np.array([len(rows) for rows in groups])
    means = np.array([z[rows].mean(0) for rows in groups])
    moved = (means[1:] - means[0]) * structure.target_matrix
    each = (moved > _CLEAR_RISE / np.sqrt(sizes[1:, None])) * sizes[1:, None]
    weights = (np.vstack([-each.sum(0), each]) / sizes[:, None])[codes_of(groups, len(h))]
    if design is not None:
        within = Within(design, groups)
        slopes = within.coefficients(within.gaps.T @ each, np.zeros((len(groups), structure.d)))
        weights -= design @ slopes - (within.means @ slopes)[codes_of(groups, len(h))]
    # Where no mean rises, what varies with the latent stands in. It counts as one row.
    varying = _without(z, design)
    weights += varying / (varying**2).sum(0).clip(1e-12)
    return weights @ np.linalg.pinv(moved.T @ each + np.eye(structure.d))


def _slopes(h: np.ndarray, design: Any, noisy: bool) -> np.ndarray:
    """Return the weights (rows, k) of a regression on `h` (rows, k), as if it had no noise."""
    h = _without(h, design)
    values, vectors = np.linalg.eigh(h.T @ h / len(h))
    values = np.maximum(values - 1, _FAINTEST) if noisy else values + 1e-6 * values[-1]
    return h @ (vectors / values @ vectors.T) / len(h)


class Sample(NamedTuple):
    """Some sorted `rows`, each environment's places among them, and their representation `h`."""

    rows: np.ndarray
    groups: list[np.ndarray]
    h: np.ndarray

    @classmethod
    def of(cls, task: Task, network: Network, params: Params) -> "Sample":
        share = _MOST_ROWS / task.environments.sizes.sum()
        fewest = min(_FEWEST_EACH, 4 * _MOST_ROWS // len(task.environments.rows) + 1)
        rng = np.random.default_rng(0)
        drawn = [
            np.sort(rng.permutation(own)[: max(int(share * len(own)), fewest)])
            for own in task.environments.rows
        ]
        blocks = task.encoder_feed.stream(rows := np.sort(np.concatenate(drawn)))
        h = np.concatenate([network.encode(params, x) for _, x in blocks])
        return cls(rows, [np.searchsorted(rows, own) for own in drawn], h)


def with_features(task: Task, model: Model, some: Sample, noisy: bool, worth: float) -> Model:
    """Give `model` its loadings, and let it decode the features that it does not read.

    Args:
        noisy: Its representation has standard normal noise.
        worth: Of a row, in independent ones.
    """
    feed, structure, observation = task.feed, model.structure, model.observation
    assert isinstance(observation, Continuous) and model.summary is not None
    (rows, groups, h), d = some, structure.d
    design = None if feed.source.design is None else feed.source.design[rows]
    if model.has_programmes or isinstance(structure.density, Responding):
        weights = _of_programmes(structure, h, design, groups) @ (np.eye(d) - structure.adjacency).T
    else:
        weights = _of_causes(structure, h, design)

    in_control = np.isin(rows, rows[groups[0]]) / len(groups[0])
    plain = np.column_stack([np.full(len(rows), 1 / len(rows)), weights**2])
    linear = np.column_stack([plain, in_control, weights, _slopes(h.astype(float), design, noisy)])
    # A large offset would cost a column its digits. Counts have none, and may be sparse.
    origin = observation.columns.mean * (observation.normalize != "counts")
    sums, squares = (np.zeros((len(origin), part.shape[1])) for part in (linear, plain))
    for at, x in observation.values(feed.source, rows):
        x, own = x - origin if origin.any() else x.astype(float), np.searchsorted(rows, at)
        sums, squares = sums + x.T @ linear[own], squares + (x * x).T @ plain[own]
    sums, control, loadings, slopes = np.split(sums, [d + 1, d + 2, 2 * d + 2], 1)
    mean = sums[:, :1]
    variance = (squares - 2 * mean * sums + mean**2 * plain.sum(0)).clip(0)
    # A few rows' own scatter says little of a feature that is seldom seen.
    errors = np.maximum(variance[:, 1:], variance[:, :1] * plain[:, 1:].sum(0)) / worth
    found = Loadings.tested(loadings, np.sqrt(errors), np.sqrt(variance[:, 0]))
    model = replace(model, summary=model.summary._replace(loadings=found))

    unread = np.flatnonzero((observation.columns.scale == 0) & (found.spread > 0))
    if not (unread.size and model.network.decodes):
        return model
    probes = h[groups[0]].mean(0) + np.vstack([np.zeros(h.shape[1]), np.diag(h.std(0))])
    decoded = model.inputs_of(probes).astype(float)
    reader = np.linalg.pinv(decoded[1:] - decoded[0], rcond=1e-4) * h.std(0)
    offset = (control[:, 0] + origin)[unread] - decoded[0] @ reader @ slopes[unread].T
    columns = replace(
        observation.columns, followers=Followers(unread, reader, slopes[unread].T, offset)
    )
    return replace(model, observation=replace(observation, columns=columns))
