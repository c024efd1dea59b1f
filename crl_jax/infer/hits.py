"""Which nodes each intervention hits."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from crl_jax.infer.moments import Moments

# What a representation's own error gains for a hit, in nats a row: this much, and a share of the
# intervention's whole effect, within these bounds. Chance adds this many nats in all.
_ERROR, _LEAK, _CHANCE, _UNMODELLED = 0.03, (0.005, 0.015), 8.0, 15.0
# What one hit must gain beyond that, in such prices, for its node to be a latent.
_FOUNDING = 3.0


class Rules(NamedTuple):
    """What is known or asked for. All of it is traced, so that one program serves any rules.

    Attributes:
        limits: (environments,), the most nodes that each may hit: 0 in the control and if idle.
        founders: (environments,), false for one too faint to be believed on a node of its own.
        parts: (environments, environments), true where the first combines the second with others.
        latents: How many nodes are hit, or 0 where that is to be found.
        soft: An intervention may leave its targets a share of their parents.
        flexible: Mechanisms may be curved, and noise other than Gaussian.
        threshold: Of the edges' scores. A negative one is set from the data.
    """

    limits: Any
    founders: Any
    parts: Any
    latents: Any
    soft: Any
    flexible: Any
    threshold: Any

    def founded(self, hits: Array) -> Array:
        """Take from `hits` (environments, k) those on a node that no founder hits."""
        return hits & (hits & self.founders[:, None]).any(0)


def prices(white: Moments, error: Array) -> Array:
    """Return (environments,): the nats a row that a hit must gain. `error` (k, k) is whitened."""
    # The more error there is, the more of it is not as it was handed over.
    share = error.diagonal().mean()
    leeway, leak = jnp.minimum(1 + _UNMODELLED * share, 3), (_UNMODELLED * share).clip(*_LEAK)
    chance = _CHANCE * (1 / white.size.clip(1) + 1 / white.size[0])
    return leeway * (_ERROR + leak * white.divergence()) + chance


def _ranks(values: Array) -> Array:
    """Number the last axis from its largest value."""
    return jnp.argsort(jnp.argsort(-values))


def choose_hits(gains: Array, price: Array, rules: Rules) -> Array:
    """Return (environments, k), given the nats a row that cutting each node gains."""
    worth = jnp.where(rules.limits[:, None] > 0, gains - price[:, None], -jnp.inf)
    asked = _ranks(worth.max(0)) < rules.latents
    worth = jnp.where(asked | (rules.latents == 0), worth, -jnp.inf)
    rank = _ranks(worth)
    hits = ((worth > 0) | (rank == 0)) & (rank < rules.limits[:, None]) & jnp.isfinite(worth)
    # A dimension that only holds a bend of the others gains a little under many interventions.
    clear = hits & ((rank == 0) | (worth > _FOUNDING * price[:, None]))
    hits &= clear.any(0) | asked
    # A node that was asked for takes an intervention with room for it, or one that can be spared.
    full = (hits.sum(1) >= rules.limits)[:, None]
    offers = jnp.where(full & (hits & (hits.sum(0) == 1)).any(1, keepdims=True), -jnp.inf, worth)
    taken = asked & ~hits.any(0) & (offers == offers.max(0)) & jnp.isfinite(offers)
    hits = taken | (hits & ~(full & taken.any(1, keepdims=True)))
    # A combination hits all that its parts hit alone, unless its rows clearly deny it.
    return rules.founded(hits | ((rules.parts @ hits) & (worth > -2 * price[:, None])))


def twinned(hits: Array, rules: Rules) -> Array:
    """Give the two latents whose `hits` (environments, k) are most alike the same ones, if close.

    Nodes that are only ever hit together can be turned until one looks nearly spared.
    """
    k, counts = hits.shape[1], hits.astype(int)
    shared, own = counts.T @ counts, counts.sum(0)
    apart = own[:, None] + own - 2 * shared
    near = (shared > 0) & (apart > 0) & (apart <= 2)
    i, j = jnp.divmod(jnp.where(near, apart * len(hits) - shared, jnp.inf).argmin(), k)
    pair = (jnp.arange(k) == i) | (jnp.arange(k) == j)
    merged = hits | (pair & (hits[:, i] | hits[:, j])[:, None])
    return jnp.where(near.any() & (merged.sum(1) <= rules.limits).all(), merged, hits)
