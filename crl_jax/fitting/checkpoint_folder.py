"""Which folder holds the checkpoint of a training, also on a machine that rounds otherwise."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from crl_jax.methods.base import Params
from crl_jax.support.atomic import replacing
from crl_jax.train import State

if TYPE_CHECKING:
    from crl_jax.fitting.trainer import Run

# In the rows' standard deviations. Machines differ by about a hundredth of this.
_ROUNDING = 1e-4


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


def _digest(text: str, *arrays: Any) -> str:
    # The addresses in the names of a module's functions differ from process to process.
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", text).encode())
    for array in arrays:
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()[:16]


def _sketch(rows: np.ndarray) -> np.ndarray:
    """Map (rows, size) to (rows,), by a projection that every entry has a part in."""
    weights = np.cos(np.arange(rows.shape[1]) ** 2.0)
    return rows @ (weights / np.linalg.norm(weights))


def find_folder(root: Path, run: "Run", state: State) -> Path:
    """Return the folder below `root` for `run`, which starts at `state`. Create it if need be.

    Its name is a digest of all that the training depends on, to the last bit. Another machine
    finds it by a file in it, named by the settings alone, with a sketch of what was computed.
    """
    sizes, plan, feed = run.network.architecture, run.plan, run.feed
    code, rows = _code(run, state.params), feed.sample(feed.train, 64, [0])
    exact = repr((sizes, plan, [run.seed])) + code
    folder = root / _digest(exact, *feed.train, rows, *jax.tree.leaves(state))

    rounded = [f"{value:.6g}" for value in plan.hyper]
    settings = repr((sizes, plan._replace(hyper=None), rounded, run.seed)) + code  # type: ignore[arg-type]
    name = f"{_digest(settings, *feed.train)}.npy"
    parts = [rows.reshape(len(feed.train) * 64, -1)]
    # A built-in start follows from the rows and the seed. A user's may have been edited.
    parts += [np.reshape(leaf, (1, -1)) for leaf in jax.tree.leaves(state.params) if run.own_code]
    sketch = np.concatenate([_sketch(part) for part in parts if part.size])

    if not folder.exists():
        for stored in sorted(root.glob(f"*/{name}")):
            if _agrees(stored, sketch):
                return stored.parent
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / name) as scratch:
        np.save(scratch, sketch)
    return folder


def _agrees(stored: Path, sketch: np.ndarray) -> bool:
    try:
        return np.allclose(np.load(stored), sketch, rtol=0, atol=_ROUNDING)
    except (ValueError, EOFError):
        return False
