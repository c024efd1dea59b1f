"""From an SCM as `infer` finds it to the units, signs and names that a user gets."""

from dataclasses import replace

import numpy as np

from crl_jax.discover.crosstalk import Crosstalk, find_overlap
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.reading import Reading
from crl_jax.discover.structural import Structural
from crl_jax.discover.structure import SHIFT_ONLY, Structure, covariance_change, oriented
from crl_jax.infer.found import Found
from crl_jax.infer.moments import Moments, unit
from crl_jax.support.either import library


def _loadings(found: Found, whitener: np.ndarray) -> np.ndarray:
    """Return (k, k): how each noise term moves the whitened scores, in the order of the latents."""
    found, order, inverse = found.orderless or found, found.numbering, library(whitener).linalg.inv
    paths = inverse(np.eye(len(order)) - found.weights)
    return (paths @ inverse(found.unmixing).T @ whitener)[order]


def structure_of(
    found: Found, reading: Reading, own: np.ndarray, responders: Moments, wide: bool
) -> Structure:
    """`found` is of the environments `own`, whose `responders` it was read from."""
    # An intervention that was not read is like the control.
    places = np.zeros(len(reading.moments.size), int)
    places[own] = np.arange(len(own))
    density, order = Structural.of(found, places, wide), found.numbering
    hits, soft = np.asarray(density.interventions.hits), reading.intervention != "perfect"
    seen = Moments(*(part[own] for part in reading.moments))
    d, (unmixing, weights) = hits.any(0).sum(), found.standardised(seen, soft)
    if found.orderless and not reading.config.refine:
        unmixing = found.orderless.standardised(seen, soft)[0]
    _, mean, cov = reading.moments.transform(unmixing, seen.mean[0])
    strength = mean**2 + np.log(cov.diagonal(0, 1, 2).clip(1e-12)) ** 2 / 2 + 1e-12
    loadings = _loadings(found, responders.whitener())
    change = covariance_change(responders.whitened(), loadings, hits[own[1:]])
    scores, stability, effects = (
        np.asarray(part, float)[np.ix_(order[:d], order[:d])]
        for part in (found.edges.scores, found.edges.stability, found.effects)
    )
    # A path is as stable as its weakest edge.
    for via in range(d * soft):
        stability = np.maximum(stability, np.minimum(stability[:, [via]], stability[via]))
    return Structure(
        origin=seen.mean[0],
        unmixing=unmixing,
        loadings=np.linalg.pinv(unmixing).T[:d],
        crosstalk=Crosstalk.none(len(order), d),
        targets=np.where(hits.any(1), (strength * hits).argmax(1), -1)[1:],
        adjacency=weights[:d, :d] * (change >= SHIFT_ONLY) + 0.0,
        scores=scores,
        thresholds=np.asarray(found.edges.thresholds, float)[order[:d]],
        order=np.argsort(np.asarray(found.rank)[order[:d]]).tolist(),
        identified="span" if change < SHIFT_ONLY else "order" if soft else "graph",
        density=density,
        hits=hits[1:, :d],
        covariance_change=change,
        stability=stability * (change >= SHIFT_ONLY),
        # They are a Gaussian line's, and other noise bends the scores that it was read from.
        effects=None if density.scm.curves or density.shaped.any() else effects,
    )


def free_test(found: Found, moments: Moments, targets: np.ndarray) -> Mechanisms:
    """Return what tests the single `targets` (interventions,) with any edge allowed, and no error.

    A misfit then tells of the representation: a faint edge or a loop adds none, error hides none.
    """
    white, whitener, d = moments.whitened(), moments.whitener(), targets.max() + 1
    loadings, xp = unit(_loadings(found, whitener))[:d], library(whitener)
    # The nearest directions that are orthogonal, the strong ones nearest.
    strength = white.divergence()[1:] @ (targets[:, None] == np.arange(d))
    left, _, right = xp.linalg.svd(loadings * (strength + 1e-3)[:, None])
    tested = Mechanisms.estimate(white, xp.vstack([left @ right[:d], right[d:]]), targets)
    return tested.unwhitened(whitener, moments.mean[0])


def with_crosstalk(found: Structure, reading: Reading) -> Structure:
    """Correct the latents that overlap. Cross-talk looks like an edge, so none is claimed there."""
    white, whitener = reading.moments.whitened(), reading.whitener
    loadings = _loadings(found.density.found, whitener)
    directions, blurred = find_overlap(white, found.targets, loadings)
    if not blurred.any():
        return found
    latents, unclear = reading.whitened(found.unmixing), np.flatnonzero(blurred)
    latents[unclear] = oriented(directions, white, found.targets)[unclear]
    loadings, clear = np.linalg.pinv(latents).T[: found.d], np.outer(~blurred, ~blurred)
    loadings[unclear] = latents[unclear]
    crosstalk = Crosstalk.estimate(white, latents, found.targets, blurred)
    return replace(
        found,
        unmixing=latents @ whitener,
        loadings=loadings @ reading.colouring,
        crosstalk=crosstalk._replace(weights=crosstalk.weights @ whitener),
        adjacency=found.adjacency * clear + 0.0,
        identified="span" if blurred.all() else found.identified,
        stability=found.stability * clear,
    )
