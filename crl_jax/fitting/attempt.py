"""One trained network, read out and checked on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from crl_jax.discover import activity, effects
from crl_jax.discover.dependence import DEPENDENT
from crl_jax.discover.error import TANGENT_ROWS, signal_share
from crl_jax.discover.moments import unit
from crl_jax.discover.precision import Precision
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Trained
from crl_jax.latents import Latents
from crl_jax.latents.additive_noise import AdditiveNoise
from crl_jax.methods.base import Params
from crl_jax.model.network import Network
from crl_jax.recipes import Architecture
from crl_jax.support.spacing import spaced
from crl_jax.verdict.checks import misfit, missing_dimensions, non_gaussianity, reliability
from crl_jax.verdict.evidence import Evidence


@dataclass(frozen=True)
class Attempt:
    """A candidate result.

    Attributes:
        reading: Of all rows, to which `latents` is fitted.
        held: The representation (rows, k) of each environment's held-out rows.
        contrast: The held-out cross-entropy between environments.
        p_values: (interventions,), that each has no effect.
        reliability: (d,), if it was measured.
        worth: (environments,), of a row, in independent ones.
    """

    network: Network
    trained: Trained
    reading: Reading
    latents: Latents
    held: list[np.ndarray]
    evidence: Evidence
    contrast: float
    p_values: np.ndarray
    reliability: np.ndarray | None
    worth: np.ndarray

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture

    @property
    def structure(self) -> Structure:
        return self.latents.structure


class _Rebuilt(NamedTuple):
    """Some held-out rows of a table, their representation and the decoder's residual."""

    rows: np.ndarray
    h: np.ndarray
    residual: np.ndarray


def examine(
    task: Task, network: Network, trained: Trained, fit: Callable[[Reading], Latents] | None = None
) -> Attempt:
    """Read a network's causal structure, and gather the evidence on it.

    Args:
        fit: Gives the latent model, in place of the one that the recipe's read-out leads to.
    """
    params, read = trained.params, task.recipe.read
    seen, held = task.split(encoded := task.encode(network, params))
    worth = task.row_worth(encoded)
    # Products of dependent rows forget twice as fast as the rows do.
    precision = Precision(2 * worth / (1 + worth**2))
    seen_moments, rows = precision.moments(seen), np.array([len(h) for h in encoded])
    # Held-out rows lie apart, but share the error of the recording that they are from.
    held_rows = 1 / (1 / np.array([len(h) for h in held]) + (1 / worth - 1) / rows)
    areas, distances = activity.separation(seen_moments, held, held_rows)
    p_values = activity.p_values(distances, task.probe and task.probe.p_values)
    # A network can tell shallow rows by their noise, and held-out rows of a recording by their
    # neighbours. The probe allows for both.
    if task.probe and (task.arguments["normalize"] == "counts" or worth.min() < DEPENDENT):
        p_values = task.probe.p_values
    active = effects.certain(p_values)
    # The latents asked for must come from somewhere, so the clearest interventions count.
    assumed = active.copy()
    assumed[np.argsort(-distances - 1e9 * active)[: task.n_latents or 1]] = True

    groups = [np.concatenate(pair) for pair in zip(seen, held, strict=True)]
    choices = task.n_latents, task.arguments["intervention"], task.config
    reading = Reading(groups, precision.moments(groups), params, assumed, *choices)
    rebuilt = _rebuild(task, network, params)
    if rebuilt is not None and task.recipe.searches:
        h = spaced(rebuilt.h, TANGENT_ROWS)
        colouring = reading.colouring.astype(np.float32)
        tangents = (tangent @ colouring for tangent in network.tangents(params, h))
        reading = replace(reading, signal=signal_share(tangents, rebuilt.residual))
    latents = fit(reading) if fit else task.first_latents.fit(reading, read)
    structure, hits = latents.structure, latents.structure.target_matrix
    wide = latents if isinstance(latents, AdditiveNoise) else None

    # The result uses every row. The density that the held-out rows test has seen none of them.
    tested = latents.refit(replace(reading, groups=seen, moments=seen_moments), read)
    noise = [tested.noise_terms(h, e) for e, h in enumerate(held)]
    logits = (np.pad(tested.log_odds(h), ((0, 0), (1, 0))) for h in held)
    contrast = np.mean([(logsumexp(g, axis=1) - g[:, e]).mean() for e, g in enumerate(logits)])
    error, missing, steadiness = _decoder_checks(task, network, reading, structure, rebuilt)
    evidence = Evidence(
        rows=reading.moments.size,
        held_rows=held_rows,
        active=active,
        blurred=(structure.targets >= 0) & structure.crosstalk.blurred[structure.targets],
        separation=areas,
        covariance_change=structure.covariance_change,
        misfit=np.array([misfit.measure(terms) for terms in noise]),
        non_gaussianity=non_gaussianity.measure_each([x[:, : structure.d] for x in noise]),
        dimensions=network.architecture.latents,
        reconstruction=error,
        missing_dimensions=missing,
        reliability=None if steadiness is None else float(steadiness.mean()),
        latent_rows=np.where(hits, reading.moments.size[1:] @ hits, np.inf).min(1),
        held=wide.equations.held.sum(1) > 0 if wide else None,
        wider=wide.departures if wide else (),
    )
    if steadiness is not None and (blurred := structure.crosstalk.blurred).any():
        directions = unit(reading.whitened(structure.unmixing[: structure.d][blurred]))
        steadiness[blurred] *= reliability.limit(directions)
    measured = float(contrast), p_values, steadiness, worth
    return Attempt(network, trained, reading, latents, held, evidence, *measured)


def _rebuild(task: Task, network: Network, params: Params) -> _Rebuilt | None:
    if not (network.decodes and task.is_table):
        return None
    x = task.sample(task.encoder_feed, task.feed.held, max(400_000, 8 * task.shape[0] ** 2))
    x = np.unique(x.reshape(-1, x.shape[-1]), axis=0)
    rows, h = network.scaled(x), network.encode(params, x)
    return _Rebuilt(rows, h, rows - network.decode(params, h))


def _decoder_checks(
    task: Task, network: Network, reading: Reading, structure: Structure, rebuilt: _Rebuilt | None
) -> tuple[float | None, int, np.ndarray | None]:
    """Return a table's reconstruction error, missing dimensions and the latents' reliability."""
    if rebuilt is None:
        return None, 0, None
    rows, h, residual = rebuilt
    # Shuffling each column's residuals makes noise like the real one that the encoder has not seen.
    noise = np.random.default_rng(task.seed).permuted(residual, axis=0)
    moved = structure.latents(network.encode(reading.params, rows + noise)) - structure.latents(h)
    signal = reading.signal_of(structure.unmixing[: structure.d])
    missing = missing_dimensions.measure(residual, task.training_rows / h.shape[1])
    return float((residual**2).mean()), missing, reliability.measure(moved, signal)
