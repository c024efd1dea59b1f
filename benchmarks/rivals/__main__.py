"""crl_jax beside Mixscape and perturbVI, on the same cells of the simulated screen.

`make rivals` builds the others' environment and runs this. Run nothing else meanwhile.

Each row is a fresh process that reads raw counts, labels and batches from an .h5ad. The truth only
scores, except in the rows that say what they are given.

- MCC and R² are on the control cells. Spare latents cost a method nothing.
- Both AUROCs are over the pooled cells of the guides that truly act: one for the probability of
  having responded, the other for Mixscape's perturbation score, standardised on the control.
  `missed` counts those guides whose cells all got a probability of 0. They stay in the AUROC.
- `seconds` runs from the counts in memory to the result, with normalisation and with JAX's and
  Numba's compilation. `again` repeats that in the same process, which reuses compiled code.
  `process` adds Python's start, the imports and the files to `seconds`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from absl import flags
from anndata import AnnData
from scipy import sparse

from crl_jax.bench.dataset import Dataset, simulated
from crl_jax.bench.suites import SCREEN
from crl_jax.metrics import area_under_curve, mcc, r2
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results, cell

flags.DEFINE_string("rivals_python", ".venv-rivals/bin/python", "Of the others' environment.")
flags.DEFINE_multi_integer("depth", [3000, 800], "A cell's median total count.", lower_bound=1)
flags.DEFINE_string("only", "", "A regular expression. Only the rows that it finds are run.")
FLAGS.set_default("out", "results/rivals")


class Entry(NamedTuple):
    """A row. If `grouped`, the guides that truly share a target share a label."""

    method: str
    settings: Record
    grouped: bool = False
    runs: int = 2


_FACTORS = SCREEN.d + SCREEN.n_context
# The best AUROC of the settings tried. They also spare the neighbour search and the rank test.
_TUNED = {"reference": "split_by", "test_method": "t-test", "split_by": "batch"}
_ENTRIES = {
    "crl_jax": Entry("crl_jax", {}),
    "Mixscape": Entry("mixscape", {}),
    "Mixscape, tuned on seed 0": Entry("mixscape", _TUNED),
    # Its usual input, but here two guides of one target may shift it in opposite directions.
    "Mixscape, tuned, given targets": Entry("mixscape", _TUNED, grouped=True),
    # The sizes in perturbVI's guide. It runs once, since compilation is little of its time.
    "perturbVI": Entry("perturbvi", {"factors": 12, "effects": 100, "iterations": 500}, runs=1),
    f"perturbVI, 50 iterations, given {_FACTORS} factors": Entry(
        "perturbvi", {"factors": _FACTORS, "effects": 100, "iterations": 50}
    ),
}
# Each column's key in a record, and its digits.
_COLUMNS = {
    "MCC": ("mcc", 3),
    "R²": ("r2", 3),
    "AUROC, probability": ("auroc_posterior", 3),
    "AUROC, score": ("auroc_score", 3),
    "missed": ("missed", 1),
    "seconds": ("seconds", 1),
    "again": ("again", 1),
    "process": ("process", 1),
}


def _write(path: Path, screen: Dataset, grouped: bool) -> None:
    names = [
        f"target_{hits.argmax()}" if grouped and hits.any() else f"guide_{e:04d}"
        for e, hits in enumerate(screen.target_matrix, 1)
    ]
    labels = np.array(["control", *names])[screen.env]
    cells = [f"cell_{i}" for i in range(len(labels))]
    obs = pd.DataFrame({"label": labels, "batch": screen.rows.covariates}, index=cells)
    AnnData(sparse.csr_array(screen.rows.x), obs=obs, uns={"control": "control"}).write_h5ad(path)


def _score(screen: Dataset, found: Mapping[str, np.ndarray]) -> Record:
    """Score whichever of `latents` (cells, k), `posterior` and `score` (cells,) a method gave."""
    record: Record = {}
    assert screen.responded is not None
    control, acting = screen.env == 0, 1 + np.flatnonzero(screen.target_matrix.any(1))
    escaped = np.isin(screen.env, acting) & ~screen.responded
    if "latents" in found:
        true, learned = screen.rows.z[control], found["latents"][control]
        record |= {"mcc": mcc(true, learned), "r2": r2(true, learned)}
    for name in found.keys() & {"posterior", "score"}:
        values = np.nan_to_num(found[name])
        record[f"auroc_{name}"] = area_under_curve(values[screen.responded], values[escaped])
    if "posterior" in found:
        record["missed"] = len(set(acting) - set(screen.env[found["posterior"] > 0]))
    return record


def _run(name: str, screen: Dataset) -> Record:
    entry = _ENTRIES[name]
    python, module = (
        (sys.executable, "ours") if entry.method == "crl_jax" else (FLAGS.rivals_python, "theirs")
    )
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "screen.h5ad"), Path(folder, "found.npz")
        _write(data, screen, entry.grouped)
        job = [str(data), str(out), str(entry.runs), entry.method, json.dumps(entry.settings)]
        started = time.perf_counter()
        child = subprocess.run(
            [python, "-m", f"benchmarks.rivals.{module}", *job],
            capture_output=True,
            text=True,
            env=os.environ | {"CRL_JAX_CACHE": "off"},
        )
        whole = time.perf_counter() - started
        if child.returncode:
            raise ValueError(f"{name} failed:\n{child.stderr[-2000:]}")
        with np.load(out) as saved:
            found = dict(saved)
    first, *later = found["seconds"].tolist()
    times = {"seconds": first, "again": later[0] if later else None, "process": whole - sum(later)}
    return _score(screen, found) | times | {"version": str(found["version"])}


def main() -> None:
    if shutil.which(FLAGS.rivals_python) is None:
        raise ValueError(
            f"There is no Python at {FLAGS.rivals_python}. "
            "Build it with `make rivals`, or name another with --rivals_python."
        )
    results = Results(FLAGS.out)
    found: dict[tuple[int, str], list[Record]] = {}
    for depth in FLAGS.depth:
        for seed in seeds(5):
            screen = simulated(replace(SCREEN, depth=depth), seed)
            for name in filter(re.compile(FLAGS.only).search, _ENTRIES):
                print(f"depth {depth}, seed {seed}: {name}", file=sys.stderr)
                settings = {"run": name, "depth": depth, "seed": seed}
                record = results.get(settings, partial(_run, name, screen))
                found.setdefault((depth, name), []).append(record)
    rows = [
        [*run, *(cell(records, *column) for column in _COLUMNS.values())]
        for run, records in found.items()
    ]
    print(markdown(["depth", "method", *_COLUMNS], rows))
    print("\n" + ", ".join(dict.fromkeys(r["version"] for rs in found.values() for r in rs)))


if __name__ == "__main__":
    launch(main)
