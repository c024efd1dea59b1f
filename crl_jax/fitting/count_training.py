"""Training a `CountVAE` from a linear start, and turning it into a `CurvedMap`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from crl_jax import train
from crl_jax.discover.curvature import unexplained
from crl_jax.discover.moments import unit
from crl_jax.fitting.hooks import Hooks
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Trained
from crl_jax.methods.base import Hyper, Params
from crl_jax.methods.count_vae import CURVE_GAIN, SCORE_GAIN, SHIFT_GAIN, Cells, CountVAE
from crl_jax.recipes.plan import Plan, Problem, make_plan
from crl_jax.support.compilation import as_key, compiler_options, key_data, single_precision

# The prior's weight in each round. A heavy one silences the dimensions that are not needed.
_PILOT, _ROUNDS = (2.0,), (6.0, 3.0, 1.0)
_MOST_PILOTS, _BLOCKS, _START_ROWS = 5, 4, 4000
# What varies more than this, in units of its noise, gets a latent or keeps it. A pilot is too short
# to bring out more than half of a latent's signal.
_FAINTEST = 3.0
# No posterior is narrower than this, unless training has run away.
_LEAST_LOG_SD = -12.0


class _Fit(NamedTuple):
    """A `CountVAE` after some rounds.

    Attributes:
        mean, log_sd: (rows, k), of the posteriors.
        rates: (some, features), the log rates of the first rows.
    """

    params: Params
    logs: list[dict[str, np.ndarray]]
    mean: np.ndarray
    log_sd: np.ndarray
    rates: np.ndarray


def plan_for(task: Task, rows: int, k: int) -> Plan:
    """Plan the training on so many `rows`. Its batches mix the environments."""
    defaults = {
        "steps": 3600,
        "batch_size": 128 if task.shape[0] <= 1000 else 64,
        "hidden": 128,
        "decoder_hidden": 16,
        "learning_rate": 0.015,
        "weight_decay": 0.01,
        "likelihood_weight": 1.0,
    }
    return make_plan(task.config, defaults, {}, Problem(1, rows, task.shape, k))


def _curves(z: np.ndarray, logs: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Fit each feature of `logs` (rows, features) by a curve of white `z` (rows, k).

    Returns:
        The curves' parameters, and the intercepts (features,).
    """
    (n, k), centred = z.shape, logs - logs.mean(0)
    slopes = centred.T @ z / n
    bends = (centred.T @ (z[:, :, None] * z[:, None]).reshape(n, -1)).reshape(-1, k, k) / n
    # A feature that peaks has no slope, and shows its direction only by its bend.
    axes = np.linalg.eigh(bends @ bends / 2 + slopes[:, :, None] * slopes[:, None])[1]
    direction = 0.6 * axes[:, :, -1].T
    drive = np.tanh(z @ direction).T
    terms = np.stack([np.ones_like(drive), CURVE_GAIN * drive, CURVE_GAIN * drive**2], 1)
    gram = terms @ terms.swapaxes(1, 2) + 1e-3 * np.eye(3)
    base, rise, peak = np.linalg.solve(gram, terms @ logs.T[:, :, None])[..., 0].T
    return {"direction": direction, "rise": rise, "peak": peak}, base


def _start(params: Params, cells: Any, basis: np.ndarray) -> None:
    """Overwrite `params` so that the latents are `cells.scores @ basis`, white in the control."""
    codes = cells.environment[:, 0].astype(int)
    control = np.flatnonzero(codes == 0)[:_START_ROWS]
    basis = np.linalg.qr(basis)[0]
    h = cells.scores @ basis
    variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(h[control], rowvar=False)))
    whitener, centre = axes / np.sqrt(variance.clip(1e-6)), h[control].mean(0)
    z, encoder = ((h - centre) @ whitener).astype(np.float32), params["encoder"]["params"]
    encoder["skip"] = np.hstack([basis @ whitener, 0 * basis]) / SCORE_GAIN
    encoder["out"]["bias"] = np.append(-centre @ whitener, -0.5 * np.log(variance.clip(1)))

    size = np.exp(cells.log_size)
    rate = (cells.counts.sum(0) + 0.5) / size.sum()
    logs = np.log(cells.counts[control] / size[control] / rate + 0.5)
    curves, base = _curves(z[control], logs)
    params["curves"] |= curves
    decoder = params["decoder"]["params"]
    decoder["skip"] = 0 * decoder["skip"]
    decoder["out"]["bias"] = np.log(rate) + base - logs.mean(0)

    shifts = np.array([z[codes == e].mean(0) for e in range(codes.max() + 1)]) + 1e-3
    length = np.linalg.norm(shifts, axis=1)
    params["prior"] |= {"direction": unit(shifts), "mean": length / 0.75 / SHIFT_GAIN}


@lru_cache(maxsize=8)
def _programs(
    method: CountVAE, steps: int, rows: int, optimizer: train.Optimizer | None
) -> tuple[Callable[..., Any], ...]:
    def first(bits: jax.Array) -> train.State:
        return train.init(as_key(bits), method, jax.numpy.zeros(()), optimizer)

    def run(bits: jax.Array, state: train.State, x: jax.Array, hyper: Hyper) -> Any:
        data, blocks = train.Rows.stacked(x[None]), min(_BLOCKS, steps)
        return train.fit(
            as_key(bits), state, data, method, hyper, steps=steps, rows=rows, blocks=blocks
        )

    def infer(params: Params, scores: jax.Array, log_size: jax.Array) -> Any:
        mean, log_sd = method.posterior(params, scores, log_size)
        return mean, log_sd, method.log_rates(params, mean[:_START_ROWS])

    quick = compiler_options(runs_once=True)
    return (
        jax.jit(first, compiler_options=quick),
        jax.jit(run, compiler_options=compiler_options()),
        jax.jit(infer, compiler_options=quick),
    )


def _signal(fit: _Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the variances (k,) and axes (k, k) of the means over their noise, and that noise."""
    sd = np.sqrt(np.exp(2 * fit.log_sd).mean(0))
    signal, axes = np.linalg.eigh(np.atleast_2d(np.cov(fit.mean / sd, rowvar=False)))
    return signal[::-1], axes[:, ::-1], sd


def _in_units_of_noise(fit: _Fit, least: int) -> dict[str, Params]:
    """Return the networks of a representation that has standard noise, and no silent dimension."""
    params, centre, (signal, axes, sd) = fit.params, fit.mean.mean(0), _signal(fit)
    k, kept = len(centre), max(int((signal > _FAINTEST).sum()), least)
    signal, axes = signal[:kept].clip(1e-3), axes[:, :kept]
    # A posterior mean is shrunk to the prior. Undone, it is the latent plus independent noise.
    axes = axes * np.sqrt(1 + 1 / signal)
    there, back = axes / sd[:, None], axes.T * sd

    encoder, decoder = params["encoder"]["params"], params["decoder"]["params"]
    out, first, curves = encoder["out"], decoder["body"]["Dense_0"], params["curves"]
    out["kernel"], out["bias"] = out["kernel"][:, :k] @ there, (out["bias"][:k] - centre) @ there
    encoder["skip"] = encoder["skip"][:, :k] @ there
    first["bias"] = first["bias"] + centre @ first["kernel"]
    decoder["out"]["bias"] = decoder["out"]["bias"] + centre @ decoder["skip"]
    curves["threshold"] = curves["threshold"] + centre @ curves["direction"]
    for layer, name in ((first, "kernel"), (decoder, "skip"), (curves, "direction")):
        layer[name] = back @ layer[name]
    return {name: params[name] for name in ("encoder", "decoder", "curves")}


@single_precision()
def _fit(
    cells: Any, basis: np.ndarray, plan: Plan, weights: Sequence[float], seed: int, hooks: Hooks
) -> _Fit | None:
    """Start from `basis` (scores, k), and train a round for each of the prior's `weights`."""
    sizes = cells.counts.shape[1], cells.design.shape[1], int(cells.environment.max()) + 1
    method = CountVAE(basis.shape[1], *sizes, plan.hidden, plan.decoder_hidden)
    first, run, infer = _programs(method, plan.steps, plan.rows, hooks.optimizer)
    state = jax.device_get(first(key_data(seed)))
    _start(state.params, cells, basis)
    params = jax.tree.map(np.float32, state.params)
    x, logs = jax.device_put(np.hstack(cells, dtype=np.float32)), []
    for number, weight in enumerate(weights, 1):
        hyper = plan.hyper._replace(likelihood_weight=weight * plan.hyper.likelihood_weight)
        fresh = state._replace(params=params)
        params, log = jax.device_get(run(key_data(seed, number), fresh, x, hyper))
        logs.append(log)
        hooks.begin(-(-plan.steps // len(log["loss"])))(log)
    found = [np.asarray(part, float) for part in infer(params, cells.scores, cells.log_size)]
    fit = _Fit(params, logs, *found)
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fit))
    sound = finite and fit.log_sd.mean(0).min() > _LEAST_LOG_SD
    return fit if sound and _signal(fit)[0][0] > _FAINTEST / 2 else None


def _read_out(fit: _Fit, cells: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what a `fit` holds of the scores, and what it misses.

    Returns:
        Its linear read-out (scores, k), then the axes (scores, scores) and the variances (scores,)
        of what is left, the largest first.
    """
    signal, axes, sd = _signal(fit)
    kept = fit.mean / sd @ axes[:, : (signal > _FAINTEST / 2).sum()]
    h = cells.scores - cells.scores.mean(0, dtype=float)
    known, some = np.linalg.lstsq(h, kept)[0], h[: len(fit.rates)]
    # The scores of shallow rows are off in a way of their own, which is no latent.
    terms = np.hstack([fit.rates @ (fit.rates.T @ some) / len(some), cells.log_size[: len(some)]])
    left, missed = np.linalg.eigh(unexplained(some, terms))
    return known, missed[:, ::-1], left[::-1]


def train_counts(
    cells: Cells, basis: np.ndarray, plan: Plan, sizes: tuple[int, int], seed: int, hooks: Hooks
) -> Trained | None:
    """Return the networks and curves of a `CurvedMap`, or None if training found nothing.

    Short pilots show which latents are idle and which are lacking. The model then starts afresh.

    Args:
        basis: (scores, k), from which the first pilot starts.
        sizes: The least and the most latents.
    """
    plan = plan._replace(steps=-(-plan.steps // (len(_PILOT) + len(_ROUNDS))))
    least, most, logs = sizes[0], min(sizes[1], len(basis)), []
    for remaining in reversed(range(_MOST_PILOTS)):
        if (pilot := _fit(cells, basis[:, :most], plan, _PILOT, seed, hooks)) is None:
            return None
        logs += pilot.logs
        known, missed, left = _read_out(pilot, cells)
        # The fainter directions may be curves of the strongest, so they wait for another pilot.
        lacking = left > _FAINTEST
        added = min(lacking.sum(), 1) if remaining else lacking.sum()
        basis = np.hstack([known, missed])[:, : np.clip(known.shape[1] + added, least, most)]
        if added == lacking.sum() or basis.shape[1] == most:
            break
    if (fit := _fit(cells, basis, plan, _ROUNDS, seed, hooks)) is None:
        return None
    logs += fit.logs
    history = {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}
    step = -(-plan.steps // len(logs[0]["loss"])) * np.arange(1, len(history["loss"]) + 1)
    return Trained(_in_units_of_noise(fit, sizes[0]), {"step": step, **history})
