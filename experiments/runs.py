"""One fit on simulated data, through the public estimator, scored against the truth."""

import inspect
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from crl_jax import CausalRepresentation, Config, metrics
from crl_jax.simulate import Design, Simulation, simulate, simulate_balls
from crl_jax.support.compilation import compiler_options
from experiments.fits import Fit
from experiments.own_code import resolve
from experiments.results import Record, Results


@cache
def _simulator() -> Callable[..., Simulation]:
    """The same data as `simulate` gives, in under half the time to compile."""
    return jax.jit(inspect.unwrap(simulate), static_argnums=1, compiler_options=compiler_options())


@lru_cache(maxsize=1)
def simulated(design: Design, seed: int) -> Simulation:
    return _simulator()(jax.random.key(seed), design)


def declared(design: Design) -> str:
    """Return the assumption that a user who ran this design would declare."""
    return "imperfect" if design.intervention == "imperfect" else "perfect"


@dataclass(frozen=True)
class TableRun:
    """One seed of one fit to one design. The runner and the sweep both make these.

    Attributes:
        mixing: The name of the design's mixing, if that is a function.
    """

    design: Design
    fit: Fit
    seed: int
    mixing: str | None = None

    def settings(self) -> Record:
        mixing = {"mixing": self.mixing or self.design.mixing}
        return vars(self.design) | mixing | self.fit.settings(self.seed)

    def check(self) -> None:
        self.fit.check(self.design.interventions, self.design.dim_x)

    def data(self) -> Simulation:
        return simulated(self.design, self.seed)

    def estimator(self) -> CausalRepresentation:
        return self.fit.estimator(self.seed, declared(self.design))


def _wrong_targets(true: np.ndarray, found: np.ndarray, z_true: Any, z: np.ndarray) -> int:
    """Count the entries in which the target matrices differ, once the latents are paired."""
    ours, theirs = metrics.match(z_true, z)
    return int(true.sum() + found.sum() - 2 * (true[:, ours] & found[:, theirs]).sum())


def score(model: CausalRepresentation, data: Any, figure: Path | None = None) -> Record:
    """Score a fitted model on `data`, which has `x_test`, `z_test` and `truth`."""
    # A row that is taken for an outlier has no latents, and counts as a miss.
    z = np.nan_to_num(model.transform(data.x_test))
    truth = np.asarray(data.truth.scms.adjacency)[0]
    scores = metrics.evaluate(
        data.z_test, z, truth, model.adjacency_, model.edge_scores_, 2 * len(truth)
    )
    if figure is not None:
        from experiments.figures import save_comparison

        save_comparison(figure, np.asarray(data.z_test), z, truth, model.adjacency_)
    found = model.diagnostics_
    if (hits := getattr(data.truth, "target_matrix", None)) is not None:
        scores["wrong_targets"] = _wrong_targets(
            np.asarray(hits), model.target_matrix_, data.z_test, z
        )
    return scores | {
        "wider": list(getattr(model._model.latents, "departures", ())),
        "verdict": found.verdict,
        "identified": found.identified,
        "checks": found.checks,
    }


def fit_and_score(
    model: CausalRepresentation, x: Any, env: np.ndarray, data: Any, figure: Path | None = None
) -> Record:
    start = time.perf_counter()
    model.fit(x, env=env)
    seconds = time.perf_counter() - start
    record = score(model, data, figure) | {"seconds": seconds}
    print(
        f"{model._model.recipe.name}, seed {model.random_state}: MCC {record['mcc']:.3f}, "
        f"SHD {record['shd']}, {record['verdict']}, {seconds:.0f} s",
        file=sys.stderr,
    )
    return record


def _figure(results: Results, name: str, wanted: bool = True) -> Path | None:
    # Windows has no colon in file names.
    return results.folder / f"{name.replace(':', '.')}.png" if wanted and results.folder else None


def run_one(results: Results, run: TableRun, draw: bool = False) -> Record:
    def compute() -> Record:
        figure = _figure(results, f"d{run.design.d}_{run.fit.method}_seed{run.seed}", draw)
        return fit_and_score(run.estimator(), *run.data().table(), run.data(), figure)

    return results.get(run.settings(), compute)


def run_table(results: Results, design: Design, method: str, seed: int, config: Config) -> Record:
    return run_one(results, TableRun(design, Fit(method, config), seed))


def run_balls(
    results: Results, balls: int, n: int, fit: Fit, seed: int, mixing: str | None = None
) -> Record:
    """`mixing` names a function that draws the pictures in place of the usual one."""

    def compute() -> Record:
        data = simulate_balls(jax.random.key(seed), balls, n, resolve(mixing))
        model = fit.estimator(seed)
        name = f"balls{balls}_{fit.method}_seed{seed}"
        record = fit_and_score(model, data.x, data.env, data, _figure(results, name))
        if len(data.x.shape) == 4 and (pictures := _figure(results, f"{name}_pictures")):
            from experiments.figures import save_pictures

            save_pictures(pictures, model, data.x_test[:8])
        return record

    return results.get({"balls": balls, "n": n, "mixing": mixing} | fit.settings(seed), compute)
