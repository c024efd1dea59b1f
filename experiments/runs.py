"""One fit on simulated data, through the public estimator, scored against the truth."""

import sys
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import jax
import numpy as np

from crl_jax import CausalRepresentation, Config
from crl_jax.bench import scores
from crl_jax.bench.dataset import Dataset, Rows, declared, host_truth, known_of, simulated
from crl_jax.simulate import Design, simulate_balls
from crl_jax.support.own_code import resolve
from crl_jax.support.results import Record
from experiments.fits import Fit
from experiments.results import Results

# The methods of one seed follow each other.
_simulated = lru_cache(maxsize=1)(simulated)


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

    def data(self) -> Dataset:
        return _simulated(self.design, self.seed)

    def estimator(self) -> CausalRepresentation:
        return self.fit.estimator(self.seed, **declared(**known_of(self.design)))


def score(model: CausalRepresentation, data: Dataset, figure: Path | None = None) -> Record:
    """Score a fitted model. As in the paper, edges are compared even under soft interventions."""
    z = np.nan_to_num(model.transform(data.test.x, covariates=data.test.covariates))
    if figure is not None:
        from experiments.figures import save_comparison

        save_comparison(figure, data.test.z, z, data.adjacency, model.adjacency_)
    return scores.score(model, z, data._replace(soft=False)) | {
        "wider": list(getattr(model._model.structure.density, "departures", ())),
        "identified": model.diagnostics_.identified,
        "checks": model.diagnostics_.checks,
    }


def fit_and_score(model: CausalRepresentation, data: Dataset, figure: Path | None = None) -> Record:
    start = time.perf_counter()
    model.fit(data.rows.x, env=data.env, covariates=data.rows.covariates)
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
        return fit_and_score(run.estimator(), run.data(), figure)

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
        truth = host_truth(data.truth)
        whole = Dataset(Rows(data.x, data.z), data.env, *truth, Rows(data.x_test, data.z_test))
        record = fit_and_score(model, whole, _figure(results, name))
        if len(data.x.shape) == 4 and (pictures := _figure(results, f"{name}_pictures")):
            from experiments.figures import save_pictures

            save_pictures(pictures, model, data.x_test[:8])
        return record

    return results.get({"balls": balls, "n": n, "mixing": mixing} | fit.settings(seed), compute)
