"""The causal order under curves, which a line may get wrong and training seldom mends.

With a spline on each edge, the mechanisms are regressions. So an order's likelihood is a quick
descent on the unmixing alone, and many orders can be tried.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.infer import graph
from crl_jax.infer.descent import descend
from crl_jax.infer.found import Found
from crl_jax.infer.linear import LEAST_VARIANCE
from crl_jax.infer.moments import Moments, outer, regress, unit
from crl_jax.scm import SCM

ROWS = 6144
# In the control's standard deviations: the splines' knots, and the width of their corners.
_KNOTS, _ROUNDING = np.array([-1.5, 0, 1.5], np.float32), 0.7
# In nats a row: where a descent stops, and what another order must gain.
_TOLERANCE, _WORTH_A_TURN, _RIDGE = 2e-4, 1e-3, 1e-3
# For each latent: the moves that must fail before the search ends, and the most in all.
_PATIENCE, _MOVES = 5, 20
_STEPS = 25


class _Order(NamedTuple):
    """`sizes` (k, k) is what each cause adds, in standard deviations of its effect's noise."""

    rank: Array
    unmixing: Array
    cost: Array
    sizes: Array


def _negentropy(noise: Array, weights: Array) -> Array:
    """Return (k,) of standard `noise` (environments, k, rows), as Hyvärinen (1998) approximates it.

    Where noise is skewed a cause is a curve of its effect, which a Gaussian would prefer.
    """
    bell = jnp.exp(-(noise**2) / 2)
    odd, even = ((part @ weights[..., None]).sum((0, 2)) for part in (noise * bell, bell))
    return 36 / (8 * 3**0.5 - 9) * odd**2 + 24 / (16 * 3**0.5 - 27) * (even - 0.5**0.5) ** 2


def _fit(rank: Array, unmixing: Array, white: Array, weights: Array, hits: Array) -> _Order:
    """`white` (environments, k, rows) counts by `weights` (environments, rows), which sum to 1."""
    k, hit, shares = len(rank), hits.any(0), weights.sum(1)
    lines, spared = rank < rank[:, None], shares @ ~hits
    allowed = jnp.hstack([lines, *[lines & outer(hit)] * len(_KNOTS), jnp.ones((k, 1), bool)])

    def terms(z: Array) -> Array:
        corners = (jnp.sqrt((z - knot) ** 2 + _ROUNDING**2) for knot in _KNOTS)
        return jnp.concatenate([z, *corners, jnp.ones_like(z[:, :1])], 1)

    def regressed(x: Array) -> tuple[Array, Array]:
        grams = jnp.tensordot((~hits / spared).T, (x * weights[:, None]) @ x.mT, 1)
        among = grams * outer(allowed) + _RIDGE * jnp.eye(x.shape[1])
        ties = grams[np.arange(k), np.arange(k)] * allowed
        return jnp.linalg.solve(among, ties[..., None])[..., 0], grams

    def evaluate(unmixing: Array) -> tuple[Array, Array]:
        x = terms(z := unit(unmixing) @ white)
        # The regressions are at their optimum, so their own change adds little to the gradient.
        slopes, grams = regressed(jax.lax.stop_gradient(x))
        own = weights[..., None] / shares[:, None, None]
        left = jnp.where(hits[..., None], z - z @ own, z - slopes @ x)
        each = (left**2 @ own)[..., 0] + LEAST_VARIANCE
        usual = shares @ (each * ~hits) / spared
        variance = jnp.where(hits, each, usual)
        noise = left * jax.lax.rsqrt(variance)[..., None]
        cost = shares @ jnp.log(variance).sum(1) / 2 - _negentropy(noise, weights) @ hit
        cov = grams - outer(grams[:, -1])
        parts = (cov * outer(slopes))[:, :-1, :-1].reshape(k, -1, k, len(_KNOTS) + 1, k)
        sizes = jnp.sqrt(jnp.einsum("jaibi->ij", parts).clip(0) / usual)
        return cost - jnp.linalg.slogdet(unit(unmixing))[1], sizes

    unmixing, cost = descend(lambda point: evaluate(point)[0], unmixing, _TOLERANCE, _STEPS)
    return _Order(rank, unit(unmixing), cost, evaluate(unmixing)[1])


def _search(first: _Order, white: Array, weights: Array, hits: Array) -> tuple[_Order, Array]:
    """Move one latent past another, the most closely tied first. Tell too if any move gained."""
    k, hit = len(first.rank), hits.any(0)
    State = tuple[Array, _Order, Array, Array]

    def untried(best: _Order, tried: Array) -> Array:
        # Neighbours swap alike whichever moves.
        moves = outer(hit) & ~tried & ((gaps := best.rank - best.rank[:, None]) != 0) & (gaps != -1)
        return jnp.where(
            moves & (tried.sum() < _PATIENCE * hit.sum()), best.sizes + best.sizes.T, -1
        )

    def goes_on(state: State) -> Array:
        count, best, tried, _ = state
        return (count == 0) | ((count < _MOVES * hit.sum()) & (untried(best, tried).max() >= 0))

    def advance(state: State) -> State:
        count, best, tried, turns = state
        # The first turn fits the order as it is.
        move = (jnp.arange(k * k).reshape(k, k) == untried(best, tried).argmax()) & (count > 0)
        gaps = best.rank - best.rank[:, None]
        places = best.rank + (move * (gaps + jnp.sign(gaps) / 2)).sum(1)
        rival = _fit(graph.ranks(places), best.unmixing, white, weights, hits)
        better = rival.cost < best.cost - _WORTH_A_TURN
        best = jax.tree.map(partial(jnp.where, better), rival, best)
        return count + 1, best, (tried | move) & ~better, turns + (better & (count > 0))

    start = jnp.array(0), first, jnp.zeros((k, k), bool), jnp.array(0)
    _, best, _, turns = jax.lax.while_loop(goes_on, advance, start)
    return best, turns > 0


def reorder(h: Array, seen: Moments, start: Found) -> tuple[Found, Array]:
    """Return a linear SCM with the best order and unmixing under curves, and if the order is new.

    It has the hits and the escapers of `start`, and every edge along the order.

    Args:
        h: (environments, rows, k), scores that are linear in the nodes. About `ROWS` are enough.
        seen: Of all their rows.
    """
    with jax.default_matmul_precision("highest"):
        changes, whitener, e = start.interventions, seen.whitener(), jnp.arange(len(h))[:, None]
        responding, escaping = start.scm.log_joint((h - start.origin) @ start.unmixing.T, e)
        responds = jax.nn.sigmoid(responding - escaping)
        size = seen.size.clip(max=2 * seen.size.mean()) * changes.share
        weights = responds * (size / size.sum() / responds.sum(1).clip(1e-9))[:, None]
        white, hits = (h - seen.mean[0]) @ whitener, changes.hits
        unmixing = unit(start.unmixing @ jnp.linalg.inv(whitener))
        first = _Order(start.rank, unmixing, jnp.array(jnp.inf), 0 * unmixing)
        (rank, unmixing, *_), turned = _search(first, white.mT, weights, hits)

        # Context nodes are independent, so each keeps only what those before it do not explain.
        k, hit = len(rank), hits.any(0)
        cov = jnp.broadcast_to(unmixing @ unmixing.T, (k, k, k))
        unmixing = unit(unmixing - regress(cov, (rank[:, None] < rank) & ~hit).T @ unmixing)
        nodes = Moments.weighted(white @ unmixing.T, weights)
        spared = nodes.spared(hits[1:])
        lines = regress(spared.cov, graph.forward(rank, hit))
        noise = jnp.eye(k) - lines.T
        variance = nodes.cov.diagonal(0, 1, 2) + LEAST_VARIANCE
        scm = SCM(
            lines,
            (noise * spared.mean).sum(1),
            jnp.einsum("ji,jil,jl->j", noise, spared.cov, noise) + LEAST_VARIANCE,
            interventions=changes._replace(mean=nodes.mean, variance=variance, laws=None),
        )
        turn = (unmixing := unmixing @ whitener) @ jnp.linalg.inv(start.unmixing)
        found = start._replace(origin=seen.mean[0], unmixing=unmixing, scm=scm, rank=rank)
        nodes, error = nodes._replace(size=seen.size * changes.share), turn @ start.error @ turn.T
        return found._replace(error=error, nodes=nodes, weights=lines, orderless=None), turned
