"""The loop between blocks of steps: progress, streaming, checkpoints and divergence."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from tqdm import tqdm

from crl_jax import train
from crl_jax.config import Config
from crl_jax.fitting.checkpoint import Checkpoint, Log, Progress, restore
from crl_jax.fitting.checkpoint_folder import find_folder
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.hooks import Hooks
from crl_jax.infer.plan import Plan
from crl_jax.methods.base import Params
from crl_jax.model.network import Network
from crl_jax.parallel import ROWS, compile_runs, mesh_of, share_rows, spread
from crl_jax.recipes.start import Adjust
from crl_jax.schedule import WATCHED_BATCHES
from crl_jax.support.compilation import (
    as_key,
    compiler_options,
    key_data,
    single_precision,
    training_options,
)

_HELD_OUT_VALUES = 1 << 22
# The most values that the widest layer of a small step holds, and the least for each device that
# shares a large one.
_SMALL_STEP, _LARGE_STEP = 50_000, 100_000
# Far above what guessing gives, which is the log of the environments and 1.
_HOPELESS = {"contrast": 50.0, "reconstruction": 10.0}


class DivergenceError(RuntimeError):
    """Training diverged, so there is no result."""


class Trained(NamedTuple):
    """Parameters, and the log of their training: an array (blocks,) per name."""

    params: Params
    history: dict[str, np.ndarray]


@dataclass(frozen=True)
class Run:
    """One network to train.

    Attributes:
        adjust: Changes the freshly drawn parameters.
        own_code: The recipe or the encoder is a user's.
        seed: Of the parameters and the batches.
        builds_on: A tree of the earlier results and choices that `adjust` starts from.
        once: Its program will seldom serve again, so it is compiled quickly and steps more slowly.
    """

    network: Network
    plan: Plan
    feed: Feed
    config: Config
    hooks: Hooks
    adjust: Adjust
    own_code: bool
    seed: tuple[int, ...]
    builds_on: Any = ()
    once: bool = False

    @property
    def rows_seed(self) -> tuple[int, ...]:
        """Of the rows sampled on the host. A fit's trainings share it, so their scores compare."""
        return self.seed[0], 0

    @property
    def program(self) -> Hashable:
        """Runs with equal programs differ only in traced values, so they can share a batch."""
        plan, code = self.plan, (self.network, self.hooks.optimizer)
        return *code, plan.schedule, plan.rows, plan.hyper._fields, self.feed.layout

    def first_state(self) -> train.State:
        draw = _initialiser(self.network, self.hooks.optimizer)
        with single_precision():
            state = jax.device_get(draw(key_data(*self.seed)))
        return state._replace(params=self.adjust(self.plan.pace.started(state.params)))

    def held_out(self) -> np.ndarray:
        """Return (environments, rows, ...), to score the parameters on."""
        count = held_out_rows(self.feed.held, self.feed.observation.shape)
        return self.feed.sample(self.feed.held, count, self.rows_seed)


def held_out_rows(held: list[np.ndarray], shape: tuple[int, ...]) -> int:
    """Return how many rows of each environment score a training."""
    return min(max(_HELD_OUT_VALUES // (len(held) * math.prod(shape)), 8), max(map(len, held)))


@lru_cache(maxsize=32)
def _initialiser(network: Network, optimizer: train.Optimizer | None) -> Callable[..., train.State]:
    return jax.jit(
        lambda key: train.init(as_key(key), network.method, network.example(), optimizer),
        compiler_options=compiler_options(runs_once=True),
    )


def _step_values(network: Network, rows: int) -> int:
    """Return the values in the widest layer of a step."""
    sizes = network.architecture
    widest = max(sizes.hidden, sizes.decoder_hidden, math.prod(sizes.shape))
    return (sizes.interventions + 1) * rows * widest


def is_large(run: Run, devices: int) -> bool:
    """Tell whether `devices` do better to share the rows of `run` than to leave them to one."""
    return devices > 1 and _step_values(run.network, run.plan.rows) >= _LARGE_STEP * devices


@lru_cache(maxsize=32)
def _stepper(
    network: Network, steps: int, rows: int, mesh: Mesh, each: int, once: bool
) -> Callable[..., Any]:
    method, sharding = network.method, None if each else NamedSharding(mesh, ROWS)

    def advance(run: Any) -> Any:
        bits, state, data, held, (hyper, pace), total = run
        key = as_key(bits)
        state, info = train.block(
            key,
            state,
            data,
            hyper,
            total,
            method=method,
            steps=steps,
            rows=rows,
            pace=pace,
            sharding=sharding,
        )
        if "score" in info:
            info |= train.held_out_log(key, state.params, held, method, hyper)
        return state, info

    small = max(each, 1) * _step_values(network, rows) <= _SMALL_STEP
    return compile_runs(advance, mesh, each, compiler_options=training_options(small, once))


@lru_cache(maxsize=32)
def _watcher(network: Network, rows: int, mesh: Mesh, each: int) -> Callable[..., Any]:
    """Apart from the steps, this can be compiled in a hurry, which is most of what it costs."""

    def watch(run: Any) -> Any:
        bits, params, held, (hyper, _) = run
        some = held[:, : WATCHED_BATCHES * rows]
        return train.held_out_log(as_key(bits), params, some, network.method, hyper)

    return compile_runs(watch, mesh, each, compiler_options=compiler_options(runs_once=True))


def _one(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


class _Begun(NamedTuple):
    run: Run
    folder: Path | None
    progress: Progress


def _begin(run: Run) -> _Begun:
    state, root = run.first_state(), run.config.checkpoint_dir
    folder = None if root is None else find_folder(Path(root).resolve(), run, state.params)
    return _Begun(run, folder, restore(folder, state))


def train_batch(runs: Sequence[Run], devices: int, each: int) -> list[Trained | DivergenceError]:
    """Train `runs` of one program, under `vmap`, `each` on each of the first `devices`.

    With `each` at 0 there is one run, and the devices share its rows.
    """
    # Restored runs may stand at different blocks, and those of a batch go in step.
    groups: dict[int, dict[int, _Begun]] = defaultdict(dict)
    results: dict[int, Trained | DivergenceError] = {}
    for slot, begun in enumerate(map(_begin, runs)):
        groups[len(begun.progress.log)][slot] = begun
    for group in groups.values():
        results.update(zip(group, _train(list(group.values()), devices, each), strict=True))
    return [results[slot] for slot in range(len(runs))]


def _train(begun: list[_Begun], devices: int, each: int) -> list[Trained | DivergenceError]:
    runs, folders, stands = zip(*begun, strict=True)
    first, mesh = runs[0], mesh_of(jax.local_devices()[:devices])
    length, _, most = first.plan.schedule
    advance = _stepper(first.network, length, first.plan.rows, mesh, each, first.once)
    watch = _watcher(first.network, first.plan.rows, mesh, each)

    @single_precision()
    def place(trees: list[Any]) -> Any:
        # The last run is repeated to fill the batch.
        return spread(trees + trees[-1:] * (devices * each - len(trees)), mesh, shared=not each)

    def place_rows(windows: list[train.Rows]) -> train.Rows:
        if each:
            return place(windows)
        return place([windows[0]._replace(x=None)])._replace(x=share_rows(windows[0].x, mesh))  # type: ignore[arg-type]

    state, best, log = place(list(stands))
    held, data = place([run.held_out() for run in runs]), None
    hyper = place([jax.tree.map(np.float32, (run.plan.hyper, run.plan.pace)) for run in runs])
    checkpoint, progress, log = Checkpoint(folders), first.config.progress, jax.device_get(log)
    reports, ends = [run.hooks.begin(length, len(log)) for run in runs], _ends(runs, log)
    with tqdm(
        desc=first.network.architecture.method, total=most * length, initial=len(log) * length,
        unit="step", disable=None if progress is None else not progress, leave=False,
    ) as bar:  # fmt: skip
        # A run that is past its end has the learning rate 0.
        while (index := len(log)) < max(ends):
            keys = place([key_data(*run.seed, index + 1) for run in runs])
            if data is None or first.feed.streams:
                # The last window goes before the next is drawn, so that only one is in memory.
                data, wanted = None, length * first.plan.rows
                data = place_rows(
                    [run.feed.window(wanted, (*run.rows_seed, index)) for run in runs]
                )
            totals = np.resize(np.array(ends, np.int32) * length, max(devices * each, 1))
            with single_precision():
                state, info = advance((keys, state, data, held, hyper, totals), ())
                if "score" not in info:
                    info |= watch((keys, state.params, held, hyper), ())
            log.append(jax.device_get(info))
            best, ends = _keep_best(best, state.params, log), _ends(runs, log)
            if alive := np.isfinite(log[-1]["loss"]).any():
                checkpoint.save(state, best, log, final=len(log) == max(ends))
            for slot in np.flatnonzero(index < np.array(ends)).tolist():
                reports[slot](_one(log[-1], slot))
            if not alive:
                break
            bar.total = max(ends) * length
            bar.update(length)

    best = jax.device_get(best)
    return [
        outcome(run.plan, _one(best, slot), _history(log[: ends[slot]], slot))
        for slot, run in enumerate(runs)
    ]


def _history(log: Log, slot: int) -> dict[str, np.ndarray]:
    return {name: np.array([info[name][slot] for info in log]) for name in log[0]}


def _ends(runs: Sequence[Run], log: Log) -> list[int]:
    """Return the block that each run ends at, as far as the `log` tells."""
    schedule = runs[0].plan.schedule
    if not log:
        return [schedule.most] * len(runs)
    to_come = jax.tree.map(lambda value: np.full(np.shape(value), np.nan, np.float32), log[0])
    whole = log + [to_come] * (schedule.most - len(log))
    return [int(schedule.end(_history(whole, slot))) for slot in range(len(runs))]  # type: ignore[arg-type]


def _keep_best(best: Params, params: Params, log: Log) -> Params:
    if "held_out_score" not in log[-1]:
        return params
    scores = np.array([info["held_out_score"] for info in log])
    improved = scores[-1] <= np.fmin.reduce(scores)
    pair = jax.device_get((params, best))
    return jax.tree.map(lambda new, old: np.where(improved, new.T, old.T).T, *pair)


def outcome(
    plan: Plan, params: Params, history: dict[str, np.ndarray]
) -> Trained | DivergenceError:
    steps = plan.schedule.length * np.arange(1, len(history["loss"]) + 1)
    watched = {f"held_out_{name}" for name in history if name != "score"}
    last = {name: log[-1] for name, log in history.items() if name not in watched}
    hopeful = all(abs(value) < _HOPELESS.get(name, np.inf) for name, value in last.items())
    if hopeful and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        # Copied, or each run would keep its whole batch's parameters alive.
        return Trained(jax.tree.map(np.array, params), {"step": steps, **history})
    return DivergenceError(
        f"Training diverged by step {steps[-1]}. Lower the learning rate "
        f"({plan.hyper.learning_rate:g}), or normalise heavy-tailed columns."
    )
