"""Whole processes against the paper's recipe in PyTorch. Needs the `benchmark` extra.

Run nothing else meanwhile. Each process starts Python, imports, loads the data and fits.
"""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.process import measure
from crl_jax.metrics import mcc
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch
from experiments.results import Results

flags.DEFINE_integer("repeats", 3, "Of each of our default fits. The median is reported.")
FLAGS.set_default("out", "results/speed")
_GOOD_MCC = 0.975
_SHORT_STEPS = (300, 1000)


def _time(work: Path, *arguments: str, cache: str = "off") -> Record:
    data, out = work / "data.npz", work / "out.npz"
    run = measure("-m", "benchmarks.one_fit", str(data), str(out), *arguments, cache=cache)
    saved, truth = np.load(out), np.load(work / "truth.npz")["latents"]
    curve = [
        (t - run.started, mcc(truth, z))
        for t, z in zip(saved["times"], saved["latents"], strict=True)
    ]
    return {"seconds": run.seconds, "gigabytes": run.gigabytes, "mcc": curve[-1][1], "curve": curve}


def _median(work: Path, *arguments: str, warm: bool) -> Record:
    """Time with an empty cache each time, or with one that an earlier process has filled."""
    caches = [tempfile.mkdtemp(dir=work) for _ in range(FLAGS.repeats)]
    caches = caches[:1] * (FLAGS.repeats + 1) if warm else caches
    runs = [_time(work, *arguments, cache=cache) for cache in caches][int(warm) :]
    return sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]


def _plot(path: Path, found: dict[str, Record]) -> None:
    from experiments.figures import saved

    with saved(path, (6, 3.6)) as figure:
        axes = figure.add_subplot()
        axes.plot(*np.array(found["PyTorch, 200 epochs"]["curve"]).T, label="PyTorch, by epoch")
        for name in ("hybrid, cold", "hybrid, warm", "contrastive, cold"):
            own = [(r["seconds"], r["mcc"]) for key, r in found.items() if key.startswith(name)]
            axes.plot(*np.array(sorted(own)).T, "o-", label=name)
        axes.axhline(_GOOD_MCC, color="grey", linewidth=0.6, linestyle="--")
        axes.set(xscale="log", ylim=(0.93, 1), xlabel="Seconds from process start", ylabel="MCC")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.set_xticks([5, 10, 20, 50, 100, 200])
        axes.legend(frameon=False, loc="lower right")


def main() -> None:
    if find_spec("torch") is None:
        raise ValueError('The baseline needs PyTorch: pip install ".[benchmark]".')
    results, found = Results(FLAGS.out), {}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        measure("-m", "benchmarks.make_data", folder, str(FLAGS.first_seed), "10", "10000")
        jobs = {
            "PyTorch, 200 epochs": lambda: _time(work, "torch", "200"),
            "contrastive, cold": lambda: _time(work, "contrastive"),
            "hybrid, cold": lambda: _median(work, "hybrid", warm=False),
            "hybrid, warm": lambda: _median(work, "hybrid", warm=True),
        }
        for steps in _SHORT_STEPS:
            jobs[f"hybrid, cold, {steps} steps"] = lambda n=steps: _time(  # type: ignore[misc]
                work, "hybrid", f"steps={n}", "max_repairs=0"
            )
        for name, job in jobs.items():
            found[name] = results.get({"run": name, "seed": FLAGS.first_seed}, job)
    baseline = found["PyTorch, 200 epochs"]
    rows = [
        [
            name,
            f"{run['seconds']:.1f}",
            f"{baseline['seconds'] / run['seconds']:.1f}×",
            next((f"{t:.1f}" for t, score in run["curve"] if score >= _GOOD_MCC), "never"),
            f"{run['mcc']:.3f}",
            f"{run['gigabytes']:.2f}",
        ]
        for name, run in found.items()
    ]
    print(
        markdown(["process", "seconds", "speed-up", f"seconds to {_GOOD_MCC}", "MCC", "GB"], rows)
    )
    _plot(Path(FLAGS.out, "mcc_against_time.png"), found)


if __name__ == "__main__":
    launch(main)
