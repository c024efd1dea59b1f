"""Accuracy, time and memory of whole processes, against the number of latents or of rows."""

import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.process import measure
from crl_jax.metrics import evaluate
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.results import METRICS, Results, cell, metric_cells

flags.DEFINE_list("d", ["10", "20", "50", "100"], "Latents, each with 10 features.")
flags.DEFINE_list("n", [], "Rows per environment. By default 10000, and 5000 from d=100.")
flags.DEFINE_list("method", ["hybrid", "contrastive"], "The methods to fit.")
FLAGS.set_default("out", "results/scale")


def _run(folder: str, method: str, seed: int, d: int, n: int) -> Record:
    if not Path(folder, "truth.npz").exists():
        measure("-m", "benchmarks.make_data", folder, str(seed), str(d), str(n))
    run = measure("-m", "benchmarks.one_fit", f"{folder}/data.npz", f"{folder}/out.npz", method)
    truth, found = np.load(f"{folder}/truth.npz"), np.load(f"{folder}/out.npz")
    graphs = truth["adjacency"], found["adjacency"], found["scores"]
    scores = evaluate(truth["latents"], found["latents"][0], *graphs, 2 * d)
    return scores | {"seconds": run.seconds, "gigabytes": run.gigabytes}


def main() -> None:
    from experiments.figures import save_trends

    results = Results(FLAGS.out)
    for d in map(int, FLAGS.d):
        for n in map(int, FLAGS.n or [10_000 if d < 100 else 5_000]):
            for seed in seeds(3 if d < 100 else 1):
                with tempfile.TemporaryDirectory() as folder:
                    for method in FLAGS.method:
                        settings = {"method": method, "seed": seed, "d": d, "n": n}
                        results.get(settings, partial(_run, folder, method, seed, d, n))

    series: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(results.records, key=lambda r: (r["d"], r["n"])):
        series[record["method"]][str(record["n" if len(FLAGS.n) > 1 else "d"])].append(record)
    axis = "n" if len(FLAGS.n) > 1 else "d"
    rows = [
        [method, size, len(runs), *metric_cells(runs), cell(runs, "gigabytes", 2)]
        for method, sizes in series.items()
        for size, runs in sizes.items()
    ]
    print(markdown(["method", axis, "seeds", *METRICS, "GB"], rows))
    save_trends(Path(FLAGS.out, "scale.png"), series, ["mcc", "shd", "seconds"], axis)


if __name__ == "__main__":
    launch(main)
