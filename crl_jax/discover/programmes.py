"""Latents without a graph, from scores whose noise is standard normal.

Each is a programme: the whole change, direct and downstream, that a group of interventions makes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from crl_jax.analysis import effects
from crl_jax.analysis.agreement import Acting, agreeing
from crl_jax.analysis.grouping import Grouping, group_interventions
from crl_jax.analysis.responders import Responses, find_responses
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure, oriented


class Tests(NamedTuple):
    """What is known of each intervention before its scores are read. Arrays are (interventions,).

    Attributes:
        p_values: That it has no effect.
        varies: It clearly changes the covariance.
        errors: The variance of its mean shift, in units of a row's.
        acting: The profiles of those that act, if any does.
    """

    p_values: np.ndarray
    varies: np.ndarray
    errors: np.ndarray
    acting: Acting | None


@dataclass(frozen=True)
class Responding:
    """A `Density`. It is of the scores with their noise, and needs no graph.

    Attributes:
        whitener, offset: (k, k) and (k,): `h @ whitener.T - offset` is white in the control.
        responses: In those coordinates.
        curves: The latents' curved mechanisms in a model of format 2. Only the report reads them.
    """

    whitener: np.ndarray
    offset: np.ndarray
    responses: Responses
    curves: Structure | None = None

    def log_odds(self, h: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        return self.responses.log_odds(h @ self.whitener.T - self.offset, which)

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        """Draw scores without their noise, which the observation model adds."""
        direction, slopes, mean, sd, _ = (part[list(interventions)] for part in self.responses)
        white = rng.standard_normal((n, len(self.offset)))
        # Each intervention moves a row along its direction until its own new equation holds.
        new = direction - slopes
        solve = np.linalg.pinv(new @ direction.T, rcond=0.02).T @ direction
        white += (sd * rng.standard_normal((n, len(sd))) - white @ new.T) @ solve
        shares, axes = np.linalg.eigh(self.whitener @ self.whitener.T)
        white = white @ (axes * np.sqrt((1 - shares).clip(0)) @ axes.T) + mean @ solve
        return np.linalg.solve(self.whitener, (white + self.offset).T).T


@dataclass(frozen=True)
class Programmes:
    """What is read from noisy scores.

    Attributes:
        structure: Its latents are the directions that tell each group from the control.
        responses: In the coordinates in which the control's scores are white.
        reliability: (d,), each latent's correlation with what it would be without noise.
        signal: (d,), the share of signal in what the control varies by along each.
    """

    structure: Structure
    grouping: Grouping
    responses: Responses
    reliability: np.ndarray
    signal: np.ndarray


def _programmes(reading: Reading, grouping: Grouping, responses: Responses) -> Structure:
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
        density=Responding(reading.whitener, reading.whitener @ origin, responses),
        stability=none,
    )


def _reliability_of_programmes(
    structure: Structure, responses: Responses, rows: np.ndarray
) -> np.ndarray:
    """Return (d,), among equally many controls and responders: the control may hardly vary."""
    weights = (structure.targets == np.arange(structure.d)[:, None]) * responses.share * rows
    between = weights @ responses.mean**2 / weights.sum(1) / 4
    noise = (structure.unmixing[: structure.d] ** 2).sum(1).clip(max=1)
    return np.sqrt(1 - noise / (1 + between))


def read_programmes(reading: Reading, tests: Tests) -> Programmes:
    """Read the scores `reading.groups`."""
    (p_values, varies, errors, acting), moments = tests, reading.moments
    white = moments.whitened()
    # The latents asked for must come from somewhere, so the clearest interventions count.
    founders, strength = effects.certain(p_values), white.divergence()[1:] / errors
    founders[np.lexsort((-strength, p_values))[: reading.n_latents or 1]] = True
    joiners = effects.q_values(p_values) < 0.05
    part = acting and partial(agreeing, acting, founders, reading.n_latents is not None)
    grouping, directions, _ = group_interventions(
        white, errors, founders, joiners, reading.n_latents, varies, part
    )
    whitener = reading.whitener.astype(np.float32)
    whites = [(h - moments.mean[0].astype(np.float32)) @ whitener for h in reading.groups[1:]]
    responses = find_responses(whites, grouping.targets, directions)
    structure = _programmes(reading, grouping, responses)
    variance, axes = np.linalg.eigh(moments.cov[0])
    reliability = _reliability_of_programmes(structure, responses, moments.size[1:])
    signal = (grouping.directions @ axes) ** 2 @ (1 - 1 / variance.clip(1))
    return Programmes(structure, grouping, responses, reliability, signal)
