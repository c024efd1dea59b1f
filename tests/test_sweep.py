import json
import os
import re
import signal
import socket
import time
from collections import Counter
from pathlib import Path

import pytest
from filelock import FileLock

from crl_jax import Config
from crl_jax.simulate import Design
from experiments.fits import Fit
from experiments.results import Results
from experiments.runs import TableRun
from experiments.sweep import workers
from experiments.sweep.grid import GridRun

SWEEP = [
    "experiments.sweep",
    "--d=3",
    "--dim_x=12",
    "--n=1000",
    "--mixing=linear",
    "--platform=cpu",
]
SWEEP += ["--config=steps=400,max_repairs=0", "--seeds=3", "--grid=learning_rate=0.01,1e30"]


def stored(folder):
    records = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    found = {(record["learning_rate"], record["seed"]): record["mcc"] for record in records}
    assert len(found) == len(records)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def reference(module, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    done = module(*SWEEP, "--cpu_devices=1", f"--out={out}", log_compiles=True)
    assert done.returncode == 0, done.stderr[-2000:]
    # absl and JAX may each print a line, so counts are compared with the simulator's one.
    compiled = Counter(re.findall(r"Compiling jit\((\S+)\)", done.stderr))
    once = compiled.pop("simulate")
    assert once in (1, 2)
    assert compiled.pop("on_one_device") == 2 * once  # To train, and for the held-out curves.
    assert compiled.pop("precise") == 3 * once  # To encode, to decode, and for the tangents.
    assert compiled.pop("read") == 2 * once  # To find the read-out's starts, and to fit them.
    assert set(compiled.values()) == {once} and len(compiled) <= 5, compiled
    return out


def test_diverged_runs_are_marked_and_the_rest_learn(reference):
    found = stored(reference)
    assert all(found[0.01, seed] > 0.95 and found[1e30, seed] is None for seed in range(3))
    assert all(r["verdict"] == "failed" for r in Results(reference).records if r["diverged"])
    assert "diverged" in (reference / "summary.md").read_text()
    assert (reference / "summary.png").stat().st_size > 1000


def test_several_devices_agree(module, reference, tmp_path):
    done = module(*SWEEP, "--cpu_devices=2", "--runs_per_device=2", f"--out={tmp_path}")
    assert done.returncode == 0, done.stderr[-2000:]
    assert stored(tmp_path) == pytest.approx(stored(reference), abs=0.002)


def two_processes(module, *flags, own=((), ())):
    flags += (f"--coordinator=127.0.0.1:{free_port()}", "--num_processes=2", "--timeout=60")
    flags += ("--cpu_devices=1",)
    return [module(*SWEEP, *flags, *own[i], f"--process_id={i}", wait=False) for i in range(2)]


def statuses(children):
    return [child.finish(200).returncode for child in children]


def await_a_result(child, path):
    while child.process.is_alive() and not (path.exists() and path.read_text().endswith("\n")):
        time.sleep(0.01)


def test_two_processes_agree(module, reference, tmp_path):
    children = two_processes(module, f"--out={tmp_path}")
    assert statuses(children) == [0, 0], [child.stderr for child in children]
    assert stored(tmp_path) == pytest.approx(stored(reference), abs=0.002)


@pytest.mark.parametrize("preempted", [[1], [0, 1]])
def test_sigterm_ends_all_processes_and_nothing_is_lost(preempted, module, reference, tmp_path):
    # So many seeds that the signal comes before the end on any machine.
    children = two_processes(module, f"--out={tmp_path}", "--seeds=300")
    await_a_result(children[0], path := tmp_path / "results.jsonl")
    for number in preempted:
        os.kill(children[number].process.pid, signal.SIGTERM)
    assert statuses(children) == [143, 143], [child.stderr for child in children]
    assert all("got SIGTERM" in c.stderr and "Traceback" not in c.stderr for c in children)
    before = path.read_text()
    assert statuses(two_processes(module, f"--out={tmp_path}")) == [0, 0]
    assert path.read_text().startswith(before)
    found, expected = stored(tmp_path), stored(reference)
    assert {run: found[run] for run in expected} == pytest.approx(expected, abs=0.002)


def test_an_error_in_one_process_ends_the_other_and_is_named_there(module, tmp_path):
    flags = "--seeds=1", "--grid=normalize=none,log", f"--out={tmp_path}"
    children = two_processes(module, *flags)
    assert statuses(children) == [2, 2]
    assert "Process 1 failed" in children[0].stderr and "at least 0" in children[0].stderr
    assert not (tmp_path / "summary.md").exists()


def test_processes_with_other_flags_are_refused(module, tmp_path):
    children = two_processes(module, f"--out={tmp_path}", own=([], ["--runs_per_device=2"]))
    assert statuses(children) == [2, 2]
    assert all("flags differ" in child.stderr for child in children)


def test_slurm_tasks_find_each_other_and_keep_checkpoints_of_their_own(module, reference, tmp_path):
    port, saved = free_port(), tmp_path / "checkpoints"
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    slurm |= {
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
    }
    flags = [*SWEEP, f"--config=steps=400,max_repairs=0,checkpoint_dir={saved}", "--cpu_devices=1"]
    children = [
        module(
            *flags, "--coordinator=auto", f"--out={tmp_path}", wait=False,
            env=slurm | {"SLURM_PROCID": task, "SLURM_LOCALID": task},
        )
        for task in "01"
    ]  # fmt: skip
    assert statuses(children) == [0, 0], [child.stderr[-2000:] for child in children]
    assert stored(tmp_path) == pytest.approx(stored(reference), abs=0.002)
    written = {path: path.stat().st_mtime_ns for path in saved.glob("*/*/progress.npz")}
    assert len(written) == 3
    alone = module(*flags, f"--out={tmp_path / 'alone'}")
    assert alone.returncode == 0 and "damaged" not in alone.stderr
    assert {path: path.stat().st_mtime_ns for path in saved.glob("*/*/progress.npz")} == written
    assert stored(tmp_path / "alone") == pytest.approx(stored(tmp_path))


def test_a_locked_folder_is_refused_and_other_batches_are_pointed_out(module, reference):
    with FileLock(reference / "sweep.lock"):
        locked = module(*SWEEP, f"--out={reference}")
    assert locked.returncode == 2 and "Another sweep" in locked.stderr
    done = module(*SWEEP, f"--out={reference}", "--runs_per_device=2")
    assert done.returncode == 0 and "runs_per_device=automatic, and now it is 2" in done.stderr


def test_a_killed_sweep_resumes_and_refuses_another_configuration(module, reference, tmp_path):
    flags, path = ["--cpu_devices=1", f"--out={tmp_path}"], tmp_path / "results.jsonl"
    child = module(*SWEEP, *flags, wait=False)
    await_a_result(child, path)
    assert child.finish(timeout=0).returncode < 0
    before = path.read_text()
    path.write_text(before + '{"cut": ')
    assert module(*SWEEP, *flags).returncode == 0
    assert path.read_text().startswith(before) and stored(tmp_path) == stored(reference)
    changed = module(*SWEEP, *flags, "--noise=0.1")
    assert changed.returncode == 2 and "another configuration" in changed.stderr


@pytest.mark.parametrize("cut", ['{"seed": 1, "mc', "\0\0\0", '{"seed": 1, "m{"seed": 9}'])
@pytest.mark.parametrize("after", ["", '\n{"seed": 2}', '\n{"seed": 2}\n'])
def test_only_a_run_whose_line_was_cut_is_done_again(cut, after, tmp_path, capsys):
    (tmp_path / "results.jsonl").write_text('{"seed": 0}\n' + cut + after)
    results = Results(tmp_path)
    assert "truncated in line 2" in capsys.readouterr().err
    found = [results.get({"seed": seed}, lambda: {"new": True}) for seed in range(3)]
    assert ["new" in record for record in found] == [False, True, not after]
    assert Results(tmp_path).records == results.records and not capsys.readouterr().err


def test_a_file_of_something_else_is_left_as_it_is(tmp_path):
    (path := tmp_path / "results.jsonl").write_text("my notes")
    with pytest.raises(ValueError, match="damaged in line 1"):
        Results(tmp_path)
    assert path.read_text() == "my notes"


def test_results_from_before_the_verdict_are_kept_and_pointed_out(module, tmp_path):
    stored = (Path(__file__).parent / "fixtures/sweep_v1.jsonl").read_text()
    (tmp_path / "results.jsonl").write_text(stored)
    done = module(*SWEEP, "--seeds=1", f"--out={tmp_path}")
    assert done.returncode == 0 and "2 runs" in done.stderr and "no verdict" in done.stderr
    assert (tmp_path / "results.jsonl").read_text() == stored


def test_the_sweep_makes_the_runners_fit_with_sizing_repairs_and_verdict(module, tmp_path):
    """An idle intervention shrinks the network, and so few steps call for a repair."""
    flags = [*SWEEP[1:], "--d=2", "--targets=0,1,-1", "--mixing=waves", "--method=hybrid"]
    # A wider model's new start would mend the fit before any repair.
    flags += ["--fit_n_context=0", "--mechanisms=linear", "--max_targets=1"]
    flags = [flag for flag in flags if "grid" not in flag] + ["--seeds=2", "--first_seed=5"]
    flags += ["--config=steps=200,learning_rate=0.001,max_repairs=1"]
    swept = ["experiments.sweep", *flags, "--cpu_devices=1", "--grid=max_repairs=1,0"]
    for name, command in {"sweep": swept, "runner": ["experiments.synthetic", *flags]}.items():
        done = module(*command, f"--out={tmp_path / name}")
        assert done.returncode == 0, done.stderr[-2000:]
    sweep, runner = Results(tmp_path / "sweep"), Results(tmp_path / "runner").records
    assert [record["seed"] for record in runner] == [5, 6]
    for record in runner:
        same, bare = (sweep.find({"seed": record["seed"], "max_repairs": r}) for r in (1, 0))
        assert (same["shd"], same["verdict"]) == (record["shd"], record["verdict"])
        assert same["checks"] == pytest.approx(record["checks"], abs=1e-4)
        assert same["checks"]["sampling_error"] == 3 / 1000
        assert same["mcc"] == pytest.approx(record["mcc"], abs=1e-4) and same["mcc"] > bare["mcc"]


def test_own_pieces_and_any_setting_go_on_the_grid(module, tmp_path):
    flags = [flag for flag in SWEEP if "grid" not in flag and "dim_x" not in flag]
    flags += ["--method=own_pieces:pulled_gaussians", "--mixing=own_pieces:bent", "--seeds=1"]
    flags += [
        "--grid=encoder=mlp,own_pieces:Regularised;whiteness_weight=0.3,0.03;pull_weight=0.01"
    ]
    flags += ["--grid=shift=2:3;n_latents=3;fit_n_context=0;normalize=none;refine=true"]
    done = module(*flags, "--cpu_devices=1", f"--out={tmp_path}", log_compiles=True)
    assert done.returncode == 0, done.stderr[-2000:]
    compiled = Counter(re.findall(r"Compiling jit\((\S+)\)", done.stderr))
    # Each encoder has a program to train, and one for the held-out curves.
    assert compiled["on_one_device"] == 2 * 2 * compiled["simulate"]
    records = Results(tmp_path).records
    assert len({record["mcc"] for record in records}) == 4
    assert all(r["mcc"] > 0.9 and r["shift"] == [2, 3] and r["dim_x"] == 12 for r in records)
    assert {record["mixing"] for record in records} == {"own_pieces:bent"}


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--grid=learning_rat=1", "Did you mean 'learning_rate'"),
        ("--grid=steps=", "is empty"),
        ("--grid=encoder=mlp,conv", "needs images"),
        ("--grid=fit_n_context=0,30", "cannot be recovered"),
        ("--grid=whiteness_weight=1", "Unknown setting"),
        ("--method=own_pieces:nothing", "Cannot find"),
        ("--out={folder}/file/below", "Cannot write"),
        ("--out=gs://bucket/sweep", "only to local paths"),
        (
            "--coordinator=127.0.0.1:{port} --num_processes=2 --process_id=1 --timeout=1",
            "not answer",
        ),
    ],
)
def test_bad_sweeps_stop_before_training(flags, message, module, tmp_path):
    (tmp_path / "file").touch()
    done = module(
        *SWEEP, f"--out={tmp_path}", *flags.format(folder=tmp_path, port=free_port()).split()
    )
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "results.jsonl").exists()


def test_devices_that_share_the_rows_of_one_large_fit_make_the_fit_of_one(module, tmp_path):
    flags = [flag for flag in SWEEP if "grid" not in flag] + ["--seeds=1", "--n=999"]
    flags += ["--config=steps=100,batch_size=1700,max_repairs=0", "--mechanisms=linear"]
    found = []
    for count in (1, 2):
        out = tmp_path / str(count)
        own = "--max_targets=1", f"--cpu_devices={count}", f"--out={out}"
        done = module(*flags, *own, log_compiles=True)
        assert done.returncode == 0, done.stderr[-2000:]
        assert ("P(None, 'runs')" in done.stderr.replace("PartitionSpec", "P")) == (count == 2)
        found.append(Results(out).records[0]["mcc"])
    assert found[0] > 0.9 and found[1] == pytest.approx(found[0], abs=1e-4)


def test_a_process_for_each_core_makes_the_same_fits_and_hands_errors_on(reference):
    config = Config(steps=400, max_repairs=0, learning_rate=0.01)
    design = Design(d=3, dim_x=12, n=1000, mixing="linear")
    fits = Fit(config=config), Fit(config=config, arguments={"normalize": "log"})
    runs = [GridRun({}, TableRun(design, fit, 0)) for fit in fits]
    (record,) = workers.in_processes(runs[:1], None, 1)
    assert record["mcc"] == pytest.approx(stored(reference)[0.01, 0], abs=0.002)
    with pytest.raises(ValueError, match="at least 0"):
        list(workers.in_processes(runs[1:], None, 1))
