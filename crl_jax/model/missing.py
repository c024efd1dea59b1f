"""Features that new rows lack, or in which they are dead. They are integrated out."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.stats import zscore

from crl_jax.data.source import Source
from crl_jax.model.extent import most_error
from crl_jax.model.treatment import draw, treatment_of
from crl_jax.observations.adjustment import Adjustment
from crl_jax.observations.columns import Imputation
from crl_jax.observations.continuous import Continuous
from crl_jax.observations.counts import Counts
from crl_jax.support.subspace import leading_axes

if TYPE_CHECKING:
    from crl_jax.model.generative import Model

_SLOTS, _SLOT_ROWS, _COMPONENTS = 64, 32, 192
_LEAST_NOISE, _LEAST_LEFT = 1e-3, 0.2


class Missing(NamedTuple):
    """Places among the features of the fit.

    Attributes:
        present: Of the columns that the model now takes and gives.
        lost: Of those that it does not read, be they absent or dead.
    """

    present: np.ndarray
    lost: np.ndarray

    def widened(self, source: Source, observation: Continuous) -> Source:
        """Return rows of the `present` columns with all of the fit's."""
        live = ~np.isin(self.present, self.lost)
        return source.widened(np.flatnonzero(live), self.present[live], observation.blank)


def _drawn(model: "Model") -> np.ndarray:
    """Draw the representation (rows, k), with each environment's share of the rows."""
    rows = model.summary.rows if model.summary else np.ones(len(model.labels) - 1)
    ends, rng = np.cumsum(rows) / (rows.sum() + rows.max()), np.random.default_rng(0)
    slots = np.searchsorted(ends, (np.arange(_SLOTS) + 0.5) / _SLOTS).tolist()
    each = (treatment_of(model, model.labels[e + 1 : e + 2]) for e in slots)
    return np.concatenate([draw(model, rng, _SLOT_ROWS, one) for one in each])


def _imputation(scores: np.ndarray, noise: np.ndarray, lost: np.ndarray) -> Imputation:
    """Regress the inputs that are `lost` on the others, by the factors of clean `scores`."""
    centred, (n, p) = scores - (mean := scores.mean(0)), scores.shape
    start = np.random.default_rng(0).standard_normal((p, min(p, _COMPONENTS)))
    variance, axes = leading_axes(lambda v: centred.T @ (centred @ v) / n, start, 2)
    used = variance > 0.1 * _LEAST_NOISE
    loadings = axes[:, used] * np.sqrt(variance[used])
    seen = loadings * (~lost / noise)[:, None]
    reader = np.linalg.solve(np.eye(used.sum()) + loadings.T @ seen, seen.T).T
    slopes = loadings[lost].T
    parts = (part.astype("f4") for part in (reader, slopes, mean[lost] - mean @ reader @ slopes))
    return Imputation(np.flatnonzero(lost), *parts)


def _with_imputed_covariates(adjustment: Adjustment, imputation: Imputation) -> Adjustment:
    """An imputed input has the covariates' effects on the others, and not its own."""
    at_zero = imputation.apply(np.zeros((1, len(adjustment.usual)), np.float32))
    imputed = imputation.apply(np.vstack([adjustment.coefficients, adjustment.usual])) - at_zero
    offset = adjustment.offset + adjustment.usual - imputed[-1]
    return replace(adjustment, coefficients=imputed[:-1], offset=offset, usual=imputed[-1])


def without_features(
    model: "Model", absent: np.ndarray, dead: np.ndarray
) -> tuple["Model", np.ndarray]:
    """Return the model without some of its features, given by their places.

    Also return (d,): each latent's correlation with what it would be with them.
    """
    observation, adjustment, (p,) = model.observation, model.adjustment, model.observation.raw_shape
    assert isinstance(observation, Continuous)
    model.check_decodes("do without some of its features")
    before = model.missing or Missing(np.arange(p), np.zeros(0, int))
    missing = Missing(
        np.delete(before.present, absent), np.union1d(before.lost, before.present[[*absent, *dead]])
    )
    columns, lost = observation.columns, np.isin(observation.columns.kept, missing.lost)
    if (~lost).sum() < max(model.architecture.latents, _LEAST_LEFT * len(lost)):
        raise ValueError(
            f"Only {(~lost).sum():,} of the {len(lost):,} features that the model reads are there "
            "and vary, which is too few. Check how the columns are named, or fit anew."
        )
    x = model.inputs_of(_drawn(model))
    scores = columns.unreduced(x)
    total = adjustment.scale**2 if adjustment and columns.basis is None else 1.0
    most = (model.extent and model.extent.error) or np.inf
    noise = (total - scores.var(0)).clip(_LEAST_NOISE, most)
    imputation = _imputation(scores, noise, lost)
    noisy = (scores + noise**0.5 * np.random.default_rng(0).standard_normal(scores.shape)).astype(
        "f4"
    )

    def served(own: Imputation | None) -> np.ndarray:
        x = columns.reduced(own.apply(noisy) if own else noisy)
        return (x - adjustment.offset - adjustment.usual) / adjustment.scale if adjustment else x

    both = (
        model.network.encode(model.params, served(own)) for own in (columns.imputation, imputation)
    )
    was, now = (zscore(model.structure.latents(h)) for h in both)
    kept, extent = np.nan_to_num((was * now).mean(0)).clip(0, 1), model.extent
    if extent and extent.error:
        extent = extent._replace(
            error=max(extent.error, most_error(model.network, model.params, served(imputation)))
        )
    if adjustment and columns.basis is None:
        adjustment = _with_imputed_covariates(adjustment, imputation)
    if isinstance(observation, Counts):
        counts = observation.inverse(x[::8]).sum(0)
        seen = 1 - counts[missing.lost].sum() / counts.sum()
        observation = replace(observation, sizing=observation.sizing._replace(seen=float(seen)))
    observation = replace(observation, columns=replace(columns, imputation=imputation))
    features, summary = model.features, model.summary
    if features:
        features = [features[j] for j in np.delete(np.arange(len(features)), absent)]
    if summary and summary.loadings:
        left = (np.delete(part, absent, 0) for part in summary.loadings)
        summary = summary._replace(loadings=type(summary.loadings)(*left))
    more = {
        "observation": observation,
        "adjustment": adjustment,
        "summary": summary,
        "extent": extent,
    }
    return replace(model, features=features, missing=missing, **more), kept  # type: ignore[arg-type]
