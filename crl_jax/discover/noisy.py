"""Targets, responders, latents and graph, from scores whose noise is standard normal."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crl_jax.discover import effects
from crl_jax.discover.agreement import FeatureShifts, agreeing
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.grouping import Grouping, group_interventions
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.moments import unit
from crl_jax.discover.noisy_graph import NoisyGraph, read_noisy_graph
from crl_jax.discover.reading import Reading
from crl_jax.discover.responders import Responses, find_responses, responding
from crl_jax.discover.structure import Structure, oriented


class Tests(NamedTuple):
    """What is known of each intervention before its scores are read. Arrays are (interventions,).

    Attributes:
        p_values: That it has no effect.
        varies: It clearly changes the covariance.
        errors: The variance of its mean shift, in units of a row's.
        shifts: If the scores are linear in the features.
    """

    p_values: np.ndarray
    varies: np.ndarray
    errors: np.ndarray
    shifts: FeatureShifts | None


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


def _programmes(reading: Reading, grouping: Grouping) -> Structure:
    targets, d = grouping.targets, len(grouping.directions)
    latents = oriented(grouping.directions, reading.moments.whitened(), targets)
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


def _reliability_of_programmes(
    structure: Structure, responses: Responses, rows: np.ndarray
) -> np.ndarray:
    """Return (d,), among equally many controls and responders: the control may hardly vary."""
    weights = (structure.targets == np.arange(structure.d)[:, None]) * responses.share * rows
    between = weights @ responses.mean**2 / weights.sum(1) / 4
    noise = (structure.unmixing[: structure.d] ** 2).sum(1).clip(max=1)
    return np.sqrt(1 - noise / (1 + between))


def _causal(
    reading: Reading, usual: Structure, found: Structure, orient: bool = True
) -> tuple[Structure, np.ndarray]:
    """Give `usual` the graph and the latents of `found`. Also return their reliability (d,)."""
    cov, d = reading.moments.cov, found.d
    signal = cov[0] - np.eye(len(cov[0]))
    # The posterior mean, which leans less on the directions that are mostly noise.
    unmixing = found.unmixing @ signal @ np.linalg.inv(cov[0])
    explained, whole = (
        (u @ signal * found.unmixing).sum(1)[:d] for u in (unmixing, found.unmixing)
    )
    white = unit(reading.whitened(unmixing))
    if orient:
        white = oriented(white, reading.moments.whitened(), usual.targets)
    sign = np.sign((white * reading.whitened(unmixing)).sum(1))[:d]
    structure = replace(
        usual,
        unmixing=white @ reading.whitener,
        loadings=np.linalg.pinv(white).T[:d] @ reading.colouring,
        adjacency=found.adjacency * np.outer(sign, sign) + 0.0,
        **{name: getattr(found, name) for name in ("scores", "thresholds", "order", "identified")},
    )
    return structure, np.sqrt((explained / whole).clip(0, 1))


def with_graph(
    reading: Reading, found: NoisyReading, graph: NoisyGraph, targets: np.ndarray
) -> NoisyReading:
    """Give `found` another graph, whose latents have their signs already, and its `targets`."""
    assert graph.structure is not None
    none = Crosstalk.none(len(found.structure.origin), graph.structure.d)
    usual = replace(found.structure, targets=targets, crosstalk=none)
    structure, reliability = _causal(reading, usual, graph.structure, orient=False)
    # Along a curve, interventions on one latent shift the data in different directions.
    grouping = found.grouping._replace(targets=targets, fit=np.ones(len(targets)))
    return replace(
        found, structure=structure, grouping=grouping, graph=graph, reliability=reliability
    )


def read_noisy(reading: Reading, tests: Tests) -> NoisyReading:
    """Read the scores `reading.groups`."""
    moments, white, (p_values, varies, errors, shifts) = (
        reading.moments,
        reading.moments.whitened(),
        tests,
    )
    # The latents asked for must come from somewhere, so the clearest interventions count.
    founders, strength = effects.certain(p_values), white.divergence()[1:] / errors
    founders[np.lexsort((-strength, p_values))[: reading.n_latents or 1]] = True
    joiners = effects.q_values(p_values) < 0.05
    grouping, directions, still = group_interventions(
        white, errors, founders, joiners, reading.n_latents, varies
    )
    if shifts is not None:
        before, grouping = grouping, agreeing(grouping, white, shifts, ~still)
        parted = founders & (before.targets != grouping.targets)
        room = (reading.n_latents or len(white.mean[0])) - len(grouping.directions)
        if parted.any() and room > 0:
            more, own, _ = group_interventions(white, errors, parted, parted, None, varies)
            grouping = grouping.beside(agreeing(more, white, shifts, ~still), room)
            directions = np.where(parted[:, None], own, directions)

    whitener = reading.whitener.astype(np.float32)
    whites = [(h - moments.mean[0].astype(np.float32)) @ whitener for h in reading.groups[1:]]
    responses = find_responses(whites, grouping.targets, directions)
    weights = [
        responding(responses.log_odds(rows, e), responses.share[e]) for e, rows in enumerate(whites)
    ]
    structure = _programmes(reading, grouping)
    graph = read_noisy_graph(reading, grouping, weights)
    if graph.structure is not None and graph.claimed:
        structure, reliability = _causal(reading, structure, graph.structure)
    else:
        reliability = _reliability_of_programmes(structure, responses, moments.size[1:])
    return NoisyReading(structure, grouping, responses, weights, graph, reliability)
