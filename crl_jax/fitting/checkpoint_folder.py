"""Which folder holds the checkpoint of a training, also on a machine that rounds otherwise."""

import re
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from crl_jax.methods.base import Params
from crl_jax.support.atomic import replacing
from crl_jax.support.compilation import is_key, single_precision
from crl_jax.support.digest import digest

if TYPE_CHECKING:
    from crl_jax.fitting.trainer import Run

# Of a parameter. Machines differ by about a hundredth of this.
_ROUNDING = 1e-4
_START = "start.npy"
# The folders of releases that did not digest all of the data.
_UNVERIFIABLE = "[0-9a-f]" * 16


@single_precision()
def _code(run: "Run", params: Params) -> str:
    """Return what a user's loss and optimiser compute, so that an edit starts training afresh."""
    text = ""
    if run.own_code:
        example, hyper = run.network.example(), run.plan.hyper
        text += _traced(run.network.method.loss, params, jax.random.key(0), example, hyper)
    if make := run.hooks.optimizer:
        text += _traced(lambda rate, p: make(rate).update(p, make(rate).init(p), p), 1.0, params)
    return text


def _traced(function: Callable[..., Any], *arguments: Any) -> str:
    traced = jax.make_jaxpr(function)(*arguments)
    # Its text gives only the shapes of the arrays that the function closes over.
    return str(traced) + digest(jax.random.key_data(c) if is_key(c) else c for c in traced.consts)


def _name(run: "Run", params: Params) -> str:
    """Digest all that the training depends on, but no float that this machine has computed."""
    network, plan, feed = run.network, run.plan, run.feed
    hyper = [f"{value:.6g}" for value in plan.hyper]
    settings = network.architecture, type(network.method).__name__, plan[:4], hyper, feed.layout
    text = repr((settings, plan[5:], run.seed, run.rows_seed)) + _code(run, params)
    # The addresses in the names of a module's functions differ from process to process.
    text = re.sub("0x[0-9a-f]+", "", text)
    return digest([text, feed.digest(), *feed.train, *feed.held, *jax.tree.leaves(run.builds_on)])


def _sketch(params: Params) -> np.ndarray:
    """Return (leaves,), by projections that every entry has a part in."""
    leaves = [np.ravel(leaf) for leaf in jax.tree.leaves(params) if np.size(leaf)]
    return np.array([x @ np.cos(np.arange(len(x)) ** 2.0) / len(x) ** 0.5 for x in leaves])


def _agrees(stored: Path, sketch: np.ndarray) -> bool:
    try:
        return np.allclose(np.load(stored), sketch, rtol=0, atol=_ROUNDING)
    except (ValueError, EOFError, FileNotFoundError):
        return False


def find_folder(root: Path, run: "Run", params: Params) -> Path:
    """Return the folder below `root` for `run`, which starts at `params`. Create it if need be."""
    if any(root.glob(f"{_UNVERIFIABLE}/")):
        warnings.warn(
            f"{root} has checkpoints of an earlier release, which cannot be checked against the "
            "data and are not resumed. Delete its folders with names of 16 characters.",
            stacklevel=1,
        )
    folder = root / _name(run, params)
    # A built-in start follows from what the name digests. A user's may have been edited.
    if run.own_code and not _agrees(folder / _START, sketch := _sketch(params)):
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        with replacing(folder / _START) as scratch:
            np.save(scratch, sketch)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
