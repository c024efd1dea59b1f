"""The table for one device. Each job is a whole process with a cold cache, so run nothing else."""

import tempfile
from functools import partial

from absl import flags

from benchmarks.process import measure
from crl_jax.support.process import PLATFORMS
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch
from experiments.results import Results, mean_and_error, verdict_cell

_SCREEN = "benchmarks.large_screen --guides=1000"
# The last command of each is timed. Those before it make its data.
_JOBS = {
    "fit": ["experiments.synthetic --method=hybrid --d=10"],
    "d100": ["experiments.synthetic --method=hybrid --d=100 --dim_x=1000 --n=5000"],
    "balls": ["experiments.balls --method=hybrid --balls=10"],
    "screen": [f"{_SCREEN} --part=make", f"{_SCREEN} --part=fit"],
    "sweep": ["experiments.sweep --method=hybrid --d=10"],
}

flags.DEFINE_enum("device", "cpu", PLATFORMS, "Where the timed processes compute.")
flags.DEFINE_multi_enum("job", list(_JOBS), list(_JOBS), "Only this job. May be repeated.")


def _run(job: str, device: str, seed: int, seeds: int) -> Record:
    with tempfile.TemporaryDirectory() as out:
        common = f"--platform={device}", f"--first_seed={seed}", f"--seeds={seeds}", f"--out={out}"
        *_, run = [measure("-m", *command.split(), *common) for command in _JOBS[job]]
        fits = Results(out).records
    scores = {name: mean_and_error(fit[name] for fit in fits)[0] for name in ("mcc", "shd")}
    costs = {"seconds": run.seconds, "gigabytes": run.gigabytes}
    return scores | costs | {"verdicts": verdict_cell(fits)}


def _row(run: Record) -> list[str]:
    costs = f"{run['seconds']:.0f}", f"{60 * run['seeds'] / run['seconds']:.2f}"
    scores = f"{run['mcc']:.3f}", f"{run['shd']:.1f}", run["verdicts"]
    return [run["job"], *scores, *costs, f"{run['gigabytes']:.2f}"]


def main() -> None:
    results, rows = Results(FLAGS.out), []
    swept = FLAGS.seeds or (16 if FLAGS.device == "cpu" else 256)
    for job in FLAGS.job:
        settings = {"job": job, "device": FLAGS.device, "seed": FLAGS.first_seed}
        settings["seeds"] = swept if job == "sweep" else 1
        rows.append(_row(results.get(settings, partial(_run, **settings))))
    header = ["Job", "MCC", "shd", "Verdicts", "Seconds", "Fits a minute", "Peak GB on the host"]
    print(markdown(header, rows))


if __name__ == "__main__":
    FLAGS.set_default("out", "results/device")
    # This process only waits, and must leave the accelerator's memory to those that it times.
    FLAGS.set_default("platform", "cpu")
    launch(main)
