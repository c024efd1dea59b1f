"""On a CPU, a process for each core. None waits for another, and they share Python's part."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from crl_jax.fitting.batching import host_memory, run_bytes
from crl_jax.support import process
from crl_jax.support.results import Record
from experiments.sweep.compute import compute
from experiments.sweep.grid import GridRun

# What a process takes before it has any rows.
_OWN_BYTES = 1 << 30


def count_for(runs: list[GridRun]) -> int:
    """Return how many processes the cores and half of the memory allow."""
    designs = (one.run.design for one in runs)
    largest = max((run_bytes(one.groups * one.n, one.dim_x) for one in designs), default=0)
    # Unlike os.cpu_count, this knows of the affinity and of a container's quota.
    return min(joblib.cpu_count(), len(runs), host_memory() // 2 // (largest + _OWN_BYTES))


def _work(runs: list[GridRun], runs_per_device: int | None, pipe: Connection) -> None:
    """Send each record, and then None or an error. If the sweep has ended, that ends this too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The size of XLA's pool of threads.
    os.environ["PJRT_NPROC"] = "1"
    process.choose_platform("cpu")
    process.use_compilation_cache()
    with suppress(BrokenPipeError), threadpool_limits(1):
        try:
            for record in compute(runs, runs_per_device):
                pipe.send(record)
        except (ValueError, OSError) as error:
            pipe.send(error)
        else:
            pipe.send(None)


def in_processes(runs: list[GridRun], runs_per_device: int | None, count: int) -> Iterator[Record]:
    """Yield what `compute` does, from `count` processes."""
    context, pipes = multiprocessing.get_context("spawn"), list[Any]()
    for number in range(count):
        ours, theirs = context.Pipe(duplex=False)
        share = runs[number::count], runs_per_device, theirs
        context.Process(target=_work, args=share, daemon=True).start()
        theirs.close()
        pipes.append(ours)
    while pipes:
        ready: list[Any] = wait(pipes)
        for pipe in ready:
            try:
                sent = pipe.recv()
            except EOFError:
                raise OSError("A process of the sweep ended early. Did memory run out?") from None
            if isinstance(sent, Exception):
                raise sent
            if sent is None:
                pipes.remove(pipe)
            else:
                yield sent
