"""How many runs a device trains at a time."""

import os

import jax

from crl_jax.fitting.trainer import Run

_MOST_RUNS_PER_DEVICE = 64


def host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def run_bytes(rows: int, features: int) -> int:
    """A generous guess at one run's memory: copies of its rows, and its networks."""
    return 4 * 4 * rows * features + (1 << 26)


def runs_per_device(runs: int, like: Run) -> int:
    """Fill half an accelerator's memory, in equal batches. A CPU gains nothing from batching."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if jax.default_backend() == "cpu" or not memory:
        return 1
    # Waiting runs keep their rows on the host, up to two batches of them.
    memory = min(memory, host_memory() // jax.local_device_count())
    most = max(min(memory // 2 // run_bytes(*like.feed.source.shape), _MOST_RUNS_PER_DEVICE), 1)
    each = -(-runs // jax.local_device_count())
    return -(-each // -(-each // most))
