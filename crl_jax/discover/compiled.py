"""The read-outs of `infer`, compiled, and the form in which the linear one takes its moments."""

from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from crl_jax.infer.found import Found
from crl_jax.infer.hits import Rules
from crl_jax.infer.linear import read_linear
from crl_jax.infer.moments import Moments
from crl_jax.infer.starts import Starts, find_starts
from crl_jax.support.compilation import as_key, compiler_options, key_data, single_precision

# With so few covariances, a program takes less time to run unoptimised than to optimise.
_SMALL_SEARCH, _SMALL_FIT = 600, 1000


@cache
def compiled(function: Any, small: bool = False, **static: Any) -> Any:
    """Return `function` for arrays of the host. Its key, if it takes one, comes as `key=`."""

    def read(*arguments: Any, key: Any = None, **more: Any) -> Any:
        keys = () if key is None else (as_key(key),)
        return function(*keys, *arguments, **static, **more)

    program = single_precision()(jax.jit(read, compiler_options=compiler_options(small)))
    return lambda *arguments, **more: jax.device_get(program(*arguments, **more))


class LinearProblem(NamedTuple):
    """Moments that are white, so that float32 is enough, in a round number of environments.

    Those that fill it up have no rows. They let one program serve many designs.

    Attributes:
        origin, whitener: (k,) and (k, k), from the scores to `white`.
        shares: (environments,), that respond, without the filling.
    """

    white: Moments
    error: np.ndarray
    rules: Rules
    origin: np.ndarray
    whitener: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(
        cls, responders: Moments, shares: np.ndarray, error: np.ndarray, rules: Rules
    ) -> "LinearProblem":
        spare = -len(shares) % max(1 << len(shares).bit_length() >> 3, 8)
        filled = np.append(np.arange(len(shares)), np.zeros(spare, int))
        whitener, origin = responders.whitener(), responders.mean[0]
        size, mean, cov = responders.transform(whitener, origin)
        white = Moments(np.pad(size, (0, spare)), mean[filled], cov[filled])
        limits, founders, parts = (part[filled] for part in rules[:3])
        rules = Rules(limits, founders, parts[:, filled], *rules[3:])
        return cls(white, whitener @ error[filled] @ whitener, rules, origin, whitener, shares)

    @property
    def several(self) -> bool:
        """Whether an intervention may hit several nodes."""
        return bool(self.rules.limits.max() > 1)

    def starts(self, seed: int) -> Starts:
        small = self.white.cov.size <= (_SMALL_SEARCH if self.several else _SMALL_FIT)
        return compiled(find_starts, small, several=self.several)(*self[:3], key=key_data(seed))

    def read(self, starts: Starts, count: int) -> Found:
        return compiled(read_linear, self.white.cov.size <= _SMALL_FIT)(starts, count, *self[:3])

    def restored(self, found: Found) -> Found:
        """Restate what was `found` here, for the scores and their own environments."""
        parts = found.interventions, found.error, found.nodes
        own, error, nodes = jax.tree.map(lambda part: part[: len(self.shares)], parts)
        return found._replace(
            origin=self.origin + np.linalg.solve(self.whitener, found.origin),
            unmixing=found.unmixing @ self.whitener,
            error=error,
            nodes=nodes,
            scm=found.scm._replace(interventions=own._replace(share=np.float32(self.shares))),
            orderless=found.orderless and self.restored(found.orderless),
        )
