"""The runs of a sweep, each the estimator's own fit, with their networks trained in batches."""

from collections.abc import Iterator

import jax

from crl_jax import DivergenceError
from crl_jax.fitting.scheduler import Steps, run_together
from crl_jax.fitting.trainer import Run
from crl_jax.simulate import Design
from experiments.results import METRICS, Record
from experiments.runs import TableRun, score
from experiments.sweep import cluster
from experiments.sweep.grid import GridRun

_DIVERGED = {"diverged": True, "verdict": "failed", **dict.fromkeys(METRICS)}


def run_bytes(rows: int, features: int) -> int:
    """A generous guess at one run's memory: copies of its rows, and its networks."""
    return 4 * 4 * rows * features + (1 << 26)


def design_bytes(design: Design) -> int:
    return run_bytes((design.interventions + 1) * design.n, design.dim_x)


def _steps(run: TableRun) -> Steps[Record]:
    # On the host, or the rows of every waiting run would fill the first device.
    data = jax.device_get(run.data()._replace(mixing=None))  # type: ignore[arg-type]
    model = yield from run.estimator()._fit_steps(*data.table())
    return {"diverged": False, **score(model, data)}


def compute(runs: list[GridRun], runs_per_device: int | None) -> Iterator[Record]:
    """Yield each run's record as it finishes, on this process's devices."""

    def each(run: Run) -> int:
        return runs_per_device or cluster.runs_per_device(
            len(runs), run_bytes(*run.feed.source.shape)
        )

    for number, result, seconds in run_together((_steps(one.run) for one in runs), each):
        found = _DIVERGED if isinstance(result, DivergenceError) else result
        how = {"seconds": seconds, "runs_per_device": runs_per_device}
        yield runs[number].settings() | found | how
