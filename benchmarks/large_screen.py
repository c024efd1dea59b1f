"""Time and memory of a process that fits a million cells from a backed `.h5ad`, and a tenth of it.

The larger file takes 12 GB of disk.
"""

import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import h5py
import jax
import numpy as np
from absl import flags
from scipy import sparse

from benchmarks.process import measure
from crl_jax import CausalRepresentation
from crl_jax.bench.dataset import Dataset, Rows, host_truth
from crl_jax.bench.suites import SCREEN
from crl_jax.simulate import Design
from crl_jax.simulate.simulation import Experiment, draw_group, draw_test, random_experiment
from crl_jax.support.results import markdown
from experiments.launch import FLAGS, launch
from experiments.results import Results
from experiments.runs import fit_and_score

flags.DEFINE_list("guides", ["200", "2000"], "A fifth are idle. Each brings 500 cells in all.")
flags.DEFINE_integer("genes", 5000, "Of every screen.")
flags.DEFINE_enum("part", None, ["make", "fit"], "For the processes that this one starts.")
_LATENTS, _LANES = 10, 25


def _lanes(experiment: Experiment, design: Design) -> Iterator[list[Any]]:
    """Yield the parts of a `Group` for each lane, in which all guides' cells lie mixed."""
    draw = jax.jit(partial(draw_group, design=design))
    for lane in range(_LANES):
        own = experiment._replace(
            keys=jax.vmap(jax.random.fold_in, (0, None))(experiment.keys, lane)
        )
        blocks, rest = [], []
        for group in range(design.groups):
            drawn = jax.device_get(draw(own, group))
            x, *others = (part[drawn.env >= 0] for part in drawn)
            blocks.append(sparse.csr_array(x))
            rest.append(others)
        parts = [sparse.vstack(blocks, format="csr"), *map(np.concatenate, zip(*rest, strict=True))]
        order = np.random.default_rng(lane).permutation(len(parts[1]))
        yield [part[order] for part in parts]


def _make(folder: Path, guides: int) -> None:
    each = guides * 4 // 5 // _LATENTS
    sizes: Any = {"guides": each, "idle": guides - each * _LATENTS, "n_control": 2 * guides}
    design = replace(SCREEN, d=_LATENTS, dim_x=FLAGS.genes, n=21, imbalance=1 / 3, **sizes)
    key, rest = jax.random.key(FLAGS.first_seed), list[Any]()
    experiment = jax.jit(random_experiment, static_argnums=1)(key, design)
    with h5py.File(folder / "screen.h5ad", "w") as file:
        for x, *others in _lanes(experiment, design):
            if rest:
                anndata.io.sparse_dataset(file["X"]).append(x)
            else:
                anndata.io.write_elem(file, "X", x, dataset_kwargs={"indptr_dtype": "int64"})
            rest.append(others)
        z, env, _, batch = map(np.concatenate, zip(*rest, strict=True))
        empty = anndata.AnnData(shape=(len(env), FLAGS.genes))
        for name in ("obs", "var"):
            anndata.io.write_elem(file, name, getattr(empty, name))
    test = jax.device_get(jax.jit(draw_test, static_argnums=1)(experiment, design))
    known = env, *host_truth(experiment.truth), Rows(test.x, test.z, test.batch)
    (folder / "truth.pickle").write_bytes(pickle.dumps(Dataset(Rows(None, z, batch), *known)))  # type: ignore[arg-type]


def _fit(folder: Path) -> None:
    data, path = pickle.loads((folder / "truth.pickle").read_bytes()), folder / "screen.h5ad"
    data = data._replace(rows=data.rows._replace(x=anndata.read_h5ad(path, backed="r")))
    model = CausalRepresentation(control=0, normalize="counts", random_state=FLAGS.first_seed)
    sizes = {"cells": len(data.env), "file": path.stat().st_size / 1e9}
    Results(folder).add(fit_and_score(model, data) | sizes)


def main() -> None:
    if FLAGS.part:
        folder = Path(FLAGS.out)
        return _make(folder, int(FLAGS.guides[0])) if FLAGS.part == "make" else _fit(folder)
    records = []
    for guides in FLAGS.guides:
        with tempfile.TemporaryDirectory() as scratch:
            own = "-m", "benchmarks.large_screen", *sys.argv[1:], f"--guides={guides}"
            measure(*own, f"--out={scratch}", "--part=make")
            run = measure(*own, f"--out={scratch}", "--part=fit")
            found = Results(scratch).records[0]
        records.append(
            [guides, f"{found['cells']:,}", f"{found['file']:.1f}", f"{run.gigabytes:.2f}"]
            + [f"{run.seconds:.0f}", f"{found['mcc']:.3f}", found["shd"], found["wrong_targets"]]
            + [f"{found['false_discoveries']:.1%}", found["verdict"]]
        )
    header = ["Guides", "Cells", "The file's GB", "Peak GB", "Seconds", "MCC", "SHD"]
    print(markdown([*header, "Wrong targets", "Idle with q < 0.05", "Verdict"], records))
    return None


if __name__ == "__main__":
    launch(main)
