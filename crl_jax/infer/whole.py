"""A whole fit, from raw rows to the graph, as one pure function."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax import train
from crl_jax.infer import goodness
from crl_jax.infer.error import TANGENT_ROWS, signal_share
from crl_jax.infer.flexible import read_flexible
from crl_jax.infer.found import Found
from crl_jax.infer.hits import Rules
from crl_jax.infer.likelihood import Freedom, Setting, first_parameters
from crl_jax.infer.linear import read_linear
from crl_jax.infer.linear_start import overwrite, repair_model
from crl_jax.infer.moments import Moments
from crl_jax.infer.order import ROWS, reorder
from crl_jax.infer.plan import Plan, Problem, first_plan, hybrid_defaults, make_plan, repair, wider
from crl_jax.infer.refine import Refining, head_of
from crl_jax.infer.spec import Spec
from crl_jax.infer.starts import STARTS, find_starts
from crl_jax.methods.base import Params
from crl_jax.methods.hybrid import FreeHybrid, Hybrid
from crl_jax.nn.tables import MLP, Decoder, Encoder

_START_ROWS = 2000
# In standard errors, how far an intervention's held-out rows must lie from the control to count.
_ACTS = 5.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fit:
    """The result of `fit`. It is a pytree, so under `vmap` each array gains an axis.

    Attributes:
        adjacency, edge_scores, edge_stability: (d, d), as the estimator's.
        target_matrix: (interventions, d), true where an intervention hits a latent.
        misfit: Of the held-out rows, in nats a dimension. It is NaN if every training diverged.
        sound: That is no more than a good fit shows. It is one check, and not the whole verdict.
    """

    adjacency: Array
    target_matrix: Array
    edge_scores: Array
    edge_stability: Array
    misfit: Array
    sound: Array
    _params: Params = field(repr=False)
    _columns: tuple[Array, Array] = field(repr=False)
    _latents: tuple[Array, Array] = field(repr=False)
    _method: Hybrid = field(repr=False, metadata={"static": True})
    _normalize: str | None = field(repr=False, metadata={"static": True})


class _Attempt(NamedTuple):
    """Trained networks and their read-out. Attempts are ranked by `cost`."""

    params: Params
    found: Found
    misfit: Array
    cost: Array


def _normalised(x: Array, normalize: str | None) -> Array:
    x = jnp.asarray(x, jnp.float32)
    return jnp.log1p(x) if normalize else x


def _reordered(h: Array, start: Found) -> Found:
    return reorder(h[:, :: -(-h[..., 0].size // ROWS)], Moments.stacked(h), start)[0]


class _Fitter:
    """The parts of one fit, on standardised rows `x` (environments, rows, features)."""

    def __init__(self, x: Array, spec: Spec) -> None:
        (environments, n, p), k = x.shape, spec.dimensions
        # Evenly spaced, since rows may be sorted by time or by batch.
        count = max(round((spec.config.validation_fraction or 0.1) * n), 5)
        out = np.isin(np.arange(n), np.arange(count) * n // count)
        self.spec, self.seen, self.held = spec, x[:, ~out], x[:, out]
        kind = "mlp" if spec.encoder == "mlp" else "custom"
        problem = Problem(environments, environments * (n - count), (p,), k, kind)
        self.plan = first_plan(spec.config, problem)
        self.usual_plan = make_plan(spec.config, hybrid_defaults(problem), {}, problem)
        self.wide_plan = wider(self.usual_plan)
        if spec.max_targets > 1:
            self.plan = self.usual_plan = self.wide_plan
        body: Any = MLP((self.plan.hidden,)) if spec.encoder == "mlp" else spec.encoder
        networks = Encoder(body, k, skip=True), Decoder((p,), self.plan.decoder_hidden)
        self.method = (FreeHybrid if spec.max_targets > 1 else Hybrid)(*networks, environments - 1)
        rows = np.full(environments, n), np.full(environments, count)
        self.usual = goodness.usual_misfit(k, *rows)

    def encode(self, params: Params, x: Array) -> Array:
        return jax.vmap(partial(self.method.encode, params))(x)

    def train(
        self, key: Array, state: train.State, method: Hybrid, plan: Plan, blocks: Any = 0
    ) -> Params:
        """Train by the `plan`, or else for so many `blocks`, which may be traced."""
        keys = jax.random.split(key, max(repair(plan, 1).schedule.most, plan.schedule.most))
        given = keys, state, train.Rows.stacked(self.seen), self.held, method, plan.hyper
        return train.until_flat(
            *given, plan=plan.schedule, rows=plan.rows, pace=plan.pace, blocks=blocks
        )[0]

    def rules(self, seen: Moments, held: Array) -> Rules:
        """The latents asked for must come from somewhere, so the clearest interventions count."""
        spec, (environments, n, k) = self.spec, held.shape
        white = Moments.stacked(held).transform(seen.whitener(), seen.mean[0]).regularised()
        freedom = k * (k + 3) / 2
        excess = ((2 * n * white.divergence() - freedom) / (2 * freedom) ** 0.5).at[0].set(-jnp.inf)
        needed = jnp.sort(excess)[-min(spec.latents, environments - 1)]
        acts, threshold = (excess > _ACTS) | (excess >= needed), spec.config.edge_threshold
        given = spec.latents, spec.intervention != "perfect", spec.mechanisms != "linear"
        return Rules(
            acts * spec.max_targets,
            acts,
            jnp.zeros((environments, environments), bool),
            *map(jnp.array, (*given, -1.0 if threshold is None else threshold)),
        )

    def read(self, key: Array, params: Params, start: Found | None = None) -> _Attempt:
        """Read a linear SCM, or go on from `start` to a flexible one. Check it on held-out rows."""
        h, held = self.encode(params, self.seen), self.encode(params, self.held)
        seen, (environments, _, k) = Moments.stacked(h), h.shape
        some, decode = held.reshape(-1, k), partial(self.method.decode, params)
        residual, colouring = (
            self.held.reshape(len(some), -1) - decode(some),
            jnp.linalg.inv(seen.whitener()),
        )
        some = some[:: -(-len(some) // TANGENT_ROWS)]
        tangents = jax.jacfwd(lambda move: decode(some + move @ colouring))(jnp.zeros(k))
        error = colouring @ (jnp.eye(k) - signal_share([tangents], residual)) @ colouring
        error, rules = jnp.broadcast_to(error, seen.cov.shape), self.rules(seen, held)
        if start is None:
            several = self.spec.max_targets > 1
            starts = find_starts(key, seen, error, rules, several)
            found = read_linear(starts, STARTS if several else 1, seen, error, rules)
        else:
            start = start._replace(error=start.unmixing @ error @ start.unmixing.T)
            found = read_flexible(key, h, seen, _reordered(h, start), rules)
        nodes = (held - found.origin) @ found.unmixing.T
        noise = found.scm.noise(nodes, jnp.arange(environments)[:, None])
        misfit = jax.vmap(goodness.misfit)(noise).mean()
        # Curves are yet to explain what is not Gaussian.
        if start is not None or self.spec.mechanisms == "linear":
            latents = noise[..., found.numbering[: self.spec.latents]]
            misfit += jax.vmap(goodness.negentropy)(latents).mean()
        cost = k * misfit + 0.5 * jnp.log((residual**2).mean() + 1e-3)
        return _Attempt(params, found, misfit, cost)

    def attempt(self, key: Array, number: Array) -> _Attempt:
        """Train a restart if `number` is 0 or less, and else that repair."""
        keys, spec = jax.random.split(key, 3), self.spec
        state = train.init(keys[0], self.method, self.seen[:, :1], spec.config.optimizer)  # type: ignore[arg-type]
        # A free head gives the encoder little to go by at first, so it always gets a linear start.
        start = number.clip(0) + (spec.max_targets > 1)
        linear = repair_model(self.seen[:, :_START_ROWS], spec.dimensions, start).parameters()
        started = overwrite(state.params, linear)
        params = jax.tree.map(
            partial(jnp.where, start > 0), started, self.plan.pace.started(state.params)
        )
        mended = repair(self.usual_plan, number.clip(1))
        both = ((plan.hyper, plan.pace) for plan in (mended, self.plan))
        hyper, pace = jax.tree.map(partial(jnp.where, number > 0), *both)
        blocks = (number > 0) * (mended.steps // self.plan.schedule.length)
        state, plan = state._replace(params=params), self.plan._replace(hyper=hyper, pace=pace)
        return self.read(keys[1], self.train(keys[2], state, self.method, plan, blocks))

    def search(self, key: Array) -> _Attempt:
        """Run every restart, and then repairs while the best is not sound."""

        def goes_on(state: tuple[Array, _Attempt]) -> Array:
            number, best = state
            return (number <= 0) | (
                (number <= self.spec.config.max_repairs) & ~(best.misfit <= self.usual)
            )

        def advance(state: tuple[Array, _Attempt]) -> tuple[Array, _Attempt]:
            number, best = state
            rival = self.attempt(jax.random.fold_in(key, number - first), number)
            sound, was_sound = rival.misfit <= self.usual, best.misfit <= self.usual
            better = jnp.where(sound == was_sound, rival.cost < best.cost, sound)
            better |= jnp.isnan(best.cost)
            return number + 1, jax.tree.map(partial(jnp.where, better), rival, best)

        first = jnp.array(1 - self.spec.n_restarts)
        # One traced attempt serves both to give the shapes and to run.
        self.attempt = jax.jit(self.attempt)  # type: ignore[method-assign]
        none = jax.tree.map(
            lambda part: jnp.zeros(part.shape, part.dtype), jax.eval_shape(self.attempt, key, first)
        )
        return jax.lax.while_loop(
            goes_on,
            advance,
            (first, none._replace(cost=none.cost + jnp.nan, misfit=none.misfit + jnp.nan)),
        )[1]

    def refine(self, key: Array, best: _Attempt) -> _Attempt:
        """Train the networks on under an SCM with curves and laws, and read them again."""
        keys, usual, found = jax.random.split(key, 3), self.method, best.found
        h = self.encode(best.params, self.seen)
        # Training cannot undo a false hit, so sets of targets are read under curves first.
        if self.spec.max_targets > 1:
            found = self.read(keys[0], best.params, found).found
        else:
            found = _reordered(h, found)
        setting, freedom = (
            Setting.of(Moments.stacked(h), found),
            Freedom.of(found, True),
        )
        method = Refining(usual.encoder, usual.decoder, usual.interventions)
        state = train.init(keys[0], method, self.seen[:, :1], self.spec.config.optimizer)  # type: ignore[arg-type]
        head = head_of(first_parameters(found, setting), freedom, setting, 0 * freedom.hits)
        state = state._replace(params=best.params | {"head": head})
        params = self.train(keys[1], state, method, self.wide_plan) | {"head": best.params["head"]}
        return self.read(keys[2], params, found)


@partial(jax.jit, static_argnames="spec")
def fit(key: Array, x: Array, spec: Spec) -> Fit:
    """Find the latents, the targets and the graph. It runs under `jit`, `vmap` and `shard_map`.

    Args:
        x: (environments, rows, features), raw, with the control first. No value is checked.
    """
    spec.check_shape(x.shape)
    x, keys, d = _normalised(x, spec.normalize), jax.random.split(key), spec.latents
    mean, spread = x.mean((0, 1)), x.std((0, 1))
    # A column that varies by no more than rounding counts as constant.
    scale = jnp.where(spread > 1e-6 * jnp.abs(mean), 1 / spread, 0)
    fitter = _Fitter(x := (x - mean) * scale, spec)
    best = fitter.search(keys[0])
    if spec.mechanisms == "nonlinear":
        best = fitter.refine(keys[1], best)
    found, whole = best.found, Moments.stacked(fitter.encode(best.params, x))
    with jax.default_matmul_precision("highest"):
        unmixing, weights = found.standardised(whole, spec.intervention != "perfect")
    latents = found.numbering[:d]
    return Fit(
        weights[:d, :d],
        found.interventions.hits[1:, latents],
        found.edges.scores[latents][:, latents],
        found.edges.stability[latents][:, latents],
        best.misfit,
        best.misfit <= fitter.usual,
        {"encoder": best.params["encoder"]},
        (mean, scale),
        (whole.mean[0], unmixing[:d]),
        fitter.method,
        spec.normalize,
    )


@jax.jit
def transform(found: Fit, rows: Array) -> Array:
    """Map raw rows (..., features) to the latents (..., d), which are standard in the control."""
    (mean, scale), (origin, unmixing) = found._columns, found._latents
    if rows.shape[-1:] != mean.shape:
        raise ValueError(
            f"The rows have the shape {rows.shape}, but the fit's features {mean.shape}. For the "
            "fits of a vmap, call transform under vmap too."
        )
    x = (_normalised(rows, found._normalize) - mean) * scale
    with jax.default_matmul_precision("highest"):
        h = found._method.encode(found._params, x.reshape(-1, len(mean)))
        return ((h - origin) @ unmixing.T).reshape(*rows.shape[:-1], -1)
