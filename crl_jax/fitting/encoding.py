"""What one trained network makes of the rows, before any model of the latents is read from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from crl_jax.analysis import activity, effects
from crl_jax.analysis.dependence import DEPENDENT
from crl_jax.analysis.precision import Precision
from crl_jax.discover.reading import Reading
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.fitting.trainer import Trained
from crl_jax.infer.error import TANGENT_ROWS, signal_share
from crl_jax.model.network import Network
from crl_jax.support.spacing import spaced
from crl_jax.verdict.measures import missing

# The rows whose tangents give every environment's error, and the level of a faint effect.
_ERROR_ROWS, _FAINT = 3000, 0.05
_LABELLED_ROWS = 500


class Rebuilt(NamedTuple):
    """Some held-out rows of a table, their representation and the decoder's residual."""

    rows: np.ndarray
    h: np.ndarray
    residual: np.ndarray


@dataclass(frozen=True)
class Encoded:
    """Scores, and the covariance of their error. All that follows sees no more than these.

    Attributes:
        reading, seen: Of all rows, and of the training rows.
        held: The scores (rows, k) of each environment's held-out rows.
        held_rows: (environments,), what those are worth in independent ones.
        worth: (environments,), of a row, in independent ones.
        separation, p_values: (interventions,): the area under the ROC curve against the control,
            and the chance of as much without an effect.
        missing: Directions that stand out of the decoder's residual.
    """

    network: Network
    trained: Trained
    reading: Reading
    seen: Reading
    held: list[np.ndarray]
    held_rows: np.ndarray
    worth: np.ndarray
    separation: np.ndarray
    p_values: np.ndarray
    rebuilt: Rebuilt | None
    missing: int

    @cached_property
    def logits(self) -> list[np.ndarray]:
        """As an `Attempt`'s, but with a Gaussian for each environment, which needs no read-out."""
        own = spaced(np.flatnonzero(np.append(True, self.seen.believed[1])), MOST_WIDENED + 1)
        _, mean, cov = (part[own] for part in self.seen.moments.whitened())
        held = [spaced(self.held[e], _LABELLED_ROWS) for e in own]
        gaps = (np.concatenate(held) - self.seen.moments.mean[0]) @ self.seen.whitener - mean[
            :, None
        ]
        logits = -0.5 * ((gaps @ np.linalg.inv(cov) * gaps).sum(2).T + np.linalg.slogdet(cov)[1])
        return np.split(logits, np.cumsum([len(h) for h in held])[:-1])


def rebuilt_rows(environments: int, features: int) -> int:
    """Return the most held-out rows of one environment that are decoded."""
    return max(max(500_000, 10 * features**2) // (environments * features), 32)


def _rebuild(task: Task, network: Network, trained: Trained) -> Rebuilt | None:
    if not (network.decodes and task.is_table):
        return None
    each = rebuilt_rows(len(task.feed.held), task.shape[0])
    x = task.encoder_feed.take(np.concatenate([spaced(own, each) for own in task.feed.held]))
    rows, h = network.scaled(x), network.encode(trained.params, x)
    return Rebuilt(rows, h, rows - network.decode(trained.params, h))


def _with_error(task: Task, network: Network, reading: Reading, rebuilt: Rebuilt) -> Reading:
    """Follow the features' noise, or else the residual, along the decoder's tangents."""
    colouring, eye = reading.colouring, np.eye(len(reading.colouring))
    if task.noise is None:
        tangents = network.tangents(reading.params, spaced(rebuilt.h, TANGENT_ROWS))
        white = (tangent @ colouring.astype(np.float32) for tangent in tangents)
        return reading.with_signal(signal_share(white, rebuilt.residual))
    shape = _ERROR_ROWS // len(reading.groups) + 1, len(eye)
    h = np.concatenate([np.resize(spaced(own, shape[0]), shape) for own in reading.groups])
    slopes = np.array([*network.tangents(reading.params, h)], float)
    slopes = slopes.reshape(len(reading.groups), shape[0], *slopes.shape[1:])
    sharpness = (slopes.mT @ np.linalg.inv(task.noise)[:, None] @ slopes).mean(1)
    # A direction that the decoder ignores is all error.
    sharpness += 1e-3 * reading.whitener @ reading.whitener
    white = colouring @ sharpness[0] @ colouring
    shares, axes = np.linalg.eigh(white)
    mend = reading.whitener @ (axes * (1.05 - shares).clip(0)) @ axes.T @ reading.whitener
    signal = np.linalg.solve(eye + white, white)
    return replace(reading, signal=signal, error=np.linalg.inv(sharpness + mend))


def encode(task: Task, network: Network, trained: Trained, like: Encoded | None = None) -> Encoded:
    """Encode the rows. With `like`, the same interventions are taken to act as there."""
    seen, held = task.split(encoded := task.encode(network, trained.params))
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
    noisy = task.noise is not None or task.arguments["normalize"] == "counts"
    if task.probe and (noisy or worth.min() < DEPENDENT):
        p_values = task.probe.p_values
    # The latents asked for must come from somewhere, so the clearest interventions count.
    active = effects.certain(p_values)
    active[np.argsort(-distances - 1e9 * active)[: task.n_latents or 1]] = True
    if like and like.reading.active is not None:
        p_values, active = like.p_values, like.reading.active
    groups = [np.concatenate(pair) for pair in zip(seen, held, strict=True)]
    reading = Reading(
        groups,
        precision.moments(groups),
        trained.params,
        active,
        task.n_latents,
        task.arguments["intervention"],
        task.config,
        faint=None if task.noise is None else effects.q_values(p_values) < _FAINT,
        mechanisms=task.arguments["mechanisms"],
        max_targets=task.max_targets,
        parts=task.parts and task.parts.members,
    )
    rebuilt, lacking = _rebuild(task, network, trained), 0
    if rebuilt is not None:
        if task.recipe.searches:
            reading = _with_error(task, network, reading, rebuilt)
        enough = task.training_rows / rebuilt.h.shape[1]
        lacking = int(missing.measure(rebuilt.residual, enough, task.noise_level))
    training = replace(reading, groups=seen, moments=seen_moments)
    measured = held_rows, worth, areas, p_values, rebuilt, lacking
    return Encoded(network, trained, reading, training, held, *measured)
