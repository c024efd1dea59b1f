"""Targets, responders, latents and graph, from scores whose noise is standard normal."""

from dataclasses import dataclass, replace

import numpy as np

from crl_jax.discover import effects
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.grouping import Grouping, Shifts, group_shifts
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.moments import unit
from crl_jax.discover.noisy_graph import NoisyGraph, read_noisy_graph
from crl_jax.discover.reading import Reading
from crl_jax.discover.responders import Responses, find_responses, responding
from crl_jax.discover.structure import Structure


@dataclass(frozen=True)
class NoisyReading:
    """What is read from noisy scores.

    Attributes:
        responses: In the coordinates in which the control's scores are white.
        weights: Each intervention's probabilities (rows,) that its rows responded.
        graph: The attempt at a graph. Unless it is `claimed`, `structure` has programmes: the
            directions that tell each group of interventions from the control.
        reliability: (d,), each latent's correlation with what it would be without noise.
    """

    structure: Structure
    grouping: Grouping
    responses: Responses
    weights: list[np.ndarray]
    graph: NoisyGraph
    reliability: np.ndarray


def _own_directions(shifts: Shifts, grouping: Grouping) -> np.ndarray:
    """Return (interventions, k): each group's direction, turned where a shift clearly departs."""
    shared = grouping.directions[grouping.targets]
    along = shared * (shifts.vectors * shared).sum(1, keepdims=True)
    beside = shifts.vectors - along
    error = 3 * shared.shape[1] * shifts.errors + 0.05 * (along**2).sum(1)
    own = unit(along + beside * (1 - error / ((beside**2).sum(1) + 1e-30)).clip(0)[:, None])
    return own * np.where((own * shared).sum(1) < 0, -1, 1)[:, None]


def _programmes(reading: Reading, grouping: Grouping, shifts: Shifts) -> Structure:
    targets, d = grouping.targets, len(grouping.directions)
    pulled = (targets == np.arange(d)[:, None]) @ shifts.vectors
    latents = (
        grouping.directions * np.where((pulled * grouping.directions).sum(1) < 0, -1, 1)[:, None]
    )
    context = np.linalg.svd(latents)[2][d:]
    origin, none = reading.moments.mean[0], np.zeros((d, d))
    return Structure(
        origin=origin,
        unmixing=np.vstack([latents, context]) @ reading.whitener,
        loadings=np.linalg.pinv(latents).T @ reading.colouring,
        crosstalk=Crosstalk.none(len(origin), d),
        targets=targets,
        adjacency=none,
        scores=none,
        thresholds=np.zeros(d),
        order=list(range(d)),
        identified="span",
        mechanisms=Mechanisms.of_control(reading.whitener, origin, len(targets)),
    )


def _standardised(reading: Reading, maps: np.ndarray) -> np.ndarray:
    return unit(reading.whitened(maps)) @ reading.whitener


def read_noisy(reading: Reading, p_values: np.ndarray, errors: np.ndarray) -> NoisyReading:
    """Read the scores `reading.groups`. Both arrays are (interventions,), as in `effects`."""
    moments, k = reading.moments, len(reading.whitener)
    white = moments.whitened()
    shifts = Shifts.of(white, errors)
    # The latents asked for must come from somewhere, so the clearest interventions count.
    founders = effects.certain(p_values)
    founders[np.lexsort((-shifts.energy / errors, p_values))[: reading.n_latents or 1]] = True
    joiners, exact = effects.q_values(p_values) < 0.05, reading.n_latents is not None
    grouping = group_shifts(shifts, founders, joiners, min(reading.n_latents or k, k), exact)

    whitener = reading.whitener.astype(np.float32)
    whites = [(h - moments.mean[0].astype(np.float32)) @ whitener for h in reading.groups[1:]]
    responses = find_responses(whites, grouping.targets, _own_directions(shifts, grouping))
    weights = [
        responding(responses.log_odds(rows, e), responses.share[e]) for e, rows in enumerate(whites)
    ]
    structure = _programmes(reading, grouping, shifts)
    graph = read_noisy_graph(reading, grouping, weights)
    signal = moments.cov[0] - np.eye(k)
    if (found := graph.structure) is not None and graph.claimed:
        # The posterior mean, which leans less on the directions that are mostly noise.
        unmixing = found.unmixing @ signal @ np.linalg.inv(moments.cov[0])
        reliability = (unmixing @ signal * found.unmixing).sum(1)[: found.d]
        reliability /= (found.unmixing @ signal * found.unmixing).sum(1)[: found.d]
        unmixing = _standardised(reading, unmixing)
        loadings = np.linalg.pinv(reading.whitened(unmixing)).T[: found.d] @ reading.colouring
        kept = ("adjacency", "scores", "thresholds", "order", "identified", "covariance_change")
        parts = {name: getattr(found, name) for name in kept}
        structure = replace(structure, unmixing=unmixing, loadings=loadings, **parts)
    else:
        reliability = 1 - (structure.unmixing[: structure.d] ** 2).sum(1)
    return NoisyReading(
        structure, grouping, responses, weights, graph, reliability.clip(0, 1) ** 0.5
    )
