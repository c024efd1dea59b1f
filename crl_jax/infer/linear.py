"""A linear Gaussian SCM, by maximum likelihood on the moments of scores that have error."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.infer import graph
from crl_jax.infer.descent import descend
from crl_jax.infer.found import Found
from crl_jax.infer.hits import Rules, choose_hits, prices, twinned
from crl_jax.infer.moments import Moments, outer
from crl_jax.infer.starts import Starts
from crl_jax.methods.contrastive import notears
from crl_jax.scm import SCM, Interventions, moments
from crl_jax.support.inverse import inverse, inverse_and_volume

# Each round's edges: any, those along the order, or those that passed their test. With any, an edge
# can turn round by degrees. Its penalty on cycles is none at first, so that they show.
ANY, ORDERED, TESTED = range(3)
_ROUNDS = np.array([ANY, ANY, ORDERED, ANY, ANY, ORDERED, TESTED, TESTED])
_ACYCLICITY = np.array([0, 0.1, 0, 0, 0.1, 0, 0, 0], np.float32)
# Every start goes through so many, and only the best through the rest.
_SEARCHING = 6
# These settle what the data leave open: a weight, in nats, and the error's scale, in nats a row.
_RIDGE, _SCALE_PRIOR = 1.5, 0.01
# Of the last round and of the others: the tolerance in nats a row, and the most steps.
_TOLERANCES, _STEPS = (2e-8, 6e-6), (400, 120)
# A do-intervention leaves its node this variance, which stands in for none.
LEAST_VARIANCE = 0.05**2
# What alone tells two latents apart must be a clear miss: a hit there pays this share of its price.
_TWIN_PRICE = 0.05


class _Point(NamedTuple):
    """The parameters. Noise terms have the variance 1 in the control.

    Attributes:
        loadings: (k, k), of each noise term on the scores. With these fixed, `weights` change only
            the environments that cut them, which keeps the problem well conditioned.
        mean, log_sd: (environments, k), of hit nodes.
        kept: (environments, k), of their parents, where interventions may be soft.
        log_scale: Of the error's covariance, whose size is known less well than its shape.
    """

    loadings: Array
    weights: Array
    origin: Array
    mean: Array
    log_sd: Array
    kept: Array
    log_scale: Array


class _Model(NamedTuple):
    """`scores = origin + z @ mixing + error`, with its moments (environments, ...) in each."""

    scm: SCM
    mixing: Array
    nodes: Moments
    scores: Moments


def _model(point: _Point, hits: Array, mask: Array, white: Moments, error: Array) -> _Model:
    k, everyone = len(mask), jnp.arange(len(hits))
    variance = jnp.exp(2 * point.log_sd) + LEAST_VARIANCE
    changes = Interventions(hits, point.kept, point.mean, variance, jnp.ones(len(hits)))
    scm = SCM(point.weights * mask, jnp.zeros(k), jnp.ones(k), interventions=changes)
    mixing = (jnp.eye(k) - scm.adjacency) @ point.loadings
    nodes = Moments(white.size, *moments(scm, everyone))
    size, mean, cov = nodes.transform(mixing.T)
    scores = Moments(size, mean + point.origin, cov + jnp.exp(point.log_scale) * error)
    return _Model(scm, mixing, nodes, scores)


def _cost(model: Moments, seen: Moments) -> Array:
    """Return the mean negative log-likelihood of a row, up to a constant."""
    precision, volume = inverse_and_volume(model.cov)
    each = volume + (precision * (seen.cov + outer(seen.mean - model.mean))).sum((1, 2))
    return 0.5 * each @ seen.size / seen.size.sum()


def _posterior(model: _Model, seen: Moments) -> tuple[Moments, Array, Array]:
    """Return the nodes' expected moments, the scores' precision, and the two's covariance."""
    precision, ties = inverse(model.scores.cov), model.nodes.cov @ model.mixing
    gain = ties @ precision
    mean = model.nodes.mean + (gain @ (seen.mean - model.scores.mean)[..., None])[..., 0]
    cov = model.nodes.cov + gain @ (seen.cov - model.scores.cov) @ gain.mT
    return Moments(seen.size, mean, cov), precision, ties


def cut_gains(scm: SCM, nodes: Moments) -> Array:
    """Return (environments, k): the nats a row that cutting each node gains."""
    _, mean, cov = nodes.transform(jnp.eye(len(scm.mean)) - scm.adjacency.T)
    spread = nodes.cov.diagonal(0, 1, 2) + LEAST_VARIANCE
    return 0.5 * (cov.diagonal(0, 1, 2) + mean**2 - 1 - jnp.log(spread))


def _information(
    loadings: Array, hits: Array, size: Array, precision: Array, ties: Array
) -> tuple[Array, Array]:
    """Return the `grams` and `rows` of `find_edges`.

    An edge shows where its effect is cut: the cause's part is then missing along the effect's
    loading. This is the Fisher information of that, beside a free new variance.
    """
    along = loadings @ precision
    sharpness, shared = (along * loadings).sum(-1), along @ ties.mT
    # The encoder's error does not shrink with a new variance.
    rows = hits * size[:, None] * sharpness.clip(max=1)
    shares = rows / rows.sum(0).clip(1e-9)
    grams = jnp.tensordot(shares.T, ties @ precision @ ties.mT, 1)
    grams -= jnp.einsum("ej,eji,ejl->jil", shares / sharpness, shared, shared)
    spared = size @ ~hits
    return grams, rows.sum(0) * spared / (rows.sum(0) + spared)


def _effects(point: _Point) -> Array:
    """Return (k, k): each noise term's correlation with each node."""
    effects = jnp.linalg.inv(jnp.eye(len(point.weights)) - point.weights)
    return effects / jnp.linalg.norm(effects, axis=0)


class _State(NamedTuple):
    """Where the rounds stand. `loose` is the last point that no order bound."""

    point: _Point
    hits: Array
    mask: Array
    rank: Array
    loose: _Point
    edges: graph.Edges
    cost: Array


def _fit(
    start: _State, white: Moments, error: Array, rules: Rules, free: Array, ends: Array
) -> _State:
    """Go through the rounds that search, or those that it `ends` with.

    Unless the hits are `free`, those of `start` stay.
    """
    k, price = len(error[0]), prices(white, error[0])

    def round_(number: Array, state: _State) -> _State:
        plan = _ROUNDS, _ACYCLICITY, np.append(_ROUNDS[1:], -1)
        kind, acyclicity, following = (jnp.asarray(part)[number] for part in plan)
        hits, mask = state.hits, state.mask
        # What a node keeps under its first intervention cannot be told from a mixing with parents.
        soft = rules.soft & (hits.cumsum(0) > 1)

        def objective(point: _Point) -> Array:
            model = _model(point._replace(kept=point.kept * soft), hits, mask, white, error)
            weights = model.scm.adjacency
            priors = _RIDGE * (weights**2).sum() / k / white.size.sum()
            priors += _SCALE_PRIOR * point.log_scale**2
            return _cost(model.scores, white) + priors + acyclicity * notears(weights)

        limits = jnp.where(following < 0, *_TOLERANCES), jnp.where(following < 0, *_STEPS)
        point, cost = descend(objective, state.point, *limits)
        point, hit = point._replace(weights=point.weights * mask), hits.any(0)
        model = _model(point, hits, mask, white, error)
        nodes, precision, ties = _posterior(model, white)
        unbound = (kind == ANY) & (acyclicity == 0)
        loose = jax.tree.map(partial(jnp.where, unbound), point, state.loose)
        rank = jnp.where(kind == ANY, graph.causal_rank(_effects(point), hit), state.rank)
        allowed = graph.forward(rank, hit)

        grams, rows = _information(point.loadings, hits, white.size, precision, ties)
        bounds = graph.edge_thresholds(_effects(loose), allowed, rows, rules)
        tested = partial(graph.find_edges, point.weights, grams, rows, allowed & mask, bounds)
        edges = jax.lax.cond((kind != ANY) & (following >= 0), tested, lambda: state.edges)
        # Under the graph the latents are surer, so its edges are tested once more.
        old = (kind == TESTED) & ~mask
        edges = edges._replace(
            scores=jnp.where(old, state.edges.scores, edges.scores),
            stability=jnp.where(old, state.edges.stability, edges.stability),
        )
        cost += price @ (hits.sum(1) * white.size) / white.size.sum()
        cost = jnp.where(kind == ORDERED, cost, state.cost)

        again = (kind == ORDERED) & (following == ANY) & free
        chosen = jnp.where(again, choose_hits(cut_gains(model.scm, nodes), price, rules), hits)
        added, log_sd = chosen & ~hits, 0.5 * jnp.log(nodes.cov.diagonal(0, 1, 2).clip(1e-4))
        point = point._replace(
            mean=jnp.where(added, nodes.mean, point.mean),
            log_sd=jnp.where(added, log_sd, point.log_sd),
        )
        masks = jnp.stack([~jnp.eye(k, dtype=bool) & chosen.any(0), allowed, edges.kept])
        return _State(point, chosen, masks[following], rank, loose, edges, cost)

    return jax.lax.fori_loop(
        ends * _SEARCHING, jnp.where(ends, len(_ROUNDS), _SEARCHING), round_, start
    )


def _state(starts: Starts, number: Array | int) -> _State:
    loadings, weights, hits, mean, log_sd = (part[number] for part in starts)
    k, none = len(loadings), 0 * loadings
    point = _Point(loadings, weights, none[0], mean, log_sd, 0 * mean, none[0, 0])
    mask, edges = ~jnp.eye(k, dtype=bool) & hits.any(0), graph.Edges(none, none[0], none)
    return _State(point, hits, mask, jnp.arange(k), point, edges, jnp.array(jnp.inf))


def read_linear(
    starts: Starts, count: Array | int, seen: Moments, error: Array, rules: Rules
) -> Found:
    """Find the hits, the order and the edges.

    Args:
        count: Of the `starts` to fit. The likelihood chooses, with a price on each hit. With 0, the
            first is fitted and keeps its hits.
        seen: Of the responders' scores, which are linear in the nodes.
        error: (environments, k, k), the covariance of the scores' error.
    """
    with jax.default_matmul_precision("highest"):
        whitener, white = seen.whitener(), seen.whitened()
        error, count = whitener @ error @ whitener, jnp.minimum(count, len(starts.hits))
        price = prices(white, error[0]) * white.size / white.size.sum()

        def try_another(number: Array, best: _State) -> _State:
            """After several starts, a turn is for the best one's twins. The last ends the best."""
            fresh, ends = number < count.clip(1), number == turns
            twins = jnp.where(ends, best.hits, twinned(best.hits, rules))
            mask = jnp.where(ends, best.mask, ~jnp.eye(len(whitener), dtype=bool) & twins.any(0))
            both = _state(starts, number), best._replace(hits=twins, mask=mask)
            start = jax.tree.map(partial(jnp.where, fresh), *both)
            fit = partial(_fit, start, white, error, rules, number < count, ends)
            rival = jax.lax.cond(fresh | ends | (twins != best.hits).any(), fit, lambda: best)
            rebate = ~fresh * (1 - _TWIN_PRICE) * (price @ (twins & ~best.hits).sum(1))
            better = (number == 0) | ends | (rival.cost - rebate < best.cost) | jnp.isnan(best.cost)
            return jax.tree.map(partial(jnp.where, better), rival, best)

        turns = count + (count != 1)
        best = jax.lax.fori_loop(0, turns + 1, try_another, _state(starts, 0))

        def found(point: _Point, mask: Array) -> Found:
            model = _model(point, best.hits, mask, white, error)
            unmixing = inverse(model.mixing).T
            own = jnp.exp(point.log_scale) * unmixing @ error @ unmixing.T
            return Found(
                origin=seen.mean[0] + jnp.linalg.solve(whitener, point.origin),
                unmixing=unmixing @ whitener,
                error=own,
                nodes=model.nodes._replace(cov=model.nodes.cov + own),
                scm=model.scm,
                rank=best.rank,
                edges=best.edges,
                weights=model.scm.adjacency,
                effects=_effects(best.loose),
                cost=best.cost,
            )

        # As one batch, which compiles once.
        pairs = (best.point, best.mask), (best.loose, jnp.ones_like(best.mask))
        both = jax.vmap(found)(*jax.tree.map(lambda *parts: jnp.stack(parts), *pairs))
        ordered, orderless = (jax.tree.map(itemgetter(i), both) for i in range(2))
        return ordered._replace(orderless=orderless)
