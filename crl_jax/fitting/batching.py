"""What fits on a device: how many runs at a time, and how many rows."""

import os
from typing import TYPE_CHECKING

import jax

if TYPE_CHECKING:
    from crl_jax.fitting.trainer import Run

_MOST_RUNS_PER_DEVICE = 256
CPU_BYTES = 1 << 30


def host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def device_memory() -> int | None:
    """Return the bytes that one accelerator has, or None on a CPU."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") if on_accelerator() else None


def resident_bytes() -> int:
    """Return the most data that stays on the devices. The host holds a copy."""
    memory = device_memory()
    return min(memory * jax.local_device_count() // 2, host_memory() // 4) if memory else CPU_BYTES


def run_bytes(rows: int, features: int) -> int:
    """A generous guess at one run's memory: copies of its rows, and its networks."""
    return 4 * 4 * rows * features + (1 << 26)


def bytes_of(run: "Run") -> int:
    return run_bytes(*run.feed.source.shape[:2])


def runs_per_device(runs: int, each_bytes: int, on_host: bool = True) -> int:
    """Fill half an accelerator's memory, in equal batches. A CPU gains nothing from batching.

    Args:
        on_host: Waiting runs keep their rows on the host, up to two batches of them.
    """
    if not (memory := device_memory()):
        return 1
    if on_host:
        memory = min(memory, host_memory() // jax.local_device_count())
    most = max(min(memory // 2 // each_bytes, _MOST_RUNS_PER_DEVICE), 1)
    each = -(-runs // jax.local_device_count())
    return -(-each // -(-each // most))
