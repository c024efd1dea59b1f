"""The graph of noisy scores: read from the responders' moments, less the noise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crl_jax.discover.crosstalk import overlapping
from crl_jax.discover.grouping import Grouping
from crl_jax.discover.moments import Moments, unit
from crl_jax.discover.precision import Precision
from crl_jax.discover.reading import Reading
from crl_jax.discover.stability import share_of_kept_edges
from crl_jax.discover.structure import Structure, structure_of_targets

# A direction with less signal than this, in units of the noise, takes no part in the graph.
_FAINTEST = 0.35
# A variance that the subtraction leaves near 0 would outweigh all else in a likelihood.
_LEAST_VARIANCE = 0.4
# Of a latent's own noise term, the least share of the measured variance that must be signal.
LEAST_SIGNAL = 0.4
# In nats per dimension.
MOST_MISFIT = 0.05
# Noise differs a little between environments, so about this share of it outlasts the subtraction.
_NOISE_LEFT = 0.25
_RESAMPLES = 20


class NoisyGraph(NamedTuple):
    """An attempt at a graph.

    Attributes:
        signal: (d,), the share of signal in the direction in which each latent is hit.
        structure: Of the scores without their noise. None if too little is left of them.
        misfit: How far the responders' moments lie from that structure's, in nats per dimension.
        rows: (d,), the responders on each latent.
        stability: (d, d).
    """

    signal: np.ndarray
    structure: Structure | None
    misfit: float
    rows: np.ndarray
    stability: np.ndarray

    @property
    def claimed(self) -> bool:
        found = self.structure
        if found is None or found.identified == "span" or found.crosstalk.blurred.any():
            return False
        return self.misfit < MOST_MISFIT


def _pooled(reading: Reading, grouping: Grouping, weights: Sequence[np.ndarray]) -> Moments:
    """Return the control's moments, then those of each latent's responders as one environment."""
    (size, mean, cov), d = (part[0] for part in reading.moments), len(grouping.directions)
    rows, shifts, scatter = np.zeros(d), np.zeros((d, len(mean))), np.zeros((d, *cov.shape))
    worth, shrink = reading.precision or Precision(np.ones(len(reading.groups)))
    for e, (j, w) in enumerate(zip(grouping.targets, weights, strict=True), 1):
        if j >= 0 and (n := (w := w * worth[e]).sum()) > 2:
            centre = w @ (h := reading.groups[e]) / n
            own = (h - centre).T * w @ (h - centre)
            scatter[j] += own if shrink is None else shrink[e] @ own @ shrink[e].T
            side = np.sign((centre - mean) @ reading.whitener @ grouping.directions[j])
            shifts[j] += (n - 1) * side * (centre - mean)
            rows[j] += n - 1
    # A few rows of the control keep a latent with hardly any responders defined.
    rows, scatter = rows + 2, scatter + 2 * cov
    means, covs = mean + shifts / rows[:, None], scatter / rows[:, None, None]
    return Moments(np.append(size, rows), np.vstack([mean, means]), np.concatenate([[cov], covs]))


def _denoised(observed: Moments, worth: float) -> Moments:
    """Subtract the noise, and count each row as `worth` of one without any."""
    values, vectors = np.linalg.eigh(observed.cov - np.eye(observed.mean.shape[1]))
    cov = vectors * np.maximum(values, _LEAST_VARIANCE)[:, None] @ vectors.swapaxes(1, 2)
    return Moments(observed.size * worth, observed.mean, cov)


def clean_rows(h: np.ndarray) -> np.ndarray:
    """Shrink scores (rows, k) to the covariance that they would have without their noise."""
    observed = Moments.of([h])
    values, vectors = np.linalg.eigh(observed.cov[0])
    scale = np.sqrt(np.maximum(values - 1, _LEAST_VARIANCE) / values)
    return observed.mean + (h - observed.mean) @ (vectors * scale) @ vectors.T


def signal_basis(cov: np.ndarray) -> np.ndarray:
    """Return (k, some): the directions in which scores of the covariance `cov` carry signal."""
    variance, axes = np.linalg.eigh(np.atleast_2d(cov))
    return axes[:, variance > 1 + _FAINTEST]


def _misfit(observed: Moments, structure: Structure) -> float:
    k, excess = observed.mean.shape[1], []
    for e, (n, mean, cov) in enumerate(zip(*observed, strict=True)):
        noise, offset = structure.mechanisms.equations([e - 1] if e else [])
        loadings = np.linalg.inv(noise)
        root = np.linalg.inv(np.linalg.cholesky(loadings @ loadings.T + np.eye(k)))
        one = Moments(np.array([n]), mean[None], cov[None]).transform(root, loadings @ offset)
        excess.append(one.divergence()[0] - k * (k + 3) / 4 / n)
    return float(np.average(excess, weights=np.minimum(observed.size, 1000)) / k)


def _resampled(observed: Moments, rng: np.random.Generator) -> Moments:
    k = observed.mean.shape[1]
    n = np.maximum(observed.size, k + 2)
    # Bartlett's factor of a Wishart draw.
    factor = np.tril(rng.standard_normal(observed.cov.shape), -1)
    factor += np.eye(k) * np.sqrt(rng.chisquare(n[:, None] - np.arange(k)))[:, None]
    root = np.linalg.cholesky(observed.cov)
    moved = (root @ rng.standard_normal((len(n), k, 1)))[..., 0] / np.sqrt(n)[:, None]
    root = root @ factor
    return observed._replace(
        mean=observed.mean + moved, cov=root @ root.swapaxes(1, 2) / n[:, None, None]
    )


def read_noisy_graph(
    reading: Reading, grouping: Grouping, weights: Sequence[np.ndarray]
) -> NoisyGraph:
    """Try for a graph, given each intervention's probabilities (rows,) that its rows responded."""
    observed, d = _pooled(reading, grouping, weights), len(grouping.directions)
    rows, none = observed.size[1:], np.zeros((d, d))
    variance, axes = np.linalg.eigh(observed.cov[0])
    signal = (grouping.directions @ axes) ** 2 @ (1 - 1 / variance.clip(1))
    basis = signal_basis(observed.cov[0])
    if basis.shape[1] < d or signal.min() < LEAST_SIGNAL:
        return NoisyGraph(signal, None, np.nan, rows, none)
    observed, worth = observed.transform(basis.T), float(signal.mean() ** 2)
    moments, config = _denoised(observed, worth), reading.config
    # Error in the noise that was subtracted turns a covariance's directions, but not a shift's.
    directions = unit(grouping.directions @ reading.colouring @ basis @ moments.whitener())
    overlap = directions, overlapping(directions, basis.shape[1] / moments.size[1:])
    choices = reading.intervention, config.edge_threshold, config.refine
    clean = (1 - _NOISE_LEFT * (1 - signal.mean())) * np.eye(basis.shape[1])
    found = structure_of_targets(moments, np.arange(d), *choices, clean, overlap=overlap)
    misfit, rng = _misfit(observed, found), np.random.default_rng(0)
    draws = (_denoised(_resampled(observed, rng), worth) for _ in range(_RESAMPLES))
    stability = share_of_kept_edges(found, draws)
    found = replace(found, unmixing=found.unmixing @ basis.T)
    return NoisyGraph(signal, found, misfit, rows, stability)
