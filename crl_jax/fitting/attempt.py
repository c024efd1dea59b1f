"""One trained network, read out and checked on held-out rows."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from crl_jax.architecture import Architecture
from crl_jax.diagnostics import Evidence
from crl_jax.discover import baselines, evidence
from crl_jax.discover.error import signal_share
from crl_jax.discover.moments import Moments, unit
from crl_jax.discover.structure import Structure, covariance_change, read_structure
from crl_jax.discover.targets import Changes
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Trained
from crl_jax.programs import network_of


@dataclass(frozen=True)
class Attempt:
    """A candidate result.

    Attributes:
        groups: The representation (rows, k) of each environment, training rows first.
        held: That of the held-out rows alone.
        signal: (k, k), the share of the whitened representation that is not error, if known.
        cost: A held-out loss by which attempts of one size are compared.
    """

    architecture: Architecture
    trained: Trained
    structure: Structure
    evidence: Evidence
    groups: list[np.ndarray]
    held: list[np.ndarray]
    signal: np.ndarray | None
    cost: float


class _Rebuilt(NamedTuple):
    """Some held-out rows of a table, their representation and the decoder's residual."""

    rows: np.ndarray
    h: np.ndarray
    residual: np.ndarray


def examine(task: Task, architecture: Architecture, trained: Trained) -> Attempt:
    """Read a network's causal structure, and gather the evidence on it."""
    seen, held = task.represent(architecture, trained.params)
    groups = [np.concatenate(pair) for pair in zip(seen, held, strict=True)]
    moments = Moments.of(groups)
    areas, distances = evidence.separation(_honest_log_odds(Moments.of(seen), held))
    active = evidence.separable(areas, distances) | task.visibly_active

    rebuilt = _rebuild(task, architecture, trained)
    threshold, signal = task.config.edge_threshold, None
    if task.method == "hybrid":
        if rebuilt is not None:
            decode = partial(network_of(architecture).decode, trained.params)
            signal = signal_share(decode, rebuilt.h, rebuilt.residual, moments.whitener())
        # The latents asked for must come from somewhere, so the clearest interventions count.
        assumed = active.copy()
        assumed[np.argsort(-distances - 1e9 * active)[: task.n_latents or 1]] = True
        structure = read_structure(
            moments,
            assumed,
            n_latents=task.n_latents,
            intervention=task.intervention,
            threshold=threshold,
            refine=task.config.refine,
            signal=signal,
        ).standardised(groups[0])
    elif task.method == "contrastive":
        weights = trained.params["head"]["params"]["mechanisms"]["weights"]
        structure = baselines.contrastive_structure(moments, weights, task.intervention, threshold)
    elif task.method == "linear":
        structure = baselines.linear_structure(moments, task.intervention, threshold)
    else:
        structure = baselines.vae_structure(moments)

    noise = evidence.noise_terms(structure.mechanisms, held)
    reconstruction, missing, reliability = _decoder_checks(
        task, architecture, trained, structure, rebuilt
    )
    if signal is not None and reliability is not None:
        # An encoder trained on real noise comes close to the least error possible. One that is far
        # more sensitive has never met any: the residual is the decoder's own error.
        white = unit(structure.unmixing[: structure.d] @ np.linalg.inv(moments.whitener()))
        least_error = 1 - np.sqrt((white @ signal * white).sum(1)).mean()
        reliability = max(reliability, float(1 - 3 * least_error))
    white_noise = structure.mechanisms.noise @ np.linalg.inv(moments.whitener())
    change = covariance_change(moments.whitened(), structure.mechanisms._replace(noise=white_noise))
    found = Evidence(
        rows=moments.size,
        active=active,
        blurred=(structure.targets >= 0) & structure.crosstalk.blurred[structure.targets],
        separation=areas,
        covariance_change=change,
        misfit=np.array([evidence.misfit(terms) for terms in noise]),
        non_gaussianity=np.array([evidence.non_gaussianity(x[:, : structure.d]) for x in noise]),
        held_rows=np.array([len(terms) for terms in noise]),
        dimensions=architecture.latents,
        reconstruction=reconstruction,
        missing_dimensions=missing,
        reliability=reliability,
    )
    logits = [np.pad(structure.mechanisms.log_odds(h), ((0, 0), (1, 0))) for h in held]
    contrast = np.mean([(logsumexp(g, axis=1) - g[:, e]).mean() for e, g in enumerate(logits)])
    cost = contrast + architecture.latents * found.flaw + 0.5 * np.log((reconstruction or 0) + 1e-3)
    if "held_out_score" in trained.history:
        cost = np.nanmin(trained.history["held_out_score"])
    return Attempt(architecture, trained, structure, found, groups, held, signal, float(cost))


def _honest_log_odds(seen: Moments, held: list[np.ndarray]) -> list[np.ndarray]:
    """Score held-out rows by each intervention's best one-node change, fitted to training rows."""
    white, whitener = seen.whitened(), seen.whitener()
    changes = Changes(white)
    old = changes.candidates[changes.gains.argmax(0), np.arange(len(held) - 1)]
    new = np.linalg.solve(white.cov[1:], old[..., None])[..., 0]
    new /= np.sqrt((new * old).sum(1))[:, None]
    centre = (new * white.mean[1:]).sum(1)
    whitened = ((h - seen.mean[0]) @ whitener.T for h in held)
    return [(h @ old.T) ** 2 - (h @ new.T - centre) ** 2 for h in whitened]


def _rebuild(task: Task, architecture: Architecture, trained: Trained) -> _Rebuilt | None:
    if not (architecture.has_decoder and task.is_table):
        return None
    network = network_of(architecture)
    x = task.sample(task.feed.held, max(400_000, 8 * task.shape[0] ** 2))
    rows = np.unique(x.reshape(-1, x.shape[-1]), axis=0)
    h = network.encode(trained.params, rows)
    return _Rebuilt(rows, h, rows - network.decode(trained.params, h))


def final_structure(attempt: Attempt) -> Structure:
    """Return the attempt's structure, with the hybrid's latents as posterior means."""
    structure = attempt.structure
    # Blurred latents are posterior means already.
    if attempt.signal is None or structure.crosstalk.blurred.any():
        return structure
    return structure.denoised(attempt.signal, Moments.of(attempt.groups[:1]).whitener())


def _decoder_checks(
    task: Task,
    architecture: Architecture,
    trained: Trained,
    structure: Structure,
    rebuilt: _Rebuilt | None,
) -> tuple[float | None, int, float | None]:
    """Return a table's reconstruction error, missing dimensions and the latents' reliability."""
    if rebuilt is None:
        return None, 0, None
    network, params = network_of(architecture), trained.params
    rows, h, residual = rebuilt
    # Shuffling each column's residuals makes noise like the real one that the encoder has not seen.
    noise = np.random.default_rng(task.seed).permuted(residual, axis=0)
    moved = structure.latents(network.encode(params, rows + noise)) - structure.latents(h)
    reliability = float(np.mean(1 / np.sqrt(1 + (moved.clip(-3, 3) ** 2).mean(0))))
    rows_per_latent = sum(map(len, task.feed.train)) / architecture.latents
    missing = evidence.missing_dimensions(residual, rows_per_latent)
    return float((residual**2).mean()), missing, reliability
