"""Saving a long training through Orbax, so that a killed fit goes on where it was."""

import hashlib
import json
import re
import shutil
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from crl_jax.methods.base import Params
from crl_jax.support.atomic import replacing
from crl_jax.train import State

if TYPE_CHECKING:
    from crl_jax.fitting.trainer import Run

INTERVAL_SECONDS = 30.0
_SIZES = "sizes.json"
Log = list[dict[str, np.ndarray]]


def _code(run: "Run", params: Params) -> str:
    """Return what a user's own loss computes, so that an edit to it starts training afresh."""
    if not run.own_code:
        return ""
    example, hyper = run.network.example(), run.plan.hyper
    traced = jax.make_jaxpr(run.network.method.loss)(params, jax.random.key(0), example, hyper)
    # Its text gives only the shapes of the arrays that the loss closes over.
    arrays = (jax.random.key_data(c) if _is_key(c) else c for c in traced.consts)
    return str(traced) + str([hashlib.sha256(np.asarray(c).tobytes()).hexdigest() for c in arrays])


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _name(runs: Sequence["Run"], state: State) -> str:
    """Return a digest of all that the training of `runs` depends on."""
    first, feed = runs[0], runs[0].feed
    settings = repr((first.network.architecture, first.plan, [run.seed for run in runs]))
    settings += _code(first, jax.tree.map(lambda leaf: np.asarray(leaf)[0], state.params))
    # The addresses in the names of a module's functions differ from process to process.
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", settings).encode())
    for part in (*feed.train, feed.sample(feed.train, 64, [0]), *jax.tree.leaves(state)):
        digest.update(np.asarray(part).tobytes())
    return digest.hexdigest()[:16]


def _sizes(step: Path) -> dict[str, int]:
    files = (path for path in step.rglob("*") if path.is_file())
    return {path.relative_to(step).as_posix(): path.stat().st_size for path in files}


def _check_sizes(step: Path) -> None:
    """Orbax would fail on a cut file too, but with tracebacks from the reads still under way."""
    record = step.with_name(_SIZES)
    saved = json.loads(record.read_bytes()).get(step.name, {}) if record.exists() else {}
    if cut := sorted(saved.items() - _sizes(step).items()):
        raise ValueError(f"{cut[0][0]} should have {cut[0][1]:,} bytes")


class Checkpoint:
    """Of a batch of one fit's runs. Does nothing unless that fit has a `checkpoint_dir`."""

    def __init__(self, runs: Sequence["Run"], state: State) -> None:
        self._path, self._saved_at, self._state = None, time.monotonic(), state
        if (folder := runs[0].config.checkpoint_dir) is not None:
            self._path = Path(folder).resolve() / _name(runs, state)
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
            saved = {"leaves": jax.device_get(jax.tree.leaves((state, best))), "log": columns}
            manager.save(len(log), args=args.StandardSave(saved))
        with replacing(self._path / _SIZES) as scratch:
            scratch.write_text(json.dumps({len(log): _sizes(self._path / str(len(log)))}))
        self._saved_at = time.monotonic()

    def restore(self) -> tuple[State, Params, Log] | None:
        """Return what was last saved, if anything. What is damaged is removed, with a warning."""
        if self._path is None:
            return None
        manager, args = self._manager()
        try:
            with manager:
                if (blocks := manager.latest_step()) is None:
                    return None
                _check_sizes(self._path / str(blocks))
                saved = manager.restore(blocks, args=args.StandardRestore())
            tree = jax.tree.structure((self._state, self._state.params))
            state, best = jax.tree.unflatten(tree, saved["leaves"])
            log = [{k: v[i] for k, v in saved["log"].items()} for i in range(blocks)]
        except (ValueError, LookupError, FileNotFoundError) as error:
            warnings.warn(
                f"The checkpoint {self._path} is truncated or damaged ({error!s:.200}). It is "
                "removed, and that one training starts again. Other checkpoints are kept.",
                stacklevel=2,
            )
            shutil.rmtree(self._path)
            self._path.mkdir()
            return None
        return jax.device_put(state, self._state.steps.sharding), best, log
