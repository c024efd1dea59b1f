"""Run seeds × a grid in compiled batches. Run again, it goes on where it stopped."""

import fcntl
import hashlib
import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
from absl import flags
from jax.experimental import multihost_utils
from tqdm import tqdm

from crl_jax.support.atomic import replacing, writable_folder
from experiments.launch import FLAGS, launch, seeds
from experiments.results import (
    METRICS,
    Record,
    Results,
    has_settings,
    markdown,
    metric_cells,
    verdict_cell,
)
from experiments.sweep import cluster
from experiments.sweep.compute import compute, design_bytes
from experiments.sweep.grid import GridRun, list_runs, parse_grid

flags.DEFINE_multi_string("grid", [], "NAME=VALUE,VALUE. Repeat it for more axes.")
flags.DEFINE_integer("runs_per_device", None, "At a time. By default, by memory.", lower_bound=1)
flags.DEFINE_integer("cpu_devices", None, "CPU devices. By default one per core.", lower_bound=1)
flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, or auto on a pod or under Slurm.")
flags.DEFINE_integer("num_processes", None, "With --coordinator.")
flags.DEFINE_integer("process_id", None, "With --coordinator.")
flags.DEFINE_integer("timeout", 120, "Seconds to wait for the coordinator.", lower_bound=1)


def _runs() -> list[GridRun]:
    return list_runs(parse_grid(FLAGS.grid), FLAGS.method, seeds())


def prepare() -> None:
    """Check every flag, and only then wait for other hosts."""
    runs = _runs()
    if not FLAGS.out:
        raise ValueError("A sweep needs --out, the folder for its results.")
    writable_folder(FLAGS.out)
    largest = max(design_bytes(one.run.design) for one in runs)
    fitting = min(os.cpu_count() or 1, len(runs), max(cluster.host_memory() // 2 // largest, 1))
    if FLAGS.cpu_devices or "device_count" not in os.environ.get("XLA_FLAGS", ""):
        jax.config.update("jax_num_cpu_devices", FLAGS.cpu_devices or fitting)
    if FLAGS.coordinator:
        cluster.join(FLAGS.coordinator, FLAGS.num_processes, FLAGS.process_id, FLAGS.timeout)
    elif FLAGS.num_processes is not None or FLAGS.process_id is not None:
        raise ValueError("--num_processes and --process_id need --coordinator.")


def _claim(folder: Path, runs: list[GridRun]) -> Results:
    """Lock the folder, and refuse one that holds another configuration's results."""
    try:
        # The lock goes with the process, so a kill leaves nothing stale behind.
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ValueError(f"Another sweep is writing to {folder}.") from None
    results = Results(folder)
    wanted = [one.settings() for one in runs if one.run.seed == runs[0].run.seed]
    for record in results.records:
        if "diverged" not in record or not any(
            has_settings(record, settings | {"seed": record["seed"]}) for settings in wanted
        ):
            raise ValueError(
                f"{folder} holds results of another configuration. Use the flags that made them "
                "(more seeds and grid values are fine), or another --out."
            )
    if older := sum("verdict" not in record for record in results.records):
        print(
            f"warning: {older} runs in {folder} have no verdict. They are from a sweep without "
            "sizing or repairs, and are kept. To make them again, use another --out.",
            file=sys.stderr,
        )
    return results


def _pending(runs: list[GridRun]) -> tuple[Results | None, list[GridRun]]:
    """Let process 0, which alone writes, tell the others what is left to do."""
    results, refusal, done = None, None, np.zeros(len(runs), bool)
    if jax.process_index() == 0:
        try:
            results = _claim(Path(FLAGS.out), runs)
            done = np.array([results.find(run.settings()) is not None for run in runs])
        except ValueError as error:
            refusal = error
    if jax.process_count() > 1:
        digest = hashlib.sha256(
            json.dumps([run.settings() for run in runs], sort_keys=True).encode()
        ).digest()
        own = np.array([refusal is None, *digest], np.int32)
        shared = multihost_utils.process_allgather(own[None], tiled=True)
        if (shared != own).any():
            raise refusal or ValueError("The processes' flags differ, or process 0 refused --out.")
        done = multihost_utils.broadcast_one_to_all(done)
    if refusal:
        raise refusal
    return results, [run for run, finished in zip(runs, done, strict=True) if not finished]


def _summarise(results: Results, runs: list[GridRun]) -> None:
    from experiments.figures import save_trends

    series: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        point = ", ".join(f"{k}={v}" for k, v in run.point.items() if k != "method") or "default"
        series[run.run.fit.method][point].append(results.find(run.settings()) or {})
    rows = [
        [method, point, len(records), sum(r["diverged"] for r in records)]
        + [*metric_cells(records), verdict_cell(records)]
        for method, points in series.items()
        for point, records in points.items()
    ]
    table = markdown(["method", "setting", "runs", "diverged", *METRICS, "verdicts"], rows)
    with replacing(Path(FLAGS.out, "summary.md")) as path:
        path.write_text(table + "\n", "utf-8")
    save_trends(Path(FLAGS.out, "summary.png"), series, ["mcc", "shd"], "")
    print(table)


def main() -> None:
    runs = _runs()
    results, pending = _pending(runs)
    quiet = None if results else True
    for record in tqdm(
        compute(pending, FLAGS.runs_per_device), total=len(pending), unit="run", disable=quiet
    ):
        if results:
            results.add(record)
    if results:
        _summarise(results, runs)


if __name__ == "__main__":
    launch(main, prepare)
