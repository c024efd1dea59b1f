"""The read-out of a method that finds latents and edge weights by itself."""

import numpy as np

from crl_jax.discover import graph
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import SHIFT_ONLY, Read, Structure, covariance_change, oriented
from crl_jax.infer.moments import regress
from crl_jax.metrics import match

# A method's own weights carry no standard errors, so their threshold is fixed.
_THRESHOLD = 0.15
_RESAMPLES = 20


def given_structure(
    reading: Reading, unmixing: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> Structure:
    """Put a method's own latents and weights into the units and form of every result.

    Args:
        unmixing: (k, k), from the representation to the method's latents.
        targets: (interventions,), the latent of each.
        weights: (k, k), where [i, j] belongs to the edge i -> j among those latents. The diagonal
            is ignored. None claims no graph.
    """
    white, d, origin = reading.moments.whitened(), len(unmixing), reading.moments.mean[0]
    identified = "graph" if reading.intervention == "perfect" else "order"
    if weights is None:
        weights, identified = np.zeros((d, d)), "span"
    threshold = reading.config.edge_threshold
    threshold = _THRESHOLD if threshold is None else threshold
    raw = reading.whitened(unmixing)
    latents = oriented(raw, white, targets)
    scale = (raw * latents).sum(1)
    weights = weights * (1 - np.eye(d)) * scale[:, None] / scale
    residual_sd = np.linalg.norm((np.eye(d) - weights.T) @ latents, axis=1)
    scores = np.abs(weights) * residual_sd[:, None] / residual_sd
    edges = graph.strongest_dag(scores, threshold)
    mechanisms = Mechanisms.estimate(white, (np.eye(d) - (weights * edges).T) @ latents, targets)
    hits = targets[:, None] == np.arange(d)
    if (change := covariance_change(white, np.linalg.inv(mechanisms.noise).T, hits)) < SHIFT_ONLY:
        identified = "span"
    if identified == "order":
        edges = graph.ancestors(edges)
        weights = regress(white.transform(latents).spared(hits).cov, edges)
    return Structure(
        origin=origin,
        unmixing=latents @ reading.whitener,
        loadings=np.linalg.pinv(latents @ reading.whitener).T,
        crosstalk=Crosstalk.none(d, d),
        targets=targets,
        adjacency=np.where(edges & (identified != "span"), weights, 0.0),
        scores=scores,
        thresholds=np.full(d, threshold),
        order=np.argsort(graph.ancestors(edges).sum(0), kind="stable").tolist(),
        identified=identified,
        density=mechanisms.unwhitened(reading.whitener, origin),
        covariance_change=change,
    )


def resampled_stability(found: Structure, reading: Reading, read: Read, seed: int) -> np.ndarray:
    """Return (d, d): the share of bootstrap resamples in which `read` keeps each edge."""
    rng, probe = np.random.default_rng(seed), reading.groups[0][:1000]
    latents, kept = found.latents(probe), np.zeros(found.adjacency.shape)
    for _ in range(_RESAMPLES * (found.identified != "span")):
        drawn = [rows.take(rng.integers(len(rows), size=len(rows)), 0) for rows in reading.groups]
        again = read(reading.of_rows(drawn))
        ours, theirs = match(latents, again.latents(probe))
        kept[np.ix_(ours, ours)] += again.adjacency[np.ix_(theirs, theirs)] != 0
    return kept / _RESAMPLES
