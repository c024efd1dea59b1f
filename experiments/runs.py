"""One fit on simulated data, through the public estimator, scored against the truth."""

import sys
import time
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from crl_jax import CausalRepresentation, Config, __version__, metrics
from crl_jax.simulate import Design, Simulation, simulate, simulate_balls
from experiments.results import Record, Results

_NOT_RESULTS = ("checkpoint_dir", "progress")


@lru_cache(maxsize=1)
def simulated(design: Design, seed: int) -> Simulation:
    return simulate(jax.random.key(seed), design)


def describe(method: str, seed: int, config: Config) -> Record:
    chosen = {name: value for name, value in asdict(config).items() if name not in _NOT_RESULTS}
    return {"method": method, "seed": seed, "config": chosen, "crl_jax": __version__}


def declared(design: Design) -> str:
    """Return the assumption that a user who ran this design would declare."""
    return "imperfect" if design.intervention == "imperfect" else "perfect"


def fit_and_score(
    model: CausalRepresentation, x: Any, env: np.ndarray, data: Any, figure: Path | None = None
) -> Record:
    """Fit, then score on `data`, which has `x_test`, `z_test` and `truth`."""
    start = time.perf_counter()
    model.fit(x, env=env)
    seconds = time.perf_counter() - start
    z, truth = model.transform(data.x_test), np.asarray(data.truth.adjacency)
    scores = metrics.evaluate(
        data.z_test, z, truth, model.adjacency_, model.edge_scores_, 2 * len(truth)
    )
    if figure is not None:
        from experiments.figures import save_comparison

        save_comparison(figure, np.asarray(data.z_test), z, truth, model.adjacency_)
    found = model.diagnostics_
    print(
        f"{model.method}, seed {model.random_state}: MCC {scores['mcc']:.3f}, SHD {scores['shd']}, "
        f"{found.verdict}, {seconds:.0f} s",
        file=sys.stderr,
    )
    verdict = {"verdict": found.verdict, "identified": found.identified, "checks": found.checks}
    return scores | verdict | {"seconds": seconds}


def _figure(results: Results, name: str, wanted: bool) -> Path | None:
    return results.folder / f"{name}.png" if wanted and results.folder else None


def run_table(
    results: Results, design: Design, method: str, seed: int, config: Config, draw: bool = False
) -> Record:
    def compute() -> Record:
        data = simulated(design, seed)
        model = CausalRepresentation(
            method=method, intervention=declared(design), config=config, random_state=seed
        )
        figure = _figure(results, f"d{design.d}_{method}_seed{seed}", draw)
        return fit_and_score(model, *data.table(), data, figure)

    return results.get(asdict(design) | describe(method, seed, config), compute)


def run_balls(
    results: Results,
    balls: int,
    n: int,
    method: str,
    seed: int,
    config: Config,
    encoder: str = "auto",
) -> Record:
    def compute() -> Record:
        data = simulate_balls(jax.random.key(seed), balls, n)
        model = CausalRepresentation(
            method=method, encoder=encoder, config=config, random_state=seed
        )
        name = f"balls{balls}_{method}_seed{seed}"
        record = fit_and_score(model, data.x, data.env, data, _figure(results, name, True))
        if pictures := _figure(results, f"{name}_pictures", True):
            from experiments.figures import save_pictures

            save_pictures(pictures, model, data.x_test[:8])
        return record

    settings = {"balls": balls, "n": n, "encoder": encoder}
    return results.get(settings | describe(method, seed, config), compute)
