"""Timing a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Measured(NamedTuple):
    started: float
    seconds: float
    gigabytes: float


def measure(*arguments: str, cache: str = "off", folder: str | None = None) -> Measured:
    """Run Python with `arguments` in `folder`, and return its time and its peak memory."""
    with tempfile.TemporaryFile() as log:
        started = time.time()
        child = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            stdout=log,
            stderr=log,
            env=os.environ | {"CRL_JAX_CACHE": cache},
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.time() - started, os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            raise ValueError(f"{' '.join(arguments)} failed:\n{log.read().decode()[-2000:]}")
    return Measured(
        started, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
