"""Time and memory of a process that reads and fits a screen of 1,000 guides, and a tenth of it."""

import pickle
import sys
import tempfile
import time
from pathlib import Path

from absl import flags

from benchmarks.process import measure
from experiments import screen
from experiments.launch import FLAGS, launch
from experiments.results import Record, Results, markdown
from experiments.screen_world import ScreenDesign, simulate_screen

flags.DEFINE_list("guides", ["100", "1000"], "A fifth are idle. Each brings 200 cells in all.")
flags.DEFINE_integer("genes", 5000, "Of every screen.")
flags.DEFINE_enum("part", None, ["make", "fit"], "For the processes that this one starts.")
_LATENTS = 10


def _make(path: Path, guides: int) -> None:
    each = guides * 4 // 5 // _LATENTS
    design = ScreenDesign(
        d=_LATENTS,
        guides=each,
        idle=guides - each * _LATENTS,
        cells=180,
        controls=20 * guides,
        genes=FLAGS.genes,
    )
    with path.open("wb") as file:
        pickle.dump(simulate_screen(FLAGS.first_seed, design), file, pickle.HIGHEST_PROTOCOL)


def _fit(path: Path) -> None:
    with path.open("rb") as file:
        data = pickle.load(file)
    start = time.perf_counter()
    model = screen.fit(data, FLAGS.first_seed)
    found: Record = {"cells": len(data.guide), "fit seconds": time.perf_counter() - start}
    found["data GB"] = (data.counts.data.nbytes + data.counts.indices.nbytes) / 1e9
    Results(path.parent).add(found | screen.score(model, data))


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
        del found["model"]
        records.append({"guides": guides, "seconds": run.seconds, "GB": run.gigabytes, **found})
    rows = [[f"{v:.3g}" if isinstance(v, float) else v for v in r.values()] for r in records]
    print(markdown(list(records[0]), rows))
    return None


if __name__ == "__main__":
    launch(main)
