"""Many fits to simulated worlds. Each is one `Program` on a device, as long as that is enough.

A run that needs more steps is batched again. One that needs another candidate goes to the
estimator, with the networks that it has.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import numpy as np

from crl_jax.bench.program import Program, Row, program_of
from crl_jax.config import Config
from crl_jax.fitting import batching
from crl_jax.fitting.networks import may_lack_steps
from crl_jax.fitting.scheduler import Finished, Steps, run_together
from crl_jax.fitting.traced_verdict import outcome_of, takes_rows
from crl_jax.fitting.trainer import DivergenceError, Run, Trained, outcome
from crl_jax.infer.plan import Plan, going_on
from crl_jax.parallel import compile_runs, mesh_of, spread
from crl_jax.simulate import Design
from crl_jax.support.compilation import single_precision, training_options
from crl_jax.support.results import Record

# Fewer runs do not repay the compilation of a program of their own.
FEWEST_RUNS = 16
# So many batches are under way, so that no device waits for the host.
_AHEAD = 3


@dataclass
class Job:
    """An unfitted `model`, and the `design` and `seed` of its world, if that is simulated.

    Attributes:
        steps: Gives the whole fit by the estimator, with a result of any kind.
        trained: The trainings that a program has made for it, with their plans.
    """

    model: Any
    design: Design | None
    seed: int
    steps: Callable[[], Steps[Any]]
    trained: list[tuple[Plan, Trained | DivergenceError]] = field(default_factory=list)
    seconds: float = 0.0


def _resumed(job: Job, program: Program | None) -> Steps[Any]:
    """Run the estimator's steps, and answer for the trainings that are done."""
    steps: Any = job.steps()
    results: Any = None
    try:
        while True:
            runs = steps.send(results)
            plan, trained = job.trained.pop(0) if job.trained else (None, None)
            if program and [(r.network, r.plan) for r in runs] == [(program.fit.network, plan)]:
                results = [trained]
            else:
                job.trained.clear()
                results = yield runs
    except StopIteration as stop:
        return stop.value


@cache
def _compiled(program: Program, devices: int, each: int) -> Callable[..., Row]:
    options = training_options(False)
    return compile_runs(
        program, mesh_of(jax.local_devices()[:devices]), each, compiler_options=options
    )


def _settle(job: Job, program: Program, plan: Plan, figures: Any) -> Record | Plan | None:
    """Return the job's record, or the plan of its next training, or None to hand it over."""
    (measured, scores), config = figures, job.model.config or Config()
    if not takes_rows(measured):
        return None
    done = max(np.isfinite(measured.log["loss"]).sum(), 1)
    log = {name: values[:done].astype(np.float32) for name, values in measured.log.items()}
    trained = outcome(plan, jax.tree.map(np.float32, measured.params), log)
    job.trained.append((plan, trained))
    if not isinstance(trained, Trained):
        return None
    named, trains = job.model.control is not None, bool(config.training)
    found, suspect = outcome_of(program.fit, measured, named, trains)
    if found:
        said = {
            name: getattr(found, name) for name in ("verdict", "reasons", "identified", "checks")
        }
        return {name: value.item() for name, value in scores.items()} | said | {"wider": []}
    if suspect and config.max_repairs and may_lack_steps(plan, trained):
        return going_on(plan)
    return None


def _in_batches(
    program: Program, jobs: Sequence[Job], queue: deque[tuple[int, Plan]], each: int | None
) -> Iterator[Finished]:
    """Run the jobs whose numbers are in `queue`, and yield the records of those that are final."""
    # CPU devices share a pool of threads. Batched linear algebra blocks one until others have done
    # its parts, so as many devices as threads would wait for ever.
    devices = min(jax.local_device_count(), len(queue)) if batching.on_accelerator() else 1
    each = each or batching.runs_per_device(len(queue), program.run_bytes, on_host=False)
    mesh, size = mesh_of(jax.local_devices()[:devices]), devices * each
    under_way, last = deque[tuple[list[tuple[int, Plan]], Row]](), time.perf_counter()

    def start(job: Job, plan: Plan) -> Any:
        params = job.trained[-1][1].params if job.trained else None  # type: ignore[union-attr]
        return np.int32(job.seed), program.fit.start(job.model.random_state, plan, params)

    while queue or under_way:
        # A batch that is not full waits for the runs that may yet join it.
        while queue and (not under_way or (len(under_way) < _AHEAD and len(queue) >= size)):
            batch = [queue.popleft() for _ in range(min(size, len(queue)))]
            runs = [start(jobs[number], plan) for number, plan in batch]
            with single_precision():
                placed = spread(runs + runs[-1:] * (size - len(runs)), mesh)
                under_way.append((batch, _compiled(program, devices, each)(placed, ())))
        batch, rows = under_way.popleft()
        rows, before, last = jax.device_get(rows), last, time.perf_counter()
        for slot, (number, plan) in enumerate(batch):
            job = jobs[number]
            job.seconds += (last - before) / len(batch)
            if isinstance(result := _settle(job, program, plan, rows.figures(slot)), Plan):
                queue.append((number, result))
            elif result:
                job.trained.clear()
                yield Finished(number, result, job.seconds)


def run_jobs(jobs: Sequence[Job], runs_per_device: int | None = None) -> Iterator[Finished]:
    """Yield each job as it ends: with a record if a program made it, and else its own result."""
    queues, programs = defaultdict[Program, deque[tuple[int, Plan]]](deque), dict[int, Program]()
    for number, job in enumerate(jobs):
        if job.design and (found := program_of(job.model, job.design)):
            programs[number] = found[0]
            queues[found[0]].append((number, found[1]))
    left = dict.fromkeys(range(len(jobs)))
    for program, queue in queues.items():
        if len(queue) >= FEWEST_RUNS:
            for finished in _in_batches(program, jobs, queue, runs_per_device):
                del left[finished.number]
                yield finished
    numbers = list(left)

    def each(run: Run) -> int:
        return runs_per_device or batching.runs_per_device(len(numbers), batching.bytes_of(run))

    fits = (_resumed(jobs[number], programs.get(number)) for number in numbers)
    for place, result, seconds in run_together(fits, each):
        yield Finished(numbers[place], result, seconds + jobs[numbers[place]].seconds)
