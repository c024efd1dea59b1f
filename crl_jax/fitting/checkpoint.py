"""Saving a long training, so that a killed fit goes on where it was."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import jax
import numpy as np

from crl_jax.methods.base import Params
from crl_jax.support.atomic import replacing
from crl_jax.train import State

INTERVAL_SECONDS = 30.0
# Not Orbax's format: in a cluster Orbax waits for every process, and only the first one writes.
_FILE = "progress.npz"
Log = list[dict[str, np.ndarray]]


class Progress(NamedTuple):
    """Where one run stands: its `best` parameters so far, and a `log` entry for each block."""

    state: State
    best: Params
    log: Log


def restore(folder: Path | None, first: State) -> Progress:
    """Return what was last saved, or else `first`. What is damaged is removed, with a warning."""
    fresh = Progress(first, first.params, [])
    if folder is None or not (folder / _FILE).exists():
        return fresh
    try:
        with (folder / _FILE).open("rb") as file, np.load(file) as saved:
            log = {name[4:]: saved[name] for name in saved if name.startswith("log/")}
            leaves = [saved[f"arr_{i}"] for i in range(len(saved) - len(log))]
        state, best = jax.tree.unflatten(jax.tree.structure((first, first.params)), leaves)
        blocks = zip(*log.values(), strict=True)
        return Progress(state, best, [dict(zip(log, block, strict=True)) for block in blocks])
    except (ValueError, LookupError, EOFError, BadZipFile) as error:
        warnings.warn(
            f"The checkpoint {folder} is truncated or damaged ({error!s:.200}). It is "
            "removed, and that one training starts again. Other checkpoints are kept.",
            stacklevel=2,
        )
        (folder / _FILE).unlink(missing_ok=True)
        return fresh


class Checkpoint:
    """Of a batch. Each run that has a folder is saved alone, so any other batch can go on."""

    def __init__(self, folders: Sequence[Path | None]) -> None:
        self._folders = {slot: folder for slot, folder in enumerate(folders) if folder}
        self._saved_at = time.monotonic()

    def save(self, state: State, best: Params, log: Log, final: bool) -> None:
        """Save if it is time to, and at the end. Each array has a leading axis of runs."""
        if not (self._folders and (final or time.monotonic() - self._saved_at > INTERVAL_SECONDS)):
            return
        leaves = jax.device_get(jax.tree.leaves((state, best)))
        for slot, folder in self._folders.items():
            columns: Any = {f"log/{name}": [info[name][slot] for info in log] for name in log[0]}
            with replacing(folder / _FILE) as scratch:
                np.savez(scratch, *(leaf[slot] for leaf in leaves), **columns)
        self._saved_at = time.monotonic()
