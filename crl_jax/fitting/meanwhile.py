"""What a fit needs after its first training, got ready by another thread while that goes on."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np

from crl_jax.discover.read_out import ReadOut
from crl_jax.discover.reading import Reading
from crl_jax.fitting.task import Task
from crl_jax.infer.moments import Moments
from crl_jax.model.network import Network


@cache
def _compile_read_out(k: int) -> None:
    """Read the simplest world that has `k` latents, each with one intervention."""
    shifts = 2 * np.eye(k + 1, k, -1)
    moments = Moments(np.full(k + 1, 1000.0), shifts, np.eye(k) * (1 + shifts[:, None]))
    ReadOut(Reading([], moments), wide=False).linear()


def _prepare(task: Task, network: Network) -> None:
    if (k := network.architecture.latents) == task.interventions:
        _compile_read_out(k)
    params = network.blank_parameters()
    h = network.encode(params, np.zeros((1, *task.shape), np.float32))
    network.decode(params, h)
    next(network.tangents(params, h))
    _ = task.probe


@contextmanager
def meanwhile(task: Task, network: Network) -> Iterator[None]:
    """A user's code, and a file that is still being read, are left to the one thread."""
    if task.has_own_code or not (task.is_table and task.widens) or task.feed.streams:
        yield
        return
    # Both threads take their rows from these.
    task.feed.window(0, ())
    with ThreadPoolExecutor(1) as pool:
        prepared = pool.submit(_prepare, task, network)
        yield
        prepared.result()
