"""The causal order and the edges, with no knowledge of how many there are."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.infer.hits import Rules
from crl_jax.infer.moments import apply
from crl_jax.support.inverse import inverse

_PASSES, _RESAMPLES, _PRIOR_PAIRS = 4, 20, 3
# Encoder error alone is significant in a large sample, so a score's error is at least the first.
# Soft interventions give fainter scores, and a false edge there is mostly a true ancestor.
SMALLEST_ERROR, _SMALLEST_SOFT_ERROR, _LARGEST_BIAS = 0.034, 0.026, 0.06


class Edges(NamedTuple):
    """The outcome of testing each edge. Entry [i, j] is of the edge i -> j.

    Attributes:
        scores: (k, k), the cause's effect given the other causes, in standard deviations of the
            effect's noise. A dropped edge keeps its last score.
        thresholds: (k,), by effect.
        stability: (k, k), the share of resamples that keep each edge.
    """

    scores: Array
    thresholds: Array
    stability: Array

    @property
    def kept(self) -> Array:
        return self.scores > self.thresholds


def ranks(places: Array) -> Array:
    """Number the distinct `places` (k,) from the lowest."""
    return (places < places[:, None]).sum(1)


def causal_rank(effects: Array, hit: Array) -> Array:
    """Return (k,): the places that leave the least of `effects` (k, k), squared, pointing backward.

    The nodes that are not `hit` (k,) come first.
    """
    k, nodes = len(effects), jnp.arange(len(effects))
    cost = effects**2 * (1 - jnp.eye(k)) + k * (~hit[:, None] & hit)

    def pick(place: Array, rank: Array) -> Array:
        rest = rank == k
        return jnp.where(nodes == jnp.where(rest, rest @ cost, jnp.inf).argmin(), place, rank)

    def move(step: Array, rank: Array) -> Array:
        node = step % k
        # Each row is for the place just behind one node, and the last for the front.
        before = rank <= jnp.append(rank, -1)[:, None]
        place = jnp.append(rank, -1)[(before @ (cost[node] - cost[:, node])).argmin()] + 0.5
        places = jnp.where(nodes == node, place, rank)
        return ranks(places)

    return jax.lax.fori_loop(0, _PASSES * k, move, jax.lax.fori_loop(0, k, pick, jnp.full(k, k)))


def forward(rank: Array, hit: Array) -> Array:
    """Return (k, k): true where `rank` allows an edge. None goes into a node that is not `hit`."""
    return (rank[:, None] < rank) & hit


def quantile(pairs: Any) -> Any:
    """Return the standard errors that no absent edge among so many `pairs` is likely to pass."""
    return (2 * pairs.__array_namespace__().log(pairs.clip(20)) + 1) ** 0.5


def edge_thresholds(backward: Array, allowed: Array, rows: Array, rules: Rules) -> Array:
    """Return (k,): the score above which an edge into each node is kept.

    Effects that point `backward` (k, k) against the `allowed` edges are pure error, so they measure
    what the encoder got wrong. That and the error of each node's `rows` (k,) are scaled to the
    number of pairs tested.
    """
    both_hit = allowed & (rows[:, None] > 0)
    pairs, nodes = both_hit.sum(), (rows > 0).sum()
    middle = jnp.sort(jnp.where(both_hit.T, jnp.abs(backward), jnp.inf).ravel())[pairs // 2]
    spread, chance = jnp.where(pairs > 0, 1.48 * middle, 0), (rows > 0) @ (1 / rows.clip(1)) / nodes
    # The median of a few pairs is itself mostly chance.
    bias = (spread**2 - chance).clip(0, _LARGEST_BIAS**2) * pairs / (pairs + _PRIOR_PAIRS)
    rows = rows.clip(1)
    # With few rows the latents are uncertain too, which the scores' own errors leave out.
    least = jnp.where(rules.soft, _SMALLEST_SOFT_ERROR, SMALLEST_ERROR)
    floor = jnp.maximum(least, 0.65 * least + 0.8 / jnp.sqrt(rows))
    found = quantile(pairs) * jnp.maximum(floor, jnp.sqrt(1 / rows + bias))
    return jnp.where(rules.threshold < 0, found, rules.threshold)


def _eliminate(weights: Array, error: Array, parents: Array, threshold: Array) -> Array:
    """Score one node's `parents` (k,), dropping the weakest until all pass."""

    def drop(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        weights, error, parents, scores = state
        now = jnp.abs(weights) * jax.lax.rsqrt(error.diagonal().clip(1e-12))
        weakest = jnp.where(parents, now, jnp.inf).argmin()
        goes = parents[weakest] & (now[weakest] <= threshold)
        gain = goes * error[weakest] / error[weakest, weakest].clip(1e-12)
        return (
            weights - gain * weights[weakest],
            error - jnp.outer(gain, error[weakest]),
            parents & ~(goes & (jnp.arange(len(now)) == weakest)),
            jnp.where(parents, now, scores),
        )

    return jax.lax.fori_loop(0, len(weights), drop, (weights, error, parents, 0 * weights))[-1]


def _covariances(grams: Array, parents: Array) -> Array:
    """Invert each of `grams` (k, k, k) among its `parents` (k, k). The rest is the identity."""
    grams = jnp.where(parents[:, :, None] & parents[:, None], grams, 0)
    ridge = jnp.where(parents, 1e-5 * grams.diagonal(0, 1, 2) + 1e-9, 1)
    return inverse(grams + jnp.eye(len(grams)) * ridge[:, None])


def find_edges(
    weights: Array, grams: Array, rows: Array, allowed: Array, thresholds: Array
) -> Edges:
    """Test the `allowed` (k, k) edges, by their estimates under the whole order.

    Args:
        weights: (k, k), in standard deviations of each effect's noise.
        grams: (k, k, k), for each effect the covariance of what its `weights` multiply.
        rows: (k,), what each effect's estimates are worth.
    """
    k, context, weights = len(weights), rows <= 0, (weights * allowed).T
    # Context has no preferred axes, so a node depends on all of it or on none.
    latents, pull = allowed.T & ~context, apply(grams, weights)
    narrow = apply(_covariances(grams, latents), pull * latents)
    joint = jnp.sqrt(((weights - narrow) * pull).sum(1).clip(0) / (0.7 + 0.3 * context.sum()))
    tied = (joint > thresholds)[:, None] & allowed.T & context
    errors = _covariances(grams, latents | tied)
    weights = jnp.where(tied.any(1, keepdims=True), weights, narrow)
    # The same draws serve every fit, and the first is the estimate itself.
    draws = np.random.default_rng(0).standard_normal((k, 1 + _RESAMPLES, k), np.float32)
    draws[:, 0] = 0
    moves = draws @ jnp.linalg.cholesky(errors).mT * jax.lax.rsqrt(rows.clip(1))[:, None, None]
    each_draw = jax.vmap(_eliminate, (0, None, None, None))
    scores = jax.vmap(each_draw)(weights[:, None] + moves, errors, latents, thresholds)
    scores = jnp.where(tied[:, None], joint[:, None, None], scores)
    stability = (scores[:, 1:] > thresholds[:, None, None]).mean(1)
    return Edges(scores[:, 0].T, thresholds, stability.T)
