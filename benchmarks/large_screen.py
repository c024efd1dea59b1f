"""Time and memory of a process that reads and fits a screen of 1,000 guides, and a tenth of it."""

import pickle
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from absl import flags
from scipy import sparse

from benchmarks.process import measure
from crl_jax import CausalRepresentation
from crl_jax.bench.dataset import Dataset, Rows, host_truth
from crl_jax.bench.suites import SCREEN
from crl_jax.simulate.simulation import draw_group, random_experiment
from crl_jax.support.results import markdown
from experiments.launch import FLAGS, launch
from experiments.results import Results
from experiments.runs import fit_and_score

flags.DEFINE_list("guides", ["100", "1000"], "A fifth are idle. Each brings 200 cells in all.")
flags.DEFINE_integer("genes", 5000, "Of every screen.")
flags.DEFINE_enum("part", None, ["make", "fit"], "For the processes that this one starts.")
_LATENTS = 10


def _make(path: Path, guides: int) -> None:
    """Draw a guide at a time, since all counts would take 5 GB as a dense array."""
    each = guides * 4 // 5 // _LATENTS
    sizes = {"guides": each, "idle": guides - each * _LATENTS, "n": 270, "n_control": 20 * guides}
    design = replace(SCREEN, d=_LATENTS, dim_x=FLAGS.genes, **sizes)  # type: ignore[arg-type]
    experiment = jax.jit(random_experiment, static_argnums=1)(
        jax.random.key(FLAGS.first_seed), design
    )
    draw, blocks, rest = jax.jit(partial(draw_group, design=design)), [], []
    for group in range(design.groups):
        drawn = jax.device_get(draw(experiment, group))
        x, *others = (part[drawn.env >= 0] for part in drawn)
        blocks.append(sparse.csr_array(x))
        rest.append(others)
    z, env, responded, batch = map(np.concatenate, zip(*rest, strict=True))
    truth = host_truth(experiment.truth)
    rows = Rows(sparse.vstack(blocks, format="csr"), z, batch)
    with path.open("wb") as file:
        pickle.dump(Dataset(rows, env, *truth, responded=responded), file, pickle.HIGHEST_PROTOCOL)


def _fit(path: Path) -> None:
    with path.open("rb") as file:
        data = pickle.load(file)
    model = CausalRepresentation(control=0, normalize="counts", random_state=FLAGS.first_seed)
    found = fit_and_score(model, data)
    found |= {
        "cells": len(data.env),
        "data": (data.rows.x.data.nbytes + data.rows.x.indices.nbytes) / 1e9,
    }
    Results(path.parent).add(found)


def main() -> None:
    if FLAGS.part:
        path = Path(FLAGS.out, "screen.pickle")
        return _make(path, int(FLAGS.guides[0])) if FLAGS.part == "make" else _fit(path)
    records = []
    for guides in FLAGS.guides:
        with tempfile.TemporaryDirectory() as folder:
            own = "-m", "benchmarks.large_screen", *sys.argv[1:], f"--guides={guides}"
            measure(*own, f"--out={folder}", "--part=make")
            run = measure(*own, f"--out={folder}", "--part=fit")
            found = Results(folder).records[0]
        records.append(
            [guides, f"{found['cells']:,}", f"{found['data']:.2f}", f"{run.gigabytes:.2f}"]
            + [
                f"{found['seconds']:.0f}",
                f"{found['mcc']:.3f}",
                found["shd"],
                found["wrong_targets"],
            ]
            + [f"{found['false_discoveries']:.1%}", found["verdict"]]
        )
    header = ["Guides", "Cells", "The counts' GB", "Peak GB", "Seconds to fit", "MCC", "SHD"]
    print(markdown([*header, "Wrong targets", "Idle with q < 0.05", "Verdict"], records))
    return None


if __name__ == "__main__":
    launch(main)
