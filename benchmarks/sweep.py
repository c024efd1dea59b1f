"""Where a sweep's time goes, in one process and the paper's setting. Run nothing else."""

import time
from collections import Counter
from typing import Any
from unittest.mock import patch

from crl_jax.bench import batches
from crl_jax.simulate import Design
from crl_jax.support.results import markdown
from experiments.fits import Fit
from experiments.launch import launch, seeds
from experiments.runs import TableRun
from experiments.sweep.compute import compute
from experiments.sweep.grid import GridRun


def main() -> None:
    runs, clock = (
        [GridRun({}, TableRun(Design(), Fit(), seed)) for seed in seeds(16)],
        Counter[str](),
    )
    in_batches, marks = batches._in_batches, [time.perf_counter()]

    def timed(*given: Any) -> Any:
        start, host = time.process_time(), time.thread_time()
        for finished in in_batches(*given):
            if not clock["runs"]:
                # The first batch pays for the compilation.
                start, host = time.process_time(), time.thread_time()
                marks.append(time.perf_counter())
            clock["runs"] += 1
            yield finished
        clock["host"] = round(1000 * (time.thread_time() - host) / (time.process_time() - start))
        marks.append(time.perf_counter())

    with patch.object(batches, "_in_batches", timed):
        count = sum(1 for _ in compute(runs, None))
    start, first, last = marks
    rows = [
        ["Compilation and the first batch", f"{first - start:.0f} s"],
        [f"The other batches, which end {clock['runs']} of {count} runs", f"{last - first:.0f} s"],
        ["Of their processor time, outside compiled programs", f"{clock['host'] / 10}%"],
        ["The estimator, for the other runs", f"{time.perf_counter() - last:.0f} s"],
    ]
    print(markdown(["Part", ""], rows))


if __name__ == "__main__":
    launch(main)
