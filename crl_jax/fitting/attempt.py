"""One representation, read under one model of the latents and checked on held-out rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from crl_jax.discover import effects
from crl_jax.discover.departures import Departures, find_departures
from crl_jax.discover.reading import Reading
from crl_jax.discover.responders import with_escapers
from crl_jax.discover.structure import Structure
from crl_jax.fitting.encoding import Encoded, encode
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.fitting.trainer import Trained
from crl_jax.infer.goodness import misfit
from crl_jax.infer.moments import unit
from crl_jax.latents import Latents, Structural
from crl_jax.model.network import Network
from crl_jax.recipes import Architecture
from crl_jax.support.spacing import spaced
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.measures import negentropy, reliability, spared

_BENT_CONTEXT = 4


@dataclass(frozen=True, eq=False)
class Attempt:
    """A candidate result.

    Attributes:
        tested: The model of `latents` as the training rows alone give it.
        reliability: (d,), if it was measured.
    """

    encoded: Encoded
    latents: Latents
    tested: Latents
    evidence: Evidence
    reliability: np.ndarray | None

    @property
    def network(self) -> Network:
        return self.encoded.network

    @property
    def trained(self) -> Trained:
        return self.encoded.trained

    @property
    def reading(self) -> Reading:
        return self.encoded.reading

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture

    @property
    def structure(self) -> Structure:
        return self.latents.structure

    @property
    def wide(self) -> Structural | None:
        """Its `latents`, if they may be wider than the paper's."""
        return self.latents if isinstance(self.latents, Structural) else None

    @property
    def shares(self) -> np.ndarray:
        """(interventions,): of each one's rows, those that respond."""
        if self.wide:
            return np.asarray(self.wide.interventions.share[1:], float)
        return np.ones(len(self.structure.targets))

    @cached_property
    def logits(self) -> list[np.ndarray]:
        """For the held-out rows of each of some environments, their log-odds (rows, those)."""
        among, some = spaced(np.arange(len(self.shares)), MOST_WIDENED), self.shares < 1
        held = [self.encoded.held[e] for e in (0, *(among + 1))]
        odds = self.tested.log_odds(np.concatenate(held))
        odds[:, some] = with_escapers(odds[:, some], self.shares[some])
        ends = np.cumsum([len(h) for h in held])[:-1]
        return np.split(np.pad(odds[:, among], ((0, 0), (1, 0))), ends)

    @cached_property
    def contrast(self) -> float:
        """The held-out cross-entropy between environments."""
        each = [(logsumexp(g, axis=1) - g[:, e]).mean() for e, g in enumerate(self.logits)]
        return float(np.mean(each))

    @cached_property
    def explained(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The nodes and the noise terms (rows, k) of some of each environment's rows."""
        some = (spaced(h, spared.MOST_ROWS) for h in self.reading.groups)
        pairs = [self.latents.explain(h, e) for e, h in enumerate(some)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    @cached_property
    def largest_misfits(self) -> np.ndarray:
        """(environments,), as `spared.measure` gives them."""
        d, terms = self.structure.d, self.explained[1]
        largest = np.array([spared.measure(noise, d) for noise in terms])
        if not self.wide:
            return largest
        # Context is spared too, but it may hold bends of the latents.
        return np.maximum(largest, [spared.measure(x, x.shape[1]) / _BENT_CONTEXT for x in terms])

    @cached_property
    def departures(self) -> Departures:
        return find_departures(*self.explained, self.structure)


def examine(task: Task, network: Network, trained: Trained) -> Attempt:
    """Read a network's causal structure as its recipe does, and gather the evidence on it."""
    return attempt_of(task, encode(task, network, trained))


def attempt_of(task: Task, encoded: Encoded, latents: Latents | None = None) -> Attempt:
    """Gather the evidence on `latents`. None takes those that the recipe's read-out leads to."""
    reading, read, rebuilt = encoded.reading, task.recipe.read, encoded.rebuilt
    latents = latents or task.first_latents.fit(reading, read)
    structure, hits = latents.structure, latents.structure.target_matrix
    # The density that the held-out rows test has seen none of them.
    tested = latents.refit(encoded.seen, read)
    noise = [tested.explain(h, e)[1] for e, h in enumerate(encoded.held)]
    wide = latents if isinstance(latents, Structural) else None
    shares = wide.interventions.share if wide else np.ones(len(noise))
    rows, active = reading.moments.size, effects.certain(encoded.p_values)
    latent_rows, steadiness = (rows * shares)[1:] @ hits, None
    if wide and task.noise is not None:
        # Both a cause and its effect are measured with noise.
        active, steadiness = active | (active.any() & hits.any(1)), wide.reliability
        latent_rows = latent_rows * steadiness**4
    elif rebuilt is not None:
        steadiness = _reliability(task, encoded, structure)
    linear = encoded.network.architecture.encoder == "factors"
    evidence = Evidence(
        rows=rows,
        held_rows=encoded.held_rows,
        active=active,
        blurred=(structure.targets >= 0) & structure.crosstalk.blurred[structure.targets],
        separation=encoded.separation,
        covariance_change=structure.covariance_change,
        misfit=np.array([misfit(terms) for terms in noise]),
        non_gaussianity=negentropy.measure_each([x[:, : structure.d] for x in noise]),
        dimensions=len(structure.origin),
        reconstruction=None if rebuilt is None else float((rebuilt.residual**2).mean()),
        missing_dimensions=encoded.missing,
        reliability=None if steadiness is None else float(steadiness.mean()),
        latent_rows=np.where(hits, latent_rows, np.inf).min(1),
        clamped=wide.clamped[1:].max(1) if wide else None,
        wider=wide.departures if wide else (),
        shaped=int(wide.shaped.sum()) if wide else 0,
        through_noise=None if task.noise is None else steadiness,
        bent=task.bent * linear,
        leeway=1 + (task.noise is not None) + linear,
    )
    if steadiness is not None and (blurred := structure.crosstalk.blurred).any():
        directions = unit(reading.whitened(structure.unmixing[: structure.d][blurred]))
        steadiness[blurred] *= reliability.limit(directions)
    return Attempt(encoded, latents, tested, evidence, steadiness)


def _reliability(task: Task, encoded: Encoded, structure: Structure) -> np.ndarray:
    assert encoded.rebuilt is not None
    rows, h, residual = encoded.rebuilt
    # Shuffling each column's residuals makes noise like the real one that the encoder has not seen.
    noise = np.random.default_rng(task.seed).permuted(residual, axis=0)
    moved = structure.latents(encoded.network.encode(encoded.trained.params, rows + noise))
    signal = encoded.reading.signal_of(structure.unmixing[: structure.d])
    return reliability.measure(moved - structure.latents(h), signal)
