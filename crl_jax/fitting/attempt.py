"""One representation, read under one model of the latents and checked on held-out rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crl_jax.analysis import effects
from crl_jax.analysis.responders import with_escapers
from crl_jax.discover.read_out import ReadOut
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure
from crl_jax.fitting.encoding import Encoded
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.fitting.trainer import Trained
from crl_jax.infer.found import Found
from crl_jax.infer.goodness import misfit
from crl_jax.infer.moments import unit
from crl_jax.model.network import Network
from crl_jax.recipes import Architecture
from crl_jax.support.spacing import spaced
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.measures import negentropy, reliability, spared
from crl_jax.verdict.measures.departures import Departures, find_departures, sum_rows

_BENT_CONTEXT = 4


@dataclass(frozen=True, eq=False)
class Attempt:
    """A candidate result.

    Attributes:
        reader: What read it, if its model may be wider than the paper's.
        reliability: (d,), if it was measured.
    """

    encoded: Encoded
    structure: Structure
    reader: ReadOut | None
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
    def is_flexible(self) -> bool:
        """Whether it was read with curves and laws allowed, be they used or not."""
        return bool(self.reader and self.structure.density.found.scm.curves)

    @property
    def shares(self) -> np.ndarray:
        """(interventions,): of each one's rows, those that respond."""
        return _shares(self.structure, self.reader)[1:]

    @cached_property
    def logits(self) -> list[np.ndarray]:
        """For the held-out rows of each of some environments, their log-odds (rows, those)."""
        among, some = spaced(np.arange(len(self.shares)), MOST_WIDENED), self.shares < 1
        held = [self.encoded.held[e] for e in (0, *(among + 1))]
        odds = self.structure.log_odds(np.concatenate(held))
        odds[:, some] = with_escapers(odds[:, some], self.shares[some])
        ends = np.cumsum([len(h) for h in held])[:-1]
        return np.split(np.pad(odds[:, among], ((0, 0), (1, 0))), ends)

    @cached_property
    def explained(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The nodes and the noise terms (rows, k) of some of each environment's rows."""
        some = (spaced(h, spared.MOST_ROWS) for h in self.reading.groups)
        pairs = [_explain(self.structure, h, e) for e, h in enumerate(some)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    @cached_property
    def largest_misfits(self) -> np.ndarray:
        """(environments,), as `spared.measure` gives them."""
        d, terms = self.structure.d, self.explained[1]
        largest = np.array([spared.measure(noise, d) for noise in terms])
        if not self.reader:
            return largest
        # Context is spared too, but it may hold bends of the latents.
        return np.maximum(largest, [spared.measure(x, x.shape[1]) / _BENT_CONTEXT for x in terms])

    @cached_property
    def departures(self) -> Departures:
        found = self.structure
        return find_departures(sum_rows(*self.explained, found.target_matrix), found)


def _shares(structure: Structure, reader: ReadOut | None) -> np.ndarray:
    shares = structure.density.interventions.share if reader else [1] * (len(structure.targets) + 1)
    return np.asarray(shares, float)


def _explain(structure: Structure, h: np.ndarray, e: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, noise = structure.density.explain(h, e)
    return structure.nodes(h) if nodes is None else nodes, noise


def attempt_of(
    task: Task, encoded: Encoded, reader: ReadOut | None = None, found: Found | None = None
) -> Attempt:
    """Gather the evidence on what `reader` has `found`, or else on the recipe's own read-out.

    Either is of the training rows, so that the held-out ones can test it.
    """
    reading, rebuilt = encoded.reading, encoded.rebuilt
    structure = (
        reader.structure(found or reader.linear()) if reader else task.recipe.read(encoded.seen)
    )
    structure = structure.standardised(reading.groups[0])
    noise = [_explain(structure, h, e)[1] for e, h in enumerate(encoded.held)]
    wide, hits = reader and structure.density, structure.target_matrix
    shares = _shares(structure, reader)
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
    return Attempt(encoded, structure, reader, evidence, steadiness)


def _reliability(task: Task, encoded: Encoded, structure: Structure) -> np.ndarray:
    assert encoded.rebuilt is not None
    rows, h, residual = encoded.rebuilt
    noise = reliability.unseen_noise(residual)
    moved = structure.latents(encoded.network.encode(encoded.trained.params, rows + noise))
    signal = encoded.reading.signal_of(structure.unmixing[: structure.d])
    return reliability.measure(reliability.jitter(moved - structure.latents(h)), signal)
