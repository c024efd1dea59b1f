"""From a representation's rows on the host to the compiled read-outs of `infer`, and back."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from crl_jax.analysis.grouping import group_interventions
from crl_jax.analysis.responders import Responses, find_responses, responding
from crl_jax.config import Config
from crl_jax.discover.compiled import LinearProblem, compiled
from crl_jax.discover.crosstalk import split
from crl_jax.discover.reading import Reading
from crl_jax.discover.restate import free_test, structure_of, with_crosstalk
from crl_jax.discover.structure import Structure
from crl_jax.infer.extend import extend
from crl_jax.infer.flexible import read_flexible
from crl_jax.infer.found import Found
from crl_jax.infer.hits import Rules
from crl_jax.infer.likelihood import flexible_form
from crl_jax.infer.moments import Moments
from crl_jax.infer.order import ROWS, reorder
from crl_jax.infer.starts import STARTS
from crl_jax.support.compilation import key_data

# Rows in all, whatever the table has, so that few programs are compiled. Few are repeated.
_FLEXIBLE_ROWS = 1 << 17
# Past this share of error in some direction, each row gets two guesses at its nodes.
_MUCH_ERROR = 0.05
# Past this share in most directions, the error's own shape passes for curves and for an order.
_BLURRED = 0.3
# A squared shift below this share of what the covariance changes, in nats, counts as none.
_SHIFTED = 0.1
# The nodes and the graph are read from so many interventions, or from four for each dimension.
_MOST_READ = 62


def lacks_a_shift(white: Moments) -> Any:
    """Tell whether some intervention changes little but the covariance, which points two ways."""
    size, mean, _ = white
    chance = mean.shape[1] ** 2 / size.clip(1e-9)
    spread = white._replace(mean=0 * mean).regularised().divergence() - chance
    return ((mean**2).sum(1) < _SHIFTED * spread)[1:].any()


def _cheapest(found: Iterable[Found]) -> Found:
    return min(found, key=lambda one: np.nan_to_num(one.cost, nan=np.inf))


def responses_of(reading: Reading) -> tuple[Responses, list[np.ndarray]]:
    """Return the responders' laws, and each environment's rows in the coordinates of those."""
    moments, (founders, acting) = reading.moments, reading.believed
    errors = 1 / moments.size[1:] + 1 / moments.size[0]
    grouping, directions, _ = group_interventions(moments.whitened(), errors, founders, acting)
    origin, whitener = (part.astype(np.float32) for part in (moments.mean[0], reading.whitener))
    whites = [(h - origin) @ whitener for h in reading.groups]
    return find_responses(whites[1:], grouping.targets, directions), whites


@dataclass(frozen=True)
class ReadOut:
    """Reads the control and the interventions that act. A `Found` has those environments alone.

    Attributes:
        wide: Allow several targets, escapers and do-interventions, which the paper's model lacks.
    """

    reading: Reading
    wide: bool = True
    seed: int = 0

    @cached_property
    def environments(self) -> np.ndarray:
        """Their numbers."""
        return np.flatnonzero(np.append(True, self.reading.believed[1]))

    @cached_property
    def moments(self) -> Moments:
        """Of all their rows, with any escapers."""
        return Moments(*(part[self.environments] for part in self.reading.moments))

    @cached_property
    def error(self) -> np.ndarray:
        """(environments, k, k), the covariance of the representation's error."""
        error = self.reading.error
        return 0 * self.moments.cov if error is None else error[self.environments]

    @cached_property
    def _error_shares(self) -> np.ndarray:
        """(k,), of the control's variance in each direction, the largest last."""
        return np.linalg.eigvalsh(self.reading.whitener @ self.error[0] @ self.reading.whitener)

    @property
    def is_blurred(self) -> bool:
        return bool(np.median(self._error_shares) > _BLURRED)

    @property
    def guesses(self) -> int:
        return 1 + int(self._error_shares[-1] > _MUCH_ERROR)

    def rules(self, most: int | None = None) -> Rules:
        """Return what is known. `most` replaces the reading's `max_targets`."""
        reading, own = self.reading, self.environments
        members = (
            np.eye(len(reading.moments.size) - 1) > 0 if reading.parts is None else reading.parts
        )
        members, most = np.pad(members, ((1, 0), (0, 0)))[own], most or reading.max_targets
        count, threshold = members.sum(1), reading.config.edge_threshold
        return Rules(
            limits=(most or len(reading.whitener)) * count,
            founders=np.append(False, reading.believed[0])[own],
            parts=(np.float32(members) @ members.T > 0) & (count[:, None] > 1) & (count == 1),
            latents=np.array(reading.n_latents or 0),
            soft=np.array(reading.intervention != "perfect"),
            flexible=np.array(reading.mechanisms != "linear"),
            threshold=np.array(-1.0 if threshold is None else threshold),
        )

    @cached_property
    def responders(self) -> tuple[Moments, np.ndarray]:
        """Their moments, and their shares (environments,)."""
        if not self.wide:
            return self.moments, np.ones(len(self.environments))
        (laws, whites), own = responses_of(self.reading), self.environments
        shares = np.append(1, np.where(laws.share > 0, laws.share, 1))
        chances = (responding(laws.log_odds(whites[e], e - 1), shares[e])[None] for e in own)
        each = map(
            Moments.weighted, (self.reading.groups[e][None].astype(float) for e in own), chances
        )
        found = Moments(*map(np.concatenate, zip(*each, strict=True)))
        return found._replace(size=self.moments.size * shares[own]), shares[own]

    def _sets(self, found: Found) -> np.ndarray:
        return (np.asarray(found.interventions.hits).sum(1) > self.rules(1).limits)[1:]

    def has_sets(self, found: Found) -> bool:
        """Tell whether some single intervention hits several nodes."""
        return bool(self._sets(found).any())

    def linear(self, most: int | None = None) -> Found:
        """Read a linear Gaussian SCM. `most` replaces the reading's `max_targets`."""
        (moments, shares), rules = self.responders, self.rules(most if self.wide else 1)
        found = self._linear(most)
        if len(self._some) == len(shares):
            return found
        given = found._replace(orderless=None), self._some, moments, self.error, rules
        whole, loose = compiled(extend)(*given), found.orderless
        own = whole.interventions._replace(share=np.float32(shares))
        # Without an order it has the same nodes, which go by the same hits.
        loose = loose and loose._replace(scm=loose.scm._replace(interventions=own))
        return whole._replace(scm=whole.scm._replace(interventions=own), orderless=loose)

    @cached_property
    def _some(self) -> np.ndarray:
        """The places among `environments` to read from. Those that act alike share a turn."""
        reading, size, every = self.reading, self.moments.size, np.arange(len(self.environments))
        most = max(_MOST_READ, 4 * len(reading.whitener))
        if len(size) <= 2 * most or reading.parts is not None or reading.intervention != "perfect":
            return every
        founders, errors = self.rules().founders[1:], 1 / size[1:] + 1 / size[0]
        white = self.moments.whitened()
        groups = group_interventions(white, errors, founders, every[1:] > 0)[0].targets
        # Within a group, those that surely act go first, and of them the largest.
        order = np.lexsort((-size[1:], ~founders, groups))
        turn = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return np.append(0, 1 + np.sort(order[np.argsort(turn, kind="stable")[:most]]))

    def _linear(self, most: int | None) -> Found:
        some = self._some
        (moments, shares), rules = self.responders, self.rules(most if self.wide else 1)
        rules = Rules(
            rules.limits[some], rules.founders[some], rules.parts[some][:, some], *rules[3:]
        )
        moments = Moments(*(part[some] for part in moments))
        problem = LinearProblem.of(moments, shares[some], self.error[some], rules)
        starts, unshifted = problem.starts(self.seed), lacks_a_shift(problem.white)
        # Shifts settle single targets, and one start is then enough.
        found = problem.read(starts, STARTS if unshifted else 1)
        if not unshifted and (found.interventions.hits.sum(1) > 1).any():
            found = problem.read(starts, STARTS)
        single = not (self.wide or problem.several or unshifted)
        if single and (apart := split(problem.white, found, int(problem.rules.latents))):
            alike = jax.tree.map(lambda a, b: np.resize(a, b.shape).astype(b.dtype), apart, starts)
            found = problem.read(alike, 0)
        found = problem.restored(found)
        # The paper's model has single targets already, but for its combinations.
        sets = found.interventions.hits.sum(1) > self.rules(1).limits[some]
        if self.wide and most is None and sets.any():
            return _cheapest([found, self._linear(1)])
        return found

    def _rows(self, count: int) -> np.ndarray:
        """Return about `count` in all, as (environments, rows, k). Few are repeated."""
        groups, rng = [self.reading.groups[e] for e in self.environments], np.random.default_rng(0)
        shape = count // len(groups) + 1, groups[0].shape[1]
        return np.array([np.resize(rng.permutation(own), shape) for own in groups], np.float32)

    def _as_start(self, found: Found) -> Found:
        # In the form that a flexible result has, so that one program serves both.
        error = found.unmixing @ self.error @ found.unmixing.T
        return found._replace(error=error, scm=flexible_form(found.scm), orderless=None)

    def reordered(self, start: Found) -> Found:
        """Search for the order under curves. A flexible `start` stays unless there is a better."""
        if self.is_blurred:
            return start
        found, turned = compiled(reorder)(self._rows(ROWS), self.moments, self._as_start(start))
        return found if turned or start.scm.curves is None else start

    def flexible(self, start: Found, known: np.ndarray | None = None) -> Found:
        """Go on from `start` to the order, curves and laws. With `known` edges, those stay."""
        read = partial(compiled(read_flexible, guesses=self.guesses), self._rows(_FLEXIBLE_ROWS))

        def along(start: Found) -> Found:
            given = self.moments, self._as_start(start), self.rules()
            return read(*given, key=key_data(self.seed), known=known)

        if known is not None:
            return along(start)
        found = along(self.reordered(start))
        # A false hit can stand in for an edge, and so hide the order.
        if (found.interventions.hits == start.interventions.hits).all():
            return found
        return (
            found if (other := self.reordered(found)) is found else _cheapest([found, along(other)])
        )

    def widest(self, start: Found) -> Found:
        """Go on from a linear `start`, whose further targets may come of curves."""
        found = self.flexible(start)
        # Curves give a false target to some interventions, and not to most.
        some = 0 < self._sets(found).mean() < 0.5
        return _cheapest([found, self.flexible(self.linear(1))]) if some else found

    def structure(self, found: Found) -> Structure:
        """Restate what it has `found`, for all environments."""
        read = structure_of(found, self.reading, self.environments, self.responders[0], self.wide)
        if self.wide or self.has_sets(found):
            return read
        tested = replace(read.density, tested=free_test(found, self.reading.moments, read.targets))
        return with_crosstalk(replace(read, density=tested), self.reading)


def read_papers_model(reading: Reading) -> Structure:
    reader = ReadOut(reading, wide=False)
    return reader.structure(reader.linear())


def read_structure(
    moments: Moments,
    active: np.ndarray | None = None,
    *,
    n_latents: int | None = None,
    intervention: str = "perfect",
    threshold: float | None = None,
    refine: bool = True,
    signal: np.ndarray | None = None,
) -> Structure:
    """Find the targets, the latents and the graph of the paper's model.

    Args:
        moments: Of a representation that is right up to a linear map.
        active: (interventions,), false for those that do nothing. None has all active.
        n_latents: None finds it.
        threshold: Of the edge scores. None sets it from the data.
        refine: Fit the latents again under the order, then under the graph.
        signal: (k, k), the share of the whitened representation that is not error, if known.
    """
    config = Config(edge_threshold=threshold, refine=refine)
    reading = Reading([], moments, None, active, n_latents, intervention, config)
    return read_papers_model(reading if signal is None else reading.with_signal(signal))
