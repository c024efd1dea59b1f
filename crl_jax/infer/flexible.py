"""From a linear SCM to one with curves, laws of noise and escapers, on fixed scores."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from crl_jax.infer import graph
from crl_jax.infer.found import Found
from crl_jax.infer.hits import Rules, choose_hits, prices
from crl_jax.infer.likelihood import (
    Freedom,
    Parameters,
    Setting,
    first_parameters,
    log_likelihood,
    opposed,
    penalty,
    scm_of,
)
from crl_jax.infer.linear import LEAST_VARIANCE
from crl_jax.infer.moments import Moments, outer, unit
from crl_jax.scm import SCM
from crl_jax.support.inverse import inverse

# All rounds but the last allow every edge along the order. The first two choose the hits anew.
_ROUNDS = 4
_STEPS, _BATCH, _RATE, _EXAMINED = 250, 256, 0.04, 16384
_ADAM = optax.flatten(optax.chain(optax.clip_by_global_norm(3.0), optax.scale_by_adam(b2=0.95)))
# The nats a row that a node's curves and its law must gain, beyond so many numbers' chance.
_WORTH_CURVES, _WORTH_A_LAW, _NUMBERS = 0.004, 0.012, 8
# A representation's own error can pass for a few escapers.
_NEARLY_ALL = 0.93
# A few rows past a sharp edge are the encoder's error, and not a hit.
_LEAST_LOG_PROB = -12.0


class _State(NamedTuple):
    params: Parameters
    freedom: Freedom
    rank: Array
    edges: graph.Edges
    weights: Array
    cost: Array
    nodes: Moments


def _train(state: _State, setting: Setting, h: Array, normal: Array, unmixes: bool) -> Parameters:
    """Take a step of Adam for each of `h` (steps, environments, rows, k).

    Unless it `unmixes`, the nodes stay as they are.
    """

    def loss(params: Parameters, h: Array, normal: Array) -> Array:
        params = params if unmixes else params._replace(unmixing=state.params.unmixing)
        fit = log_likelihood(params, state.freedom, setting, h, normal)
        return penalty(params, state.freedom) - fit

    def step(carry: tuple[Parameters, Any], drawn: tuple[Array, ...]) -> tuple[Any, None]:
        updates, memory = _ADAM.update(jax.grad(loss)(carry[0], *drawn[1:]), carry[1])
        return (jax.tree.map(lambda p, u: p - drawn[0] * u, carry[0], updates), memory), None

    done = (np.arange(_STEPS, dtype=np.float32) + 0.5) / _STEPS
    rates = _RATE * np.minimum(20 * done, 1) * np.cos(np.pi / 2 * done) ** 2
    return jax.lax.scan(step, (state.params, _ADAM.init(state.params)), (rates, h, normal))[0][0]


def _edge_effects(
    scm: SCM, z: Array, centred: Array, spared: Array, cut: Array
) -> tuple[Array, Array]:
    """Measure what each cause adds to each effect, in standard deviations of that one's noise.

    Args:
        z, centred: (rows, k), the nodes, and the same less their own mean where they are cut.
        spared, cut: (k, rows), the weights of the rows in which each node is so.

    Returns:
        The part (k, k) of that which goes where the effect is cut, since what stays is the
        representation's error; and for each effect the correlations (k, k, k) of those terms.
    """
    k = z.shape[1]
    without = jax.lax.map(lambda kept: scm.from_parents(z * kept), 1 - jnp.eye(k + 1, k))
    parts = jnp.concatenate([without[-1] - without[:-1], centred[None]]) * jax.lax.rsqrt(
        scm.variance
    )
    usual, own = jax.vmap(Moments.weighted, (None, 0))(
        parts.transpose(2, 1, 0), jnp.stack([spared, cut])
    ).cov
    sizes = jnp.sqrt(usual.diagonal(0, 1, 2)[:, :k] + 1e-12)
    stays = jnp.linalg.solve(
        own[:, :k, :k] / outer(sizes) + 0.01 * jnp.eye(k), own[:, :k, k:] / sizes[..., None]
    )
    goes = (sizes - stays[..., 0]).clip(0, sizes)
    return goes.T, usual[:, :k, :k] / outer(sizes)


def _needs(scm: SCM, z: Array, spared: Array, edges: Array) -> tuple[Array, Array]:
    """Return the nats a row (k,) that each node's curves gain over a line, and its law."""
    k, parents = z.shape[1], scm.from_parents(z)
    both = jnp.concatenate([z * edges.T[:, None], parents.T[..., None]], -1)
    cov = Moments.weighted(both, spared).cov + 1e-6 * jnp.eye(k + 1)
    bent = 1 / inverse(cov)[:, k, k]
    left = Moments.weighted((z - parents).T[..., None], spared).cov[:, 0, 0]
    fit = (spared * scm.node_log_prob(z).clip(_LEAST_LOG_PROB).T).sum(1) / spared.sum(1)
    return 0.5 * jnp.log1p(bent / left), fit + 0.5 * (jnp.log(2 * jnp.pi * left) + 1)


def _cut_gains(scm: SCM, z: Array, responds: Array, variance: Array) -> Array:
    """Return (environments, k): the nats a row that cutting each node gains.

    Args:
        z, responds: (environments, rows, k) and (environments, rows), the nodes and their weights.
        variance: (environments, k), of those.
    """
    shares, everyone = responds / responds.sum(1, keepdims=True).clip(1e-9), jnp.arange(len(z))
    kept, cut = (
        (shares[..., None] * scm.node_log_prob(z, e).clip(_LEAST_LOG_PROB)).sum(1)
        for e in (None, everyone[:, None])
    )
    gaussian = -0.5 * (jnp.log(2 * jnp.pi * variance) + 1)
    return jnp.where(scm.mechanisms(everyone).hits, cut, gaussian) - kept


def read_flexible(
    key: Array,
    h: Array,
    seen: Moments,
    start: Found,
    rules: Rules,
    guesses: int = 1,
    known: Array | None = None,
) -> Found:
    """Along the order of `start`, find the hits, the edges and curves, the laws and the escapers.

    Args:
        h: (environments, rows, k), scores that are linear in the nodes. An environment with fewer
            rows repeats them.
        seen: Of those scores.
        guesses: At each row's nodes: 1, or 2 where their error is large. It is static.
        known: (k, k), the edges, if they are to stay, with the hits and the nodes of `start`.
    """
    (environments, n, k), setting = h.shape, Setting.of(seen, start)
    e, price, each = (
        jnp.arange(environments)[:, None],
        prices(seen.whitened(), setting.proposal.root[0].T @ setting.proposal.root[0]),
        _BATCH // len(h) + 1,
    )
    # Each further draw is slow to compile, so all rounds share these. The rows move on.
    normal = opposed(jax.random.normal(key, (environments, _STEPS * each, k)), guesses)
    batches = normal.reshape(guesses, environments, _STEPS, each, k).transpose(2, 0, 1, 3, 4)
    examined = min(n, _EXAMINED // environments, _STEPS * each)
    clean, weights = setting.clean(h[:, :examined], normal[:, :, :examined])

    def round_(state: _State, number: Array) -> tuple[_State, None]:
        again, last, tested = number < _ROUNDS - 2, number == _ROUNDS - 2, number == _ROUNDS - 1
        places = ((number * _STEPS + jnp.arange(_STEPS))[:, None] * each + jnp.arange(each)) % n
        params = _train(state, setting, h[:, places].swapaxes(0, 1), batches, known is None)
        scm, (hits, _, curves, laws, escapers) = scm_of(params, state.freedom), state.freedom
        responding, escaping = scm.log_joint(z := clean @ unit(params.unmixing).T, e)
        density = jax.nn.logsumexp(joint := jnp.logaddexp(responding, escaping) + weights, 0)
        chances = jnp.exp(joint - density)
        cost = setting.weight @ (price * hits.sum(1) - density.mean(1))
        cost += penalty(params, state.freedom) - jnp.linalg.slogdet(unit(params.unmixing))[1]
        slopes = scm.slopes(z[0, 0])
        slopes = jnp.where(slopes.mean(0) < 0, -1, 1) * jnp.sqrt((slopes**2).mean(0))
        responds = chances * jax.nn.sigmoid(responding - escaping)
        rows = jnp.concatenate(z, 1), jnp.concatenate(responds, 1)
        cut = responds[..., None] * hits[:, None] * setting.weight[e, None]
        spared = chances[..., None] * setting.weight[e, None] - cut
        # Interventions on one node give it different means.
        centred = z - jnp.where(hits, params.mean, 0)[:, None]
        z, centred, spared, cut = (part.reshape(-1, k) for part in (z, centred, spared, cut))
        spared, hit, share = spared.T, hits.any(0), scm.mechanisms(e[:, 0]).share

        effects, grams = _edge_effects(scm, z, centred, spared, cut.T)
        allowed, cut_rows = graph.forward(state.rank, hit), (seen.size * share) @ hits
        bounds = graph.edge_thresholds(0 * effects, allowed, cut_rows, rules)
        edges = graph.find_edges(effects, grams, cut_rows, allowed, bounds)
        edges = jax.tree.map(partial(jnp.where, tested), state.edges, edges)

        nodes = Moments.weighted(*rows)._replace(size=seen.size * share)
        mean, variance = nodes.mean, nodes.cov.diagonal(0, 1, 2) + LEAST_VARIANCE
        gains = _cut_gains(scm, *rows, variance)
        # Twins stay twins, since training has turned them as it pleased.
        twins = (hits[:, :, None] == hits[:, None]).all(0) & hit | jnp.eye(k, dtype=bool)
        chosen = jnp.where(again, choose_hits(gains, price, rules) @ twins, hits)
        params = params._replace(
            mean=jnp.where(chosen & ~hits, mean, params.mean),
            log_sd=jnp.where(chosen & ~hits, 0.5 * jnp.log(variance), params.log_sd),
        )
        # The last round keeps only the freedoms that were needed.
        bent, shaped = _needs(scm, z, spared, edges.kept)
        chance, hit = _NUMBERS / (seen.size @ ~hits), chosen.any(0)
        free = hit & rules.flexible
        curves = jnp.where(last, curves & (bent > _WORTH_CURVES + chance), free)
        laws = jnp.where(last, laws & (shaped > _WORTH_A_LAW + chance), free)
        rank = graph.ranks(state.rank + k * hit)
        escapers &= ~last | (share < _NEARLY_ALL)
        freedom = Freedom(
            chosen, jnp.where(last, edges.kept, graph.forward(rank, hit)), curves, laws, escapers
        )
        freedom = freedom if known is None else freedom._replace(hits=hits, edges=known)
        freedom = jax.tree.map(partial(jnp.where, tested), state.freedom, freedom)
        return _State(params, freedom, rank, edges, slopes, cost, nodes), None

    freedom = Freedom.of(start, rules.flexible)
    freedom = freedom if known is None else freedom._replace(edges=known)
    found = start.rank, start.edges, start.weights, start.cost, start.nodes
    first = _State(first_parameters(start, setting), freedom, *found)
    steps = jnp.arange(_ROUNDS)
    params, freedom, rank, edges, slopes, cost, nodes = jax.lax.scan(round_, first, steps)[0]
    root = setting.proposal.root @ (unmixing := unit(params.unmixing)).T
    scm, unmixing = scm_of(params, freedom), unmixing @ setting.whitener
    nodes = nodes._replace(cov=nodes.cov + (error := root.mT @ root))
    return Found(
        setting.origin, unmixing, error, nodes, scm, rank, edges, slopes, start.effects, cost
    )
