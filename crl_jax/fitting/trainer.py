"""The loop between blocks of steps: progress, streaming, checkpoints and divergence."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from crl_jax import train
from crl_jax.architecture import Architecture
from crl_jax.config import Config, Plan
from crl_jax.data.feed import Feed
from crl_jax.fitting.checkpoint import Checkpoint
from crl_jax.methods.base import Params
from crl_jax.parallel import map_runs
from crl_jax.programs import as_key, compiler_options, key_data, network_of

_BLOCK_STEPS = 200
_HELD_OUT_VALUES = 1 << 22
# Far above what guessing gives, which is the log of the environments and 1.
_HOPELESS = {"contrast": 50.0, "reconstruction": 10.0}


class DivergenceError(RuntimeError):
    """Training diverged, so there is no result."""


class Trained(NamedTuple):
    """Parameters, and the log of their training: an array (blocks,) per name."""

    params: Params
    history: dict[str, np.ndarray]


@lru_cache(maxsize=16)
def _initialiser(architecture: Architecture) -> Callable[..., train.State]:
    network = network_of(architecture)
    return jax.jit(
        lambda key: train.init(as_key(key), network.method, network.example()),
        compiler_options=compiler_options(runs_once=True),
    )


@lru_cache(maxsize=16)
def _stepper(architecture: Architecture, steps: int, rows: int, devices: int) -> Callable[..., Any]:
    method = network_of(architecture).method

    def advance(run: Any, data: train.Rows, held: Any, hyper: Any, total: jax.Array) -> Any:
        key, state = as_key(run[0]), run[1]
        state, info = train.block(
            key, state, data, hyper, total, method=method, steps=steps, rows=rows
        )
        if "score" in info:
            info["held_out_score"] = method.loss(state.params, key, held, hyper)[1]["score"]
        return state, info

    chosen = jax.local_devices()[:devices]
    return map_runs(advance, devices=chosen, compiler_options=compiler_options())


def diverged(last: dict[str, Any]) -> bool:
    """Judge the log of a run's last block."""
    return not all(abs(value) < _HOPELESS.get(name, np.inf) for name, value in last.items())


def _run(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def train_runs(
    architecture: Architecture,
    plan: Plan,
    feed: Feed,
    seeds: Sequence[tuple[int, ...]],
    config: Config,
    start: Callable[[Params], Params],
) -> list[Trained]:
    """Train one network per seed, and return those that did not diverge.

    Args:
        start: Adjusts the freshly drawn parameters.

    Raises:
        DivergenceError: If all of them did.
    """
    blocks = -(-plan.steps // _BLOCK_STEPS)
    length = -(-plan.steps // blocks)
    devices = min(len(seeds), jax.local_device_count())
    advance = _stepper(architecture, length, plan.rows, devices)
    fresh = [jax.device_get(_initialiser(architecture)(key_data(*seed))) for seed in seeds]
    state = _stack([state._replace(params=start(state.params)) for state in fresh])
    per_environment = _HELD_OUT_VALUES // (len(feed.held) * int(np.prod(architecture.shape)))
    held_rows = int(np.clip(per_environment, 8, max(map(len, feed.held))))
    selects = architecture.method != "hybrid"
    held = jax.device_put(feed.sample(feed.held, held_rows, seeds[0])) if selects else None

    checkpoint = Checkpoint(config.checkpoint_dir, feed, (architecture, plan, seeds), state)
    state, best, log = checkpoint.restore() or (state, state.params, [])
    hidden = None if config.progress is None else not config.progress
    with tqdm(
        desc=architecture.method, total=blocks * length, initial=len(log) * length, unit="step",
        disable=hidden, leave=False,
    ) as bar:  # fmt: skip
        for index in range(len(log), blocks):
            keys = np.array([key_data(*seed, index + 1) for seed in seeds])
            data = feed.window(length * plan.rows, (*seeds[0], index))
            state, info = advance((keys, state), data, held, plan.hyper, blocks * length)
            log.append(info)
            best = _keep_best(best, state.params, log) if selects else state.params
            if not np.isfinite(info["loss"]).any():
                break
            checkpoint.save(state, best, log, final=index == blocks - 1)
            bar.update(length)

    history = {name: np.array([info[name] for info in log]).T for name in log[0]}
    sound = [
        Trained(_run(best, r), {"step": length * np.arange(1, blocks + 1), **_run(history, r)})
        for r in range(len(seeds))
        if not diverged(_run(log[-1], r))
        and all(np.isfinite(leaf[r]).all() for leaf in jax.tree.leaves(best))
    ]
    if not sound:
        raise DivergenceError(
            f"Training diverged by step {len(log) * length}. Lower the learning rate "
            f"({plan.hyper.learning_rate:g}), or normalise heavy-tailed columns."
        )
    return sound


def _keep_best(best: Params, params: Params, log: list[dict[str, np.ndarray]]) -> Params:
    scores = np.array([info["held_out_score"] for info in log])
    improved = scores[-1] <= np.fmin.reduce(scores)
    return jax.tree.map(lambda new, old: np.where(improved, new.T, old.T).T, params, best)
