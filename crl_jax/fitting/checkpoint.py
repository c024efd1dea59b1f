"""Saving a long training through Orbax, so that a killed fit goes on where it was."""

import hashlib
import os
import re
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from crl_jax.data.feed import Feed
from crl_jax.methods.base import Params
from crl_jax.train import State

INTERVAL_SECONDS = 30.0
Log = list[dict[str, np.ndarray]]


class Checkpoint:
    """Does nothing without a folder. With one, each distinct training has its own subfolder."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, feed: Feed, settings: Any, state: State
    ) -> None:
        self._path, self._saved_at, self._state = None, time.monotonic(), state
        if folder is None:
            return
        # The addresses in the names of a module's functions differ from process to process.
        digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", repr(settings)).encode())
        for part in (*feed.train, feed.sample(feed.train, 64, [0]), *jax.tree.leaves(state)):
            digest.update(np.asarray(part).tobytes())
        self._path = Path(folder).resolve() / digest.hexdigest()[:16]
        self._path.mkdir(parents=True, exist_ok=True)

    def _manager(self) -> Any:
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        return ocp.CheckpointManager(self._path, options=options), ocp.args

    def save(self, state: State, best: Params, log: Log, final: bool) -> None:
        """Save if it is time to, and at the end."""
        if self._path is None or not (
            final or time.monotonic() - self._saved_at > INTERVAL_SECONDS
        ):
            return
        columns = {name: np.array([info[name] for info in log]) for name in log[0]}
        manager, args = self._manager()
        with manager:
            saved = {"leaves": jax.tree.leaves((state, best)), "log": columns}
            manager.save(len(log), args=args.StandardSave(saved))
        self._saved_at = time.monotonic()

    def restore(self) -> tuple[State, Params, Log] | None:
        """Return what was last saved, if anything."""
        if self._path is None:
            return None
        manager, args = self._manager()
        with manager:
            if (blocks := manager.latest_step()) is None:
                return None
            saved = manager.restore(blocks, args=args.StandardRestore())
        tree = jax.tree.structure((self._state, self._state.params))
        state, best = jax.tree.unflatten(tree, saved["leaves"])
        return state, best, [{k: v[i] for k, v in saved["log"].items()} for i in range(blocks)]
