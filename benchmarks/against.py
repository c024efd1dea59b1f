"""This code beside another checkout's, in the paper's setting. Run nothing else meanwhile.

Both run in this environment, each with a compilation cache of its own that starts empty.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.process import measure
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch
from experiments.results import Results, verdict_cell

flags.DEFINE_string("checkout", None, "The folder of the other code, as `git worktree add` gives.")
_PAPER, _SWEPT = ("--d=10", "--method=hybrid"), 64


def _scores(fits: list[Record]) -> Record:
    means = {name: float(np.mean([fit[name] for fit in fits])) for name in ("mcc", "shd")}
    return means | {"verdicts": verdict_cell(fits)}


def _run(job: str, folder: str, first_seed: int) -> Record:
    with tempfile.TemporaryDirectory() as work:
        run = partial(measure, "-m", cache=f"{work}/cache", folder=folder)
        common = *_PAPER, f"--first_seed={first_seed}", f"--out={work}/out"
        if job == "Ten fits, the mean":
            # The first pays for the compilation, and is left out.
            run("experiments.synthetic", *common, "--seeds=11")
            fits = Results(f"{work}/out").records[1:]
            return _scores(fits) | {"seconds": float(np.mean([fit["seconds"] for fit in fits]))}
        if job == "A sweep of 64":
            seconds = run("experiments.sweep", *common, f"--seeds={_SWEPT}").seconds
            return _scores(Results(f"{work}/out").records) | {"seconds": seconds}
        run("benchmarks.make_data", work, str(first_seed), "10", "10000")
        fit = "benchmarks.one_fit", f"{work}/data.npz", f"{work}/out.npz", "hybrid"
        cold, *warm = (run(*fit).seconds for _ in range(4))
        return {"seconds": float(np.median(warm)), "cold": cold}


def main() -> None:
    if not (FLAGS.checkout and Path(FLAGS.checkout, "crl_jax").is_dir()):
        raise ValueError("--checkout must name a folder with another commit of this project.")
    results, rows = Results(FLAGS.out), []
    folders = {"theirs": FLAGS.checkout, "ours": str(Path(__file__).parents[1])}
    for job in ("Ten fits, the mean", "One process, warm cache", "A sweep of 64"):
        both = [
            results.get({"job": job, "code": code}, partial(_run, job, folder, FLAGS.first_seed))
            for code, folder in folders.items()
        ]
        for name, key in ((job, "seconds"), ("One process, empty cache", "cold")):
            if key in both[0]:
                theirs, ours = (one[key] for one in both)
                scores = [
                    f"{one['mcc']:.4f} / {one['shd']:.2f}; {one['verdicts']}"
                    if "mcc" in one
                    else "-"
                    for one in both
                ]
                rows.append(
                    [name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.2f}×", *scores]
                )
    print(markdown(["Seconds", "Theirs", "Ours", "Speed-up", "Their fits", "Ours"], rows))


if __name__ == "__main__":
    FLAGS.set_default("out", "results/against")
    # This process only waits.
    FLAGS.set_default("platform", "cpu")
    launch(main)
