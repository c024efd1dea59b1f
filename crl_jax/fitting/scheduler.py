"""Runs the steps of one fit or of many, and trains together the networks that share a program.

A fit is a generator. It yields the runs that it needs next, and is sent their results. So the
estimator and a sweep take the same decisions, and differ only in how runs are batched.
"""

import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import jax

from crl_jax.fitting.trainer import DivergenceError, Run, Trained, is_large, train_batch

T = TypeVar("T")
Steps = Generator[list[Run], list[Trained | DivergenceError], T]


class Finished(NamedTuple):
    """What a fit returned or its `DivergenceError`, and its share of the time."""

    number: int
    result: Any
    seconds: float


@dataclass
class _Fit:
    number: int
    steps: Steps[Any]
    results: list[Any] = field(default_factory=list)
    seconds: float = 0.0


class _Scheduler:
    def __init__(self, runs_per_device: Callable[[Run], int]) -> None:
        self.runs_per_device, self.devices = runs_per_device, jax.local_device_count()
        self.waiting: dict[Hashable, list[tuple[_Fit, int, Run]]] = {}
        self.shapes: dict[Hashable, tuple[int, int]] = {}

    def capacity(self, program: Hashable) -> int:
        return self.devices * self.runs_per_device(self.waiting[program][0][2])

    def fullest(self) -> Hashable:
        return max(self.waiting, key=lambda key: len(self.waiting[key]) / self.capacity(key))

    def has_room(self) -> bool:
        """Take on fits until a batch is full, but hold the rows of no more than two batches."""
        loads = [len(runs) / self.capacity(key) for key, runs in self.waiting.items()]
        return max(loads, default=0) < 1 and sum(loads) < 2

    def resume(self, fit: _Fit) -> Iterator[Finished]:
        """Let a fit go on until it asks for more runs, or ends."""
        began, ended, result = time.perf_counter(), True, None
        try:
            runs = fit.steps.send(fit.results) if fit.results else next(fit.steps)
        except StopIteration as stop:
            result = stop.value
        except DivergenceError as error:
            result = error
        else:
            ended, fit.results = False, [None] * len(runs)
            for slot, run in enumerate(runs):
                self.waiting.setdefault(run.program, []).append((fit, slot, run))
        fit.seconds += time.perf_counter() - began
        if ended:
            yield Finished(fit.number, result, fit.seconds)

    def train(self) -> Iterator[Finished]:
        """Train the fullest batch, and resume the fits that waited for it."""
        program = self.fullest()
        size, queue = self.capacity(program), self.waiting.pop(program)
        if queue[size:]:
            self.waiting[program] = queue[size:]
        fits, slots, runs = zip(*queue[:size], strict=True)
        # A shape that has been compiled is kept, and padded, unless it is too small.
        needed = min(len(runs), self.devices), -(-len(runs) // self.devices)
        shape = self.shapes[program] = max(needed, self.shapes.get(program, needed))
        if len(runs) == 1 and is_large(runs[0], self.devices):
            shape = self.devices, 0
        began = time.perf_counter()
        results = train_batch(runs, *shape)
        share = (time.perf_counter() - began) / len(runs)
        for fit, slot, result in zip(fits, slots, results, strict=True):
            fit.results[slot], fit.seconds = result, fit.seconds + share
            if all(result is not None for result in fit.results):
                yield from self.resume(fit)


def run_together(
    fits: Iterable[Steps[Any]], runs_per_device: Callable[[Run], int] = lambda run: 1
) -> Iterator[Finished]:
    """Run `fits` on this process's devices, and yield each as it ends, numbered from 0."""
    scheduler = _Scheduler(runs_per_device)
    for number, steps in enumerate(fits):
        yield from scheduler.resume(_Fit(number, steps))
        while not scheduler.has_room():
            yield from scheduler.train()
    while scheduler.waiting:
        yield from scheduler.train()


def run_alone(steps: Steps[T]) -> T:
    ((_, result, _),) = run_together([steps])
    if isinstance(result, DivergenceError):
        raise result
    return result
