"""Curved mechanisms among the latents of a factor model, whose scores are linear in them."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from crl_jax import train
from crl_jax.discover.departures import find_departures
from crl_jax.discover.moments import Moments
from crl_jax.discover.noisy import NoisyReading
from crl_jax.discover.noisy_graph import LEAST_SIGNAL, NoisyGraph, clean_rows, signal_basis
from crl_jax.discover.reading import Reading
from crl_jax.discover.skeleton import Skeleton
from crl_jax.discover.target_sets import Rules, find_target_sets
from crl_jax.fitting.hooks import Hooks
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.fitting.wide_runs import first_equations
from crl_jax.latents import AdditiveNoise
from crl_jax.methods.base import Hyper, Params
from crl_jax.methods.wide import OrderedFlow
from crl_jax.support.compilation import as_key, compiler_options, key_data, single_precision
from crl_jax.verdict.checks import misfit

# The nats a row that curves must gain at the average node: to be tried, and then to be kept.
_WORTH_TRYING, _WORTH_KEEPING = 0.006, 0.012
# Saturating features bend a single node too. So where the linear graph misfits by less than this,
# a second node must gain as well, by so many times the figures above.
_CLOSE_FIT, _SECOND_NODE = 0.005, 1.5
_MOST_DIMENSIONS, _ROUNDS, _STEPS, _BATCH, _FEWEST_ROWS = 24, 3, 1200, 320, 30
_HYPER = Hyper(weight_decay=0.0, contrast_weight=0.0, likelihood_weight=1.0, sparsity_weight=2e-3)


@lru_cache(maxsize=8)
def _program(k: int, interventions: int, optimizer: train.Optimizer | None) -> Callable[..., Any]:
    method = OrderedFlow(
        nn.Dense(k, use_bias=False), nn.Dense(1), interventions, hits=interventions
    )

    def run(bits: jax.Array, head: Params, data: train.Rows) -> Any:
        key, rows = as_key(bits), max(_BATCH // (interventions + 1), 2)
        state = train.init(key, method, jnp.zeros((interventions + 1, 1, k)), optimizer)
        start = state.params | {
            "encoder": {"params": {"kernel": jnp.eye(k)}},
            "head": {"params": state.params["head"]["params"] | head},
        }
        state = state._replace(params=start)
        params, log = train.fit(key, state, data, method, _HYPER, steps=_STEPS, rows=rows)
        return params["encoder"]["params"]["kernel"], log

    return jax.jit(run, compiler_options=compiler_options())


@single_precision()
def _trained(reading: Reading, skeleton: Skeleton, seed: tuple[int, int], hooks: Hooks) -> Skeleton:
    """Fit the nodes by likelihood, together with curved mechanisms that need no order."""
    z, k = skeleton.nodes(reading.groups), len(skeleton.origin)
    head = first_equations(reading, skeleton, skeleton.allowed) | {
        "origin": np.zeros(k),
        "unmixing": np.eye(k),
        "allowed": ~np.eye(k, dtype=bool) & skeleton.hits.any(0),
        "shaped": np.zeros(k),
    }
    sizes = reading.moments.size.astype(np.int32)
    data = train.Rows(*map(jnp.asarray, (np.concatenate(z), sizes.cumsum() - sizes, sizes)))
    run = _program(k, len(skeleton.hits), hooks.optimizer)
    turn, log = run(key_data(*seed), jax.tree.map(np.float32, head), data)
    hooks.begin(_STEPS)(log)
    unmixing = np.asarray(turn, float).T @ skeleton.unmixing
    return skeleton._replace(unmixing=unmixing) if np.isfinite(unmixing).all() else skeleton


def _clean_reading(
    task: Task, groups: list[np.ndarray], found: NoisyReading, basis: np.ndarray
) -> tuple[Reading, np.ndarray]:
    """Return the responders without their noise, and which interventions have enough of them."""
    rng = np.random.default_rng(task.seed)
    drawn = [h[rng.random(len(h)) < w] for h, w in zip(groups[1:], found.weights, strict=True)]
    used = np.array([len(h) >= _FEWEST_ROWS for h in drawn])
    clean = [clean_rows(h @ basis) for h in (groups[0], *(drawn[e] for e in np.flatnonzero(used)))]
    return Reading(clean, Moments.of(clean), config=task.config), used


def _first_skeleton(
    reading: Reading, rules: Rules, found: NoisyReading, used: np.ndarray, basis: np.ndarray
) -> Skeleton:
    if found.graph.structure is None or not found.graph.claimed:
        return find_target_sets(reading.moments, rules)
    linear, nodes = found.graph.structure, np.arange(basis.shape[1])
    hits = found.grouping.targets[used, None] == nodes
    skeleton = Skeleton(reading.moments.mean[0], linear.unmixing @ basis, hits, linear.order)
    return skeleton if hits.any(0).sum() == linear.d else skeleton.with_hits(hits)


def _is_curved(reading: Reading, skeleton: Skeleton, linear: NoisyGraph, least: float) -> bool:
    """Test for curves among the latents alone. A context factor may be a bend of the features."""
    d = len(skeleton.order)
    z = [nodes[:, :d] for nodes in skeleton.nodes(reading.groups)]
    latents = Skeleton(np.zeros(d), np.eye(d), skeleton.hits[:, :d], skeleton.order)
    gains = find_departures(reading.of_rows(z), latents).curves
    close = linear.claimed and linear.misfit < _CLOSE_FIT
    return gains.mean() > least and not (close and (gains > _SECOND_NODE * least).sum() < 2)


def bend_scores(
    task: Task, groups: list[np.ndarray], found: NoisyReading
) -> tuple[AdditiveNoise, NoisyGraph, np.ndarray] | None:
    """Return curved mechanisms if they are needed, their graph, and each intervention's target.

    Args:
        groups: Each environment's scores (rows, k), of which `found` is the linear reading.
    """
    mechanisms, basis = task.arguments["mechanisms"], signal_basis(np.cov(groups[0], rowvar=False))
    placed, k = found.grouping.targets >= 0, basis.shape[1]
    suited = (
        task.arguments["intervention"] == "perfect" and found.graph.signal.min() >= LEAST_SIGNAL
    )
    small = 1 < k <= _MOST_DIMENSIONS and placed.sum() <= MOST_WIDENED
    if mechanisms == "linear" or not (suited and small):
        return None
    reading, used = _clean_reading(task, groups, found, basis)
    if not used.any() or (task.n_latents or 0) > min(k, used.sum()):
        return None
    rules, asked = Rules(used[used], 1, task.n_latents), mechanisms == "nonlinear"
    skeleton = _first_skeleton(reading, rules, found, used, basis)
    if not (asked or _is_curved(reading, skeleton, found.graph, _WORTH_TRYING)):
        return None
    for number in range(_ROUNDS):
        turned = _trained(reading, skeleton, (task.seed, number), task.hooks)
        bent = AdditiveNoise.on(reading, turned, True)
        gains = bent.equations.cut_gains(bent.skeleton.nodes(reading.groups[1:]))
        hits = rules.choose(gains, reading.moments.size)
        if (hits == bent.skeleton.hits).all() or hits.sum() != len(hits):
            break
        skeleton = bent.skeleton.with_hits(hits)
    if not (asked or _is_curved(reading, bent.skeleton, found.graph, _WORTH_KEEPING)):
        return None

    structure, targets = bent.structure, found.grouping.targets.copy()
    targets[used] = structure.targets
    # One with too few responders joins the latent of the used one whose direction is nearest.
    directions = found.responses.direction
    nearest = np.abs(directions @ directions[used].T).argmax(1)
    targets[placed & ~used] = structure.targets[nearest[placed & ~used]]
    unmixing = structure.unmixing @ basis.T
    misfits = [misfit.measure(bent.noise_terms(h, e)) for e, h in enumerate(reading.groups)]
    signal = 1 / (1 + (unmixing[: structure.d] ** 2).sum(1))
    # Taking the noise out magnifies every error, so this is scaled back to the rows as measured.
    typical = np.average(misfits, weights=np.minimum(reading.moments.size, 1000))
    graph = NoisyGraph(
        signal=signal,
        structure=replace(structure, unmixing=unmixing, hits=None),
        misfit=float(typical * signal.mean() ** 2),
        rows=reading.moments.size[1:] @ structure.target_matrix,
        stability=bent.stability(reading, task.recipe.read, task.seed),
    )
    return (bent, graph, targets) if graph.claimed else None
