"""Every method on every world and seed, in batches. What is stored is not run again."""

import os
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any

import jax
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

import crl_jax
from crl_jax.bench.batches import Job, run_jobs
from crl_jax.bench.ceiling import ceiling
from crl_jax.bench.dataset import Dataset, known_of, simulated
from crl_jax.bench.fingerprints import fingerprint, stable_repr
from crl_jax.bench.methods import build, fit_steps, prepared
from crl_jax.bench.scores import judge, score
from crl_jax.bench.suites import Suite, World, find_worlds
from crl_jax.fitting.scheduler import Steps
from crl_jax.simulate import Design
from crl_jax.support.arguments import check_choice, check_integer
from crl_jax.support.digest import digest
from crl_jax.support.results import Record, Results

COLUMNS = (
    "method", "suite", "world", "seed", "mcc", "shd", "verdict", "seconds", "ceiling", "solved",
    "wrong", "named", "d", "latents", "r2", "auroc", "shd_top_k", "wrong_targets", "responders",
    "false_discoveries", "cpu_seconds", "design", "reasons", "error",
)  # fmt: skip
_OTHERS = ("method", "suite", "world", "verdict", "design", "reasons", "error", "solved", "wrong")
# What a method may raise on data that does not suit it. Anything else is a fault in its code.
_REFUSALS = (ValueError, ArithmeticError, crl_jax.DivergenceError)
# Each compiled program maps memory, and a process may have only so many maps.
_FITS_BETWEEN_CLEARINGS = 20


def _described(design: Design) -> str:
    usual = vars(Design())
    return ", ".join(f"{k}={stable_repr(v)}" for k, v in vars(design).items() if v != usual[k])


@dataclass
class _Draw:
    """One seed of one world, which all methods share. Its rows are made when one needs them."""

    names: tuple[str, str]
    world: World
    seed: int

    @cached_property
    def source(self) -> Design | Dataset:
        return self.world.of_seed(self.seed)

    @cached_property
    def settings(self) -> Record:
        own = _described(s) if isinstance(s := self.source, Design) else digest([s.rows.x, s.env])
        return {"suite": self.names[0], "world": self.names[1], "seed": self.seed, "design": own}

    def code(self, method: Any) -> str:
        source = self.source
        d = source.d if isinstance(source, Design) else len(source.adjacency)
        return fingerprint(build(method, d + source.n_context), getattr(source, "mixing", None))

    @cached_property
    def data(self) -> Dataset:
        return simulated(s, self.seed) if isinstance(s := self.source, Design) else s

    @cached_property
    def ceiling(self) -> float:
        return ceiling(self.data)


def _attempt(method: Any, draw: _Draw) -> Steps[Any]:
    try:
        return (yield from fit_steps(method, draw.data, draw.seed))
    except _REFUSALS as error:
        return error


def _record(draw: _Draw, result: Any) -> Record:
    """A method that refuses the data scores 0, since leaving the world out would flatter it."""
    if isinstance(result, Exception):
        found = {"mcc": 0.0, "r2": 0.0, "error": f"{type(result).__name__}: {result}"}
    elif isinstance(result, dict):
        found = {name: result[name] for name in result if name in COLUMNS}
    else:
        found = score(result[0], result[1](), draw.data)
    found |= {"d": len(draw.data.adjacency), "ceiling": draw.ceiling}
    return found | judge(found, draw.data, draw.world.cause)


def _clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])


def _job(method: Any, draw: _Draw) -> Job:
    steps, design = partial(_attempt, method, draw), draw.source
    # Under soft interventions the bench scores ancestors, which a program does not.
    if not isinstance(design, Design) or known_of(design)["soft"]:
        return Job(None, None, draw.seed, steps)
    model = prepared(method, design.d + design.n_context, draw.seed, **known_of(design))
    return Job(model, design, draw.seed, steps)


def _compute(jobs: list[Any], methods: Mapping[str, Any]) -> Iterator[Record]:
    """Yield a record as each of `jobs` ends. Each is a draw and its settings, then let go."""
    own, last = [_job(methods[settings["method"]], draw) for draw, settings in jobs], _clocks()
    by_estimator = count(1)
    for number, result, seconds in run_jobs(own):
        # Batched fits share the processor's time as they do the clock's.
        busy, passed = _clocks() - last
        times = {"seconds": seconds, "cpu_seconds": seconds * busy / passed}
        (draw, settings), jobs[number], own[number] = jobs[number], None, None  # type: ignore[call-overload]
        yield settings | _record(draw, result) | times
        if not isinstance(result, dict) and next(by_estimator) % _FITS_BETWEEN_CLEARINGS == 0:
            jax.clear_caches()
        last = _clocks()


def _labelled(methods: Any) -> dict[str, Any]:
    if isinstance(methods, str | list | tuple):
        names = [methods] if isinstance(methods, str) else methods
        methods = {name if isinstance(name, str) else None: name for name in names}
    if not (isinstance(methods, Mapping) and methods and all(isinstance(k, str) for k in methods)):
        raise ValueError("methods must be names, or a dict such as {'ours': 'hybrid', 'mine': f}.")
    return dict(methods)


def as_table(records: Iterable[Record]) -> pd.DataFrame:
    table = pd.DataFrame(list(records), columns=COLUMNS)
    numbers = [name for name in COLUMNS if name not in (*_OTHERS, "seed", "d", "named")]
    return table.astype(dict.fromkeys(numbers, float) | {"named": "boolean"})


def run(
    methods: Mapping[str, Any] | Iterable[str],
    suite: Suite = "quick",
    seeds: Iterable[int] = range(5),
    *,
    worlds: Iterable[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Fit each method to each world on each seed, and return a row per fit.

    Args:
        methods: By label: a name, a `Recipe`, an estimator, or a function from the number of
            latents to one. An estimator has `fit(X, env)`, `transform(X)` and perhaps `adjacency_`.
        suite: "quick", "paper", "wider", "screens", "broken", "random" or "outside"; a list of
            those; or a dict from names to `Design`s.
        worlds: Only those of these names.
        out: A folder for `results.jsonl`. Fits that it holds are not run again.
        data: The folder of the suite "outside". By default that in `CRL_JAX_DATA`.
        progress: Show a progress bar. None shows one on a terminal and in a notebook.
    """
    methods, found = _labelled(methods), find_worlds(suite, data)
    if worlds is not None:
        chosen = [worlds] if isinstance(worlds, str) else list(worlds)
        for name in chosen:
            check_choice("world", name, [key[1] for key in found])
        found = {key: world for key, world in found.items() if key[1] in chosen}
    if not np.iterable(seeds) or not (seeds := list(dict.fromkeys(seeds))):
        raise ValueError("seeds must list integers, such as range(5).")
    for seed in seeds:
        check_integer("each seed", seed, 0, 2**31 - 1)
    jobs = [
        (draw, {"method": label, "code": draw.code(method)} | draw.settings)
        for draw in (_Draw(*pair, int(seed)) for pair in found.items() for seed in seeds)
        for label, method in methods.items()
    ]
    wanted = [settings for _, settings in jobs]
    with Results.locked(out) as results, warnings.catch_warnings(action="ignore"):
        jobs = [job for job in jobs if results.find(job[1]) is None]
        hidden = None if progress is None else not progress
        bar = tqdm(total=len(wanted), initial=len(wanted) - len(jobs), unit="fit", disable=hidden)
        with bar:
            for record in _compute(jobs, methods):
                results.add(record)
                bar.set_postfix_str(f"{record['world']}: MCC {record['mcc']:.3f}", refresh=False)
                bar.update()
    table = as_table(map(results.find, wanted))  # type: ignore[arg-type]
    for label, errors in table.dropna(subset="error").groupby("method")["error"]:
        warnings.warn(
            f"{len(errors)} fits of {label!r} raised, and score 0. The first: {errors.iloc[0]}",
            stacklevel=2,
        )
    return table
