"""The baselines' own read-outs. Each keeps the latents that its method found."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from crl_jax.discover.linear import unmix_linear
from crl_jax.discover.moments import Moments
from crl_jax.discover.structure import Structure, given_structure

# A method's own weights carry no standard errors, so their threshold is fixed.
_THRESHOLD = 0.15


def _with_graph(
    moments: Moments,
    unmixing: np.ndarray,
    weights: np.ndarray,
    intervention: str,
    threshold: float | None,
) -> Structure:
    identified = "graph" if intervention == "perfect" else "order"
    threshold = _THRESHOLD if threshold is None else threshold
    return given_structure(
        moments, unmixing, np.arange(len(weights)), weights, threshold, identified
    )


def contrastive_structure(
    moments: Moments, weights: np.ndarray, intervention: str, threshold: float | None
) -> Structure:
    """Read the graph from the head's `weights` (d, d), whose diagonal means nothing."""
    eye = np.eye(len(weights))
    return _with_graph(moments, eye, weights * (1 - eye), intervention, threshold)


def linear_structure(moments: Moments, intervention: str, threshold: float | None) -> Structure:
    unmixing, weights = unmix_linear(moments.whitened().cov)
    return _with_graph(moments, unmixing @ moments.whitener(), weights, intervention, threshold)


def vae_structure(moments: Moments) -> Structure:
    """Credit each intervention to a latent that it moves much. A VAE has no graph."""
    variance, d = moments.cov.diagonal(axis1=1, axis2=2) + 1e-12, moments.mean.shape[1]
    moved = (moments.mean[1:] - moments.mean[0]) ** 2 / variance[0]
    moved += np.log(variance[1:] / variance[0]) ** 2
    targets, (matched, partners) = moved.argmax(1), linear_sum_assignment(-moved)
    targets[matched] = partners
    return given_structure(moments, np.eye(d), targets, np.zeros((d, d)), _THRESHOLD, "span")
