"""The runs of a sweep, each the estimator's own fit, with their networks trained in batches."""

from collections.abc import Iterator

from crl_jax import DivergenceError
from crl_jax.fitting import batching
from crl_jax.fitting.scheduler import Steps, run_together
from crl_jax.fitting.trainer import Run
from crl_jax.simulate import Design
from crl_jax.support.results import Record
from experiments.results import METRICS
from experiments.runs import TableRun, score
from experiments.sweep.grid import GridRun

_DIVERGED = {"diverged": True, "verdict": "failed", **dict.fromkeys(METRICS)}


def design_bytes(design: Design) -> int:
    return batching.run_bytes(design.groups * design.n, design.dim_x)


def _steps(run: TableRun) -> Steps[Record]:
    data = run.data()
    model = yield from run.estimator()._fit_steps(
        data.rows.x, data.env, covariates=data.rows.covariates
    )
    return {"diverged": False, **score(model, data)}


def compute(runs: list[GridRun], runs_per_device: int | None) -> Iterator[Record]:
    """Yield each run's record as it finishes, on this process's devices."""

    def each(run: Run) -> int:
        return runs_per_device or batching.runs_per_device(len(runs), run)

    for number, result, seconds in run_together((_steps(one.run) for one in runs), each):
        found = _DIVERGED if isinstance(result, DivergenceError) else result
        how = {"seconds": seconds, "runs_per_device": runs_per_device}
        yield runs[number].settings() | found | how
