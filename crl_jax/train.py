"""Training as pure functions, for any `Method`. All of it works under `jit` and `vmap`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Sharding

from crl_jax.methods.base import Hyper, Info, Method, Params
from crl_jax.nn import modes
from crl_jax.schedule import USUAL, WATCHED_BATCHES, Pace, Schedule

__all__ = ["Rows", "State", "fit", "init", "step"]

# 2³² over the golden ratio. Its multiples spread evenly, however many are taken.
_GOLDEN = np.uint32(2654435769)
_DECODER_DECAY = 0.25
_CLIP = optax.clip_by_global_norm(3.0)
# One flat vector makes Adam a single kernel, which compiles and runs faster.
_ADAM = optax.flatten(optax.chain(_CLIP, optax.scale_by_adam(b2=0.95)))
# From a learning rate, which is traced, to a transformation, as `optax.sgd` is.
Optimizer = Callable[[Any], optax.GradientTransformation]


class Rows(NamedTuple):
    """Rows on the device, grouped by environment. Environment 0 is the control.

    Attributes:
        x: (rows, ...).
        start: (environments,), where each environment's rows begin.
        size: (environments,), how many it has.
    """

    x: Array
    start: Array
    size: Array

    @classmethod
    def stacked(cls, x: Array) -> "Rows":
        """Wrap environments of one size, (environments, n, ...)."""
        environments, n = x.shape[:2]
        start = n * jnp.arange(environments)
        return cls(x.reshape(-1, *x.shape[2:]), start, jnp.full(environments, n))


class State(NamedTuple):
    """Where training stands. Only `params` is for callers to read."""

    params: Params
    optimizer: Any
    steps: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Chosen:
    """A user's optimiser. It goes with its state, so that no step can take another."""

    make: Optimizer = field(metadata={"static": True})
    state: Any

    def update(self, gradient: Params, params: Params, rate: Array) -> tuple[Params, "_Chosen"]:
        clipped, _ = _CLIP.update(gradient, _CLIP.init(params))
        updates, state = self.make(rate).update(clipped, self.state, params)
        # Its own decay or noise must not move what has no gradient, such as statistics.
        updates = jax.tree.map(lambda u, g: jnp.where(g.any(), u, 0), updates, gradient)
        return updates, _Chosen(self.make, state)


def check_optimizer(optimizer: Any) -> None:
    """Refuse what is no `Optimizer`."""
    if not (callable(optimizer) and isinstance(optimizer(1.0), optax.GradientTransformation)):
        raise ValueError(
            "optimizer must be a function from the learning rate to an optax transformation, so "
            "that the rate follows its schedule. Pass optax.sgd and not optax.sgd(0.1), or "
            "functools.partial(optax.sgd, momentum=0.9)."
        )
    made, example = optimizer(1.0), jax.ShapeDtypeStruct((2, 2), jnp.float32)
    try:
        jax.eval_shape(lambda p: made.update(p, made.init(p), p), example)
    except TypeError as error:
        raise ValueError(
            f"optimizer must need no more than the gradient and the parameters: {error}"
        ) from None


def init(key: Array, method: Method, batch: Array, optimizer: Optimizer | None = None) -> State:
    """Start training on batches shaped like `batch` (environments, rows, ...).

    Args:
        optimizer: In place of Adam, a function of the learning rate, such as `optax.sgd`. It is
            static, and `step` and `fit` find it in the state.
    """
    params = method.init(key, batch)
    free, steps = modes.trainable(params), jnp.zeros((), jnp.int32)
    if optimizer is None:
        return State(params, _ADAM.init(free), steps)
    check_optimizer(optimizer)
    return State(params, _Chosen(optimizer, optimizer(1.0).init(free)), steps)


def _kernels(params: Params, of_decoder: bool) -> Any:
    def chosen(path: tuple[Any, ...], _: Array) -> bool:
        names = [getattr(entry, "key", None) for entry in path]
        return names[-1:] == ["kernel"] and ("decoder" in names) == of_decoder

    return jax.tree.map_with_path(chosen, params)


def _with_new_statistics(params: Params, key: Array, batch: Array, method: Any) -> Params:
    def run() -> None:
        h = method.encode(params, batch.reshape(-1, *batch.shape[2:]))
        if hasattr(method, "decode"):
            method.decode(params, h)

    return modes.track_statistics(params, key, run) if hasattr(method, "encode") else params


def step(
    key: Array, state: State, batch: Array, method: Method, hyper: Hyper, total_steps: int | Array
) -> tuple[State, Info]:
    """Take one step on `batch` (environments, rows, ...), of AdamW or the optimiser of `init`.

    The learning rate warms up, then falls along a cosine to 0 at `total_steps`. Batch statistics
    get no gradient: they follow the batch through the method's `encode` and `decode`.
    """
    rate = hyper.learning_rate * USUAL.rate(state.steps, total_steps)
    return _step(key, state, batch, method, hyper, rate, USUAL)


def _step(
    key: Array, state: State, batch: Array, method: Method, hyper: Hyper, rate: Array, pace: Pace
) -> tuple[State, Info]:
    (loss, info), gradient = jax.value_and_grad(method.loss, has_aux=True)(
        state.params, key, batch, hyper
    )
    gradient, free = map(modes.trainable, (modes.spare_statistics(gradient), state.params))
    # These hold traced numbers and no state, so they are made anew for each step.
    finish = optax.chain(
        optax.add_decayed_weights(hyper.weight_decay, _kernels(free, False)),
        optax.add_decayed_weights(_DECODER_DECAY * hyper.weight_decay, _kernels(free, True)),
        optax.scale_by_learning_rate(rate),
    )
    if isinstance(state.optimizer, _Chosen):
        updates, optimizer = state.optimizer.update(gradient, free, rate)
        decay, _ = finish.update(jax.tree.map(jnp.zeros_like, free), finish.init(free), free)
        updates = jax.tree.map(jnp.add, updates, decay)
    else:
        updates, optimizer = _ADAM.update(gradient, state.optimizer)
        updates, _ = finish.update(updates, finish.init(free), free)
        updates = pace.moved(updates)
    params = jax.tree.map(
        lambda old, update: old if update is None else optax.apply_updates(old, update),
        _with_new_statistics(state.params, key, batch, method),
        updates,
    )
    return State(params, optimizer, state.steps + 1), {**info, "loss": loss}


def block(
    key: Array,
    state: State,
    data: Rows,
    hyper: Hyper,
    total_steps: int | Array,
    *,
    method: Method,
    steps: int,
    rows: int,
    pace: Pace = USUAL,
    sharding: Sharding | None = None,
) -> tuple[State, Info]:
    """Scan `steps` steps, on `rows` rows of each environment, and average their logs.

    Args:
        sharding: Of a batch (environments, rows, ...), if several devices share each step.
    """
    environments, numbers = data.size.shape[0], state.steps + jnp.arange(steps)
    key_size = jax.random.key_data(key).shape[0]
    # A single draw gives all rows and keys: every further draw is slow to compile on a CPU.
    bits = jax.random.bits(key, (steps, key_size + environments * rows), jnp.uint32)
    keys = jax.random.wrap_key_data(bits[:, :key_size], impl=jax.random.key_impl(key))
    size = data.size[None, :, None].astype(jnp.int32)
    turns = (rows * numbers[:, None, None] + np.arange(rows)).astype(jnp.uint32) * _GOLDEN >> 8
    offsets = (bits[:, key_size:] >> 1).astype(jnp.int32).reshape(steps, environments, rows)
    offsets = jnp.where(pace.in_turn > 0, (turns / 2**24 * size).astype(jnp.int32), offsets)
    indices = data.start[:, None] + jax.lax.rem(offsets, size)
    # Inside the scan, XLA would copy the schedule into the loop over every weight.
    rates = hyper.learning_rate * pace.rate(numbers, total_steps)

    def advance(state: State, drawn: tuple[Array, Array, Array]) -> tuple[State, Info]:
        batch = data.x.at[drawn[1]].get(mode="promise_in_bounds", wrap_negative_indices=False)
        if sharding:
            batch = jax.lax.with_sharding_constraint(batch, sharding)
        return _step(drawn[0], state, batch, method, hyper, drawn[2], pace)

    state, infos = jax.lax.scan(advance, state, (keys, indices, rates))
    return state, jax.tree.map(jnp.mean, infos)


def held_out_log(key: Array, params: Params, batch: Array, method: Method, hyper: Hyper) -> Info:
    """Return the log of `batch` (environments, rows, ...), with the modules as at inference."""
    with modes.never_training():
        info = method.loss(params, key, batch, hyper)[1]
    return {f"held_out_{name}": jnp.mean(value) for name, value in info.items()}


def until_flat(
    keys: Array,
    state: State,
    data: Rows,
    held_out: Array,
    method: Method,
    hyper: Hyper,
    *,
    plan: Schedule,
    rows: int,
    pace: Pace,
    blocks: Array | int = 0,
) -> tuple[Params, Info]:
    """Train as one program, until `held_out` (environments, rows, ...) stops gaining.

    Args:
        keys: One for each block that there may be.
        blocks: If it is not 0, train for so many instead.

    Returns:
        The parameters, and the log: an array (plan.most,) per name, with NaN past the end.
    """
    watched = held_out[:, : WATCHED_BATCHES * rows]

    @jax.jit
    def one_block(key: Array, state: State, end: Array) -> tuple[State, Info]:
        given = key, state, data, hyper, end * plan.length
        state, info = block(*given, method=method, steps=plan.length, rows=rows, pace=pace)
        return state, info | held_out_log(key, state.params, watched, method, hyper)

    def end_of(log: Info) -> Array:
        return jnp.where(blocks > 0, blocks, plan.end(log)).astype(jnp.int32)

    def advance(carry: tuple[Array, State, Info]) -> tuple[Array, State, Info]:
        done, state, log = carry
        state, info = one_block(keys[done], state, end_of(log))
        return done + 1, state, {name: log[name].at[done].set(info[name]) for name in log}

    zero = jnp.zeros((), jnp.int32)
    log = dict.fromkeys(
        one_block.eval_shape(keys[0], state, zero)[1], jnp.full(plan.most, jnp.nan, "f4")
    )
    last = jax.lax.while_loop(
        lambda carry: carry[0] < end_of(carry[2]), advance, (zero, state, log)
    )
    return last[1].params, last[2]


def fit(
    key: Array,
    state: State,
    data: Rows,
    method: Method,
    hyper: Hyper,
    *,
    steps: int,
    rows: int,
    blocks: int = 1,
    held_out: Array | None = None,
) -> tuple[Params, Info]:
    """Train as one program.

    Args:
        steps: In all, rounded up to a multiple of `blocks`.
        rows: Per environment and step.
        blocks: How many times to log, and to score `held_out`.
        held_out: (environments, rows, ...), logged as "held_out_NAME". If the method logs a
            "score", the parameters with the lowest one here are returned instead of the last.

    Returns:
        The parameters, and the log: an array (blocks,) per name. Divergence is not raised here:
        it leaves a "loss" that is not finite.
    """
    length = -(-steps // blocks)

    def advance(carry: tuple[State, Params, Array], key: Array) -> tuple[Any, Info]:
        state, best, lowest = carry
        state, info = block(
            key, state, data, hyper, length * blocks, method=method, steps=length, rows=rows
        )
        if held_out is not None:
            info |= held_out_log(key, state.params, held_out, method, hyper)
        if (score := info.get("held_out_score")) is None:
            return (state, state.params, lowest), info
        best = jax.tree.map(
            lambda new, old: jnp.where(score < lowest, new, old), state.params, best
        )
        return (state, best, jnp.fmin(score, lowest)), info

    start = (state, state.params, jnp.array(jnp.inf))
    (_, params, _), log = jax.lax.scan(advance, start, jax.random.split(key, blocks))
    return params, log
