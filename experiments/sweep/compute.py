"""The runs of a sweep. Each is the estimator's own fit, and they are made in batches."""

from collections.abc import Iterator
from functools import partial

from crl_jax import DivergenceError
from crl_jax.bench.batches import Job, run_jobs
from crl_jax.fitting.scheduler import Steps
from crl_jax.support.results import Record
from experiments.results import METRICS
from experiments.runs import TableRun, score
from experiments.sweep.grid import GridRun

_DIVERGED = {"diverged": True, "verdict": "failed", **dict.fromkeys(METRICS)}


def _steps(run: TableRun) -> Steps[Record]:
    data = run.data()
    model = yield from run.estimator()._fit_steps(
        data.rows.x, data.env, covariates=data.rows.covariates
    )
    return score(model, data)


def compute(runs: list[GridRun], runs_per_device: int | None) -> Iterator[Record]:
    """Yield each run's record as it finishes, on this process's devices."""
    own = [one.run for one in runs]
    jobs = [Job(run.estimator(), run.design, run.seed, partial(_steps, run)) for run in own]
    for number, result, seconds in run_jobs(jobs, runs_per_device):
        found = _DIVERGED if isinstance(result, DivergenceError) else {"diverged": False} | result
        how = {"seconds": seconds, "runs_per_device": runs_per_device}
        yield runs[number].settings() | found | how
