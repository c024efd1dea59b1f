"""Accuracy, time and memory of whole processes, by the latents, the mixing and the effort."""

import tempfile
from functools import partial
from itertools import groupby, product
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.process import measure
from crl_jax.metrics import evaluate
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results, cell

flags.DEFINE_list("d", ["20", "50", "100"], "Latents, each with 10 features.")
flags.DEFINE_integer("n", None, "Rows per environment. By default 10000, and 5000 from d=100.")
flags.DEFINE_list("mixing", ["mlp"], "The kinds of mixing.")
flags.DEFINE_list("effort", ["1"], "Values of Config's effort. 1 leaves it out.")
flags.DEFINE_string("method", "hybrid", "The method to fit.")
FLAGS.set_default("out", "results/scale")
_NAMES = ("d", "mixing", "effort", "n")


def _run(work: str, method: str, seed: int, d: int, n: int, mixing: str, effort: float) -> Record:
    if not Path(work, "truth.npz").exists():
        measure("-m", "benchmarks.make_data", work, str(seed), str(d), str(n), mixing)
    files, settings = (f"{work}/data.npz", f"{work}/out.npz"), [f"effort={effort}"] * (effort != 1)
    run = measure("-m", "benchmarks.one_fit", *files, method, *settings)
    truth, found = np.load(f"{work}/truth.npz"), np.load(files[1])
    graphs = truth["adjacency"], found["adjacency"], found["scores"]
    scores = evaluate(truth["latents"], found["latents"][0], *graphs, 2 * d)
    return scores | {"seconds": run.seconds, "gigabytes": run.gigabytes}


def _plot(path: Path, groups: dict[tuple, list[Record]]) -> None:
    from matplotlib.ticker import LogFormatter

    from experiments.figures import saved

    with saved(path, (6, 3.6)) as figure:
        axes = figure.add_subplot()
        for (d, mixing), keys in groupby(groups, lambda key: key[:2]):
            points = {
                key[2]: [np.mean([run[name] for run in groups[key]]) for name in ("seconds", "mcc")]
                for key in keys
            }
            axes.plot(*np.transpose([*points.values()]), "o-", label=f"d = {d}, {mixing}")
            for effort, point in points.items():
                axes.annotate(f"{effort:g}", tuple(point), (4, -11), textcoords="offset points")
        axes.set(xscale="log", xlabel="Seconds, with the effort beside each point", ylabel="MCC")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
        axes.margins(0.08, 0.12)
        axes.legend(frameon=False, loc="lower left")


def main() -> None:
    results = Results(FLAGS.out)
    for d, mixing in product(map(int, FLAGS.d), FLAGS.mixing):
        world: Record = {"d": d, "mixing": mixing, "n": FLAGS.n or (10_000 if d < 100 else 5_000)}
        for seed in seeds():
            with tempfile.TemporaryDirectory() as work:
                for effort in map(float, FLAGS.effort):
                    settings: Record = world | {
                        "method": FLAGS.method,
                        "seed": seed,
                        "effort": effort,
                    }
                    results.get(settings, partial(_run, work, **settings))

    def key(record: Record) -> tuple:
        return tuple(record[name] for name in _NAMES)

    own = sorted((run for run in results.records if run["method"] == FLAGS.method), key=key)
    groups = {point: list(runs) for point, runs in groupby(own, key)}
    digits = {"mcc": 3, "shd": 1, "seconds": 0, "gigabytes": 1}
    rows = [
        [*point, len(runs), *(cell(runs, *column) for column in digits.items())]
        for point, runs in groups.items()
    ]
    print(markdown([*_NAMES, "seeds", "MCC", "SHD", "seconds", "peak GB"], rows))
    _plot(Path(FLAGS.out, "effort.png"), groups)


if __name__ == "__main__":
    launch(main)
