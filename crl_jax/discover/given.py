"""The read-out of a method that finds latents and edge weights by itself."""

import numpy as np

from crl_jax.discover import graph
from crl_jax.discover.align import Regimes
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import (
    SHIFT_ONLY,
    Structure,
    covariance_change,
    edge_weights,
    oriented,
)

# A method's own weights carry no standard errors, so their threshold is fixed.
_THRESHOLD = 0.15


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
    if (change := covariance_change(white, mechanisms)) < SHIFT_ONLY:
        identified = "span"
    if identified == "order":
        edges = graph.ancestors(edges)
        weights = edge_weights(latents, Regimes.kept_of(white, targets), edges)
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
        mechanisms=mechanisms.unwhitened(reading.whitener, origin),
        covariance_change=change,
        given=True,
    )
