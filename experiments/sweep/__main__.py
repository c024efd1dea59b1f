"""Run seeds × a grid in compiled batches. Run again, it goes on where it stopped."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import jax
from absl import flags
from filelock import FileLock, Timeout
from tqdm import tqdm

from crl_jax.support.atomic import replacing, writable_folder
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.results import METRICS, Results, metric_cells, verdict_cell
from experiments.sweep import cluster, workers
from experiments.sweep.compute import compute
from experiments.sweep.grid import GridRun, digest, list_runs, parse_grid
from experiments.sweep.team import Team

flags.DEFINE_multi_string("grid", [], "NAME=VALUE,VALUE. Repeat it for more axes.")
flags.DEFINE_integer("runs_per_device", None, "At a time. By default, by memory.", lower_bound=1)
flags.DEFINE_integer(
    "cpu_devices",
    None,
    "Simulated devices in one process. By default each core has a process.",
    lower_bound=1,
)
flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, or auto on a pod or under Slurm.")
flags.DEFINE_integer("num_processes", None, "With --coordinator.")
flags.DEFINE_integer("process_id", None, "With --coordinator.")
flags.DEFINE_integer("timeout", 120, "Seconds to wait for the coordinator.", lower_bound=1)


def _runs() -> list[GridRun]:
    return list_runs(parse_grid(FLAGS.grid), FLAGS.method, seeds())


def prepare() -> None:
    """Check every flag, and only then wait for other hosts."""
    _runs()
    if not FLAGS.out:
        raise ValueError("A sweep needs --out, the folder for its results.")
    writable_folder(FLAGS.out)
    if FLAGS.cpu_devices:
        jax.config.update("jax_num_cpu_devices", FLAGS.cpu_devices)
    if FLAGS.coordinator:
        cluster.join(FLAGS.coordinator, FLAGS.num_processes, FLAGS.process_id, FLAGS.timeout)
    elif FLAGS.num_processes is not None or FLAGS.process_id is not None:
        raise ValueError("--num_processes and --process_id need --coordinator.")


def _claim(lock: FileLock, runs: list[GridRun]) -> Results:
    """Lock the folder, and refuse one that holds another configuration's results."""
    folder = Path(FLAGS.out)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another sweep is writing to {folder}.") from None
    results = Results(folder)
    wanted = [one.settings() for one in runs if one.run.seed == runs[0].run.seed]
    for record in results.records:
        if "diverged" not in record or not any(
            Results.has_settings(record, settings | {"seed": record["seed"]}) for settings in wanted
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
    batched = {r["runs_per_device"] for r in results.records if "runs_per_device" in r}
    if others := batched - {FLAGS.runs_per_device}:
        print(
            f"warning: {folder} has runs made with runs_per_device={others.pop() or 'automatic'}, "
            f"and now it is {FLAGS.runs_per_device or 'automatic'}. They are kept. Other batches "
            "round otherwise, so a seed's figures can differ slightly.",
            file=sys.stderr,
        )
    return results


def _pending(team: Team, lock: FileLock, runs: list[GridRun]) -> tuple[Results, list[GridRun]]:
    """Let process 0, which alone writes, tell the others what is left to do."""
    results, refusal, left = Results(None), None, []
    if team.writes:
        try:
            results = _claim(lock, runs)
            left = [i for i, run in enumerate(runs) if results.find(run.settings()) is None]
        except (ValueError, OSError) as error:
            refusal = str(error)
    own = digest([FLAGS.runs_per_device, *(run.settings() for run in runs)])
    digests, refusals, lefts = zip(*team.exchange("plan", (own, refusal, left)), strict=True)
    if len(set(digests)) > 1:
        team.refuse("The processes' flags differ. Start the same command on every host.")
    if refusals[0]:
        team.refuse(refusals[0])
    return results, [runs[i] for i in lefts[0]]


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


def _records(runs: list[GridRun]) -> Iterator[Record]:
    one_cpu = jax.default_backend() == "cpu" and jax.local_device_count() == 1
    if one_cpu and not FLAGS.cpu_devices and (count := workers.count_for(runs)) > 1:
        return workers.in_processes(runs, FLAGS.runs_per_device, count)
    return compute(runs, FLAGS.runs_per_device)


def main() -> None:
    # On NFS a folder's lock holds on one host only, and a file's on all. It ends with its process.
    runs, team, lock = _runs(), Team(), FileLock(Path(FLAGS.out, "sweep.lock"))
    results, pending = _pending(team, lock, runs)
    with tqdm(total=len(pending), unit="run", disable=None if team.writes else True) as bar:

        def write(record: Record) -> None:
            results.add(record)
            bar.update()

        team.collect(_records(pending[team.number :: team.size]), write)
    if team.writes:
        _summarise(results, runs)


if __name__ == "__main__":
    launch(main, prepare)
