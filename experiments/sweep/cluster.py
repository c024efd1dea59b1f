"""Joining the other hosts."""

import os
import socket
import time
from typing import Any

import jax

from experiments.sweep import slurm


def _await_coordinator(host: str, port: int, timeout: int) -> None:
    # JAX aborts the process, with no Python error, when nobody answers.
    deadline = time.monotonic() + timeout
    while True:
        try:
            socket.create_connection((host.strip("[]"), port), timeout=timeout).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                raise ValueError(
                    f"The coordinator at {host}:{port} did not answer in {timeout} s ({error}). "
                    "Start process 0 there, or correct --coordinator."
                ) from None
            time.sleep(0.2)


def _start(timeout: int, **where: Any) -> None:
    # That service would swallow SIGTERM, and wait for a step at which all processes meet.
    jax.config.update("jax_enable_preemption_service", False)
    # Processes compile different programs, and XLA would wait for the others to help tune each.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_shard_autotuning=false {os.environ.get('XLA_FLAGS', '')}"
    jax.distributed.initialize(initialization_timeout=timeout, **where)
    # Starting the back end needs every process, also one that will have nothing to compute.
    jax.local_devices()


def join(coordinator: str, processes: int | None, process: int | None, timeout: int) -> None:
    """Start `jax.distributed`. With "auto", JAX reads a TPU pod's or Slurm's environment."""
    if coordinator == "auto":
        _start(timeout, local_device_ids=slurm.own_gpus(os.environ))
        return
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f"--coordinator must be HOST:PORT or auto, not {coordinator!r}.")
    if processes is None or process is None or not 0 <= process < processes:
        raise ValueError("--coordinator needs --num_processes, and a --process_id below it.")
    if process:
        _await_coordinator(host, int(port), timeout)
    _start(
        timeout,
        coordinator_address=coordinator,
        num_processes=processes,
        process_id=process,
        cluster_detection_method="deactivate",
        # By default it would listen on every interface.
        coordinator_bind_address=coordinator,
    )
