"""From a representation's rows on the host to the compiled read-outs of `infer`, and back."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import jax
import numpy as np

from crl_jax.discover.grouping import group_interventions
from crl_jax.discover.reading import Reading
from crl_jax.discover.responders import Responses, find_responses, responding
from crl_jax.infer.flexible import read_flexible
from crl_jax.infer.found import Found
from crl_jax.infer.hits import Rules
from crl_jax.infer.likelihood import flexible_form
from crl_jax.infer.linear import STARTS, read_linear
from crl_jax.infer.moments import Moments
from crl_jax.support.compilation import as_key, compiler_options, key_data, single_precision

# Rows in all, whatever the table has, so that few programs are compiled. Few are repeated.
_FLEXIBLE_ROWS, _SMALL = 1 << 17, 600
# Past this share of error in some direction, each row gets two guesses at its nodes.
_MUCH_ERROR = 0.05


@cache
def _compiled(function: Any, small: bool = False) -> Any:
    """A `small` problem takes less time to run unoptimised than to optimise."""

    def keyed(key: Any, *arguments: Any, **static: Any) -> Found:
        return function(as_key(key), *arguments, **static)

    program = jax.jit(keyed, static_argnames="guesses", compiler_options=compiler_options(small))
    return single_precision()(lambda *a, **static: jax.device_get(program(*a, **static)))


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
    """Reads the control and the interventions that act. A `Found` has those environments alone."""

    reading: Reading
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
    def guesses(self) -> int:
        error = self.reading.whitener @ self.error[0] @ self.reading.whitener
        return 1 + int(np.linalg.eigvalsh(error)[-1] > _MUCH_ERROR)

    def rules(self, most: int | None = None) -> Rules:
        """Return what is known. `most` replaces the reading's `max_targets`."""
        reading, own = self.reading, self.environments
        members = np.eye(len(reading.groups) - 1) > 0 if reading.parts is None else reading.parts
        members, most = np.pad(members, ((1, 0), (0, 0)))[own], most or reading.max_targets
        count, threshold = members.sum(1), reading.config.edge_threshold
        return Rules(
            limits=(most or len(reading.whitener)) * count,
            founders=np.append(False, reading.believed[0])[own],
            parts=(members @ members.T) & (count[:, None] > 1) & (count == 1),
            latents=np.array(reading.n_latents or 0),
            soft=np.array(reading.intervention != "perfect"),
            flexible=np.array(reading.mechanisms != "linear"),
            threshold=np.array(-1.0 if threshold is None else threshold),
        )

    @cached_property
    def responders(self) -> tuple[Moments, np.ndarray]:
        """Their moments, and their shares (environments,)."""
        (laws, whites), own = responses_of(self.reading), self.environments
        shares = np.append(1, np.where(laws.share > 0, laws.share, 1))
        chances = (responding(laws.log_odds(whites[e], e - 1), shares[e])[None] for e in own)
        each = map(
            Moments.weighted, (self.reading.groups[e][None].astype(float) for e in own), chances
        )
        found = Moments(*map(np.concatenate, zip(*each, strict=True)))
        return found._replace(size=self.moments.size * shares[own]), shares[own]

    def has_sets(self, found: Found) -> bool:
        """Tell whether some single intervention hits several nodes."""
        return bool((found.interventions.hits.sum(1) > self.rules(1).limits).any())

    def linear(self, most: int | None = None) -> Found:
        """Read a linear Gaussian SCM. `most` replaces the reading's `max_targets`."""
        (responders, shares), rules = self.responders, self.rules(most)
        # Environments without rows fill up a power of two, so that few programs are compiled.
        spare = (1 << max(len(shares) - 1, 7).bit_length()) - len(shares)
        filled = np.append(np.arange(len(shares)), np.zeros(spare, int))
        seen = Moments(np.pad(responders.size, (0, spare)), *(p[filled] for p in responders[1:]))
        wide = rules._replace(
            limits=rules.limits[filled],
            founders=rules.founders[filled],
            parts=rules.parts[filled][:, filled],
        )
        read = partial(_compiled(read_linear, seen.cov.size <= _SMALL), key_data(self.seed))
        found = read(seen, self.error[filled], wide, 1)
        # Single targets leave nothing for another start to find.
        if (found.interventions.hits.sum(1) > 1).any():
            found = read(seen, self.error[filled], wide, STARTS)

        def trimmed(found: Found) -> Found:
            parts = found.interventions, found.error, found.nodes
            own, error, nodes = jax.tree.map(lambda part: part[: len(shares)], parts)
            scm = found.scm._replace(interventions=own._replace(share=shares.astype(np.float32)))
            return found._replace(scm=scm, error=error, nodes=nodes)

        found = trimmed(found)._replace(orderless=trimmed(found.orderless))
        if most is None and self.has_sets(found):
            return _cheapest([found, self.linear(1)])
        return found

    def flexible(self, start: Found, known: np.ndarray | None = None) -> Found:
        """Go on from `start` to curves and laws, as `read_flexible` does."""
        groups, rng = [self.reading.groups[e] for e in self.environments], np.random.default_rng(0)
        shape = _FLEXIBLE_ROWS // len(groups), len(start.origin)
        h = np.array([np.resize(rng.permutation(own), shape) for own in groups], np.float32)
        start = start._replace(error=start.unmixing @ self.error @ start.unmixing.T)
        # In the form that a result has, so that a second round needs no program of its own.
        start = start._replace(scm=flexible_form(start.scm), orderless=None)
        arguments = key_data(self.seed), h, self.moments, start, self.rules()
        return _compiled(read_flexible)(*arguments, guesses=self.guesses, known=known)

    def widest(self, start: Found) -> Found:
        """Go on from a linear `start`, whose order and further targets may come of curves."""
        single = self.linear(1) if self.has_sets(start) else start
        return _cheapest(map(self.flexible, (start, single.orderless or single)))
