"""Where a process's time goes, over default fits on new worlds. Run nothing else meanwhile.

The first fit pays for tracing and compilation. Set CRL_JAX_CACHE=off to see them cold.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
from absl import flags

from benchmarks.process import measure
from crl_jax import train
from crl_jax.fitting.trainer import Run
from crl_jax.support.results import Record, markdown
from experiments import design_flags
from experiments.fits import Fit
from experiments.launch import FLAGS, launch, seeds
from experiments.results import cell, verdict_cell
from experiments.runs import TableRun, score

flags.DEFINE_string("method", "hybrid", "The method to fit.")
# What is spent inside each of these, and not inside another, goes to its phase.
_PHASES = {
    "preparation": [
        "crl_jax.estimator.prepare",
        "crl_jax.fitting.pipeline.fit_noisy",
        "crl_jax.fitting.task.probe_table",
        "crl_jax.fitting.feed.Feed.window",
    ],
    "encoding": ["crl_jax.fitting.task.Task.encode"],
    "read-out": [
        "crl_jax.discover.read_out.ReadOut.linear",
        "crl_jax.discover.read_out.ReadOut.structure",
    ],
    "summary": ["crl_jax.fitting.pipeline.assemble"],
}
_JAX_EVENTS = {
    "jaxpr_trace_duration": "tracing",
    "jaxpr_to_mlir_module_duration": "tracing",
    "backend_compile_duration": "compilation",
}
_COLUMNS = (
    "preparation", "tracing", "compilation", "steps", "repairs", "encoding", "read-out", "checks",
    "summary",
)  # fmt: skip


class Clock:
    """Spans of time, of which the innermost counts. `runs` are the first trainings."""

    def __init__(self) -> None:
        self.spans, self.runs = list[tuple[float, float, str]](), list[Run]()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.time()
        yield
        self._add(start, time.time(), name)

    def _add(self, *span: Any) -> None:
        # What another thread prepares meanwhile shows as slower steps.
        if threading.current_thread() is threading.main_thread():
            self.spans.append(span)

    def on_event(self, event: str, start_time: float, end_time: float, **kwargs: Any) -> None:
        if name := _JAX_EVENTS.get(event.rpartition("/")[2]):
            self._add(start_time, end_time, name)

    @contextmanager
    def watching(self) -> Iterator[None]:
        scheduled = "crl_jax.fitting.scheduler.train_batch"
        train_batch: Callable[..., Any] = resolve_name(scheduled)

        def trained(runs: list[Run], *shape: int) -> Any:
            with self.phase("repairs" if self.runs else "steps"):
                self.runs = self.runs or runs
                return train_batch(runs, *shape)

        with ExitStack() as stack:
            stack.enter_context(patch(scheduled, trained))
            for name, targets in _PHASES.items():
                for target in targets:
                    stack.enter_context(patch(target, self.phase(name)(resolve_name(target))))
            jax.monitoring.register_event_time_span_listener(self.on_event)
            stack.callback(jax.monitoring.unregister_event_time_span_listener, self.on_event)
            with self.phase("checks"):
                yield

    def seconds(self) -> dict[str, float]:
        totals, enclosing = dict.fromkeys(_COLUMNS, 0.0), list[tuple[float, str]]()
        for start, end, name in sorted(self.spans, key=lambda span: (span[0], -span[1])):
            enclosing = [outer for outer in enclosing if outer[0] > start]
            if enclosing:
                totals[enclosing[-1][1]] -= end - start
            totals[name] += end - start
            enclosing.append((end, name))
        return totals


def operations(run: Run) -> float:
    """Return the floating-point operations of a training, as XLA counts them."""
    method, example = run.network.method, run.network.example()
    batch = jax.ShapeDtypeStruct((len(example), run.plan.rows, *example.shape[2:]), np.float32)
    state = jax.eval_shape(lambda: train.init(jax.random.key(0), method, example))
    step = jax.jit(lambda key, state, x: train.step(key, state, x, method, run.plan.hyper, 1))
    cost: Any = step.lower(jax.random.key(0), state, batch).compile().cost_analysis()
    return run.plan.steps * cost["flops"]


def product_rate() -> float:
    """Return the operations a second of a large matrix product, at best."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    x, product, times = jax.numpy.ones((size, size)), jax.jit(lambda x: x @ x), []
    for _ in range(6):
        start = time.perf_counter()
        product(x).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def main() -> None:
    (design, mixing), records, trained = design_flags.design(), list[Record](), list[Run]()
    for seed in seeds(11):
        run, clock = TableRun(design, Fit(FLAGS.method), seed, mixing), Clock()
        model, data = run.estimator(), run.data()
        with clock.watching():
            model.fit(data.rows.x, env=data.env, covariates=data.rows.covariates)
        phases = clock.seconds()
        records.append(score(model, data) | phases | {"all": sum(phases.values())})
        # The rate is of the second fit, which is warm, or else of the only one.
        if len(records) <= 2:
            trained, stepping = clock.runs, phases["steps"]

    parts = {"The first fit": records[:1], f"The next {len(records) - 1}": records[1:]}
    rows = [[name, *(cell(own, name, 2) for own in parts.values())] for name in (*_COLUMNS, "all")]
    imports = measure("-c", "from crl_jax import CausalRepresentation").seconds
    print(markdown(["Seconds", *parts], [["import", f"{imports:.2f}", "-"], *rows]))
    accuracy = f"MCC {cell(records, 'mcc', 4)}, shd {cell(records, 'shd', 1)}"
    print(f"\n{accuracy}, {verdict_cell(records)}")
    if trained:
        rate, best = sum(map(operations, trained)) / stepping, product_rate()
        print(f"The steps reach {rate / best:.0%} of {best / 1e9:.0f} GFLOP/s in a large product.")


if __name__ == "__main__":
    launch(main)
