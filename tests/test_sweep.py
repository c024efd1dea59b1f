import json
import socket
import time

import pytest

SWEEP = [
    "experiments.sweep",
    "--d=3",
    "--dim_x=12",
    "--n=1000",
    "--mixing=linear",
    "--platform=cpu",
]
SWEEP += ["--config=steps=300", "--seeds=3", "--grid=learning_rate=0.01,1e30"]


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
    done = module(*SWEEP, "--cpu_devices=1", f"--out={out}", env={"JAX_LOG_COMPILES": "1"})
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stderr.count("Compiling jit(on_one_device)") in (1, 2)
    assert done.stderr.count("Finished XLA compilation of jit(on_one_device)") == done.stderr.count(
        "Finished XLA compilation"
    )
    return out


def test_diverged_runs_are_marked_and_the_rest_learn(reference):
    found = stored(reference)
    assert all(found[0.01, seed] > 0.95 and found[1e30, seed] is None for seed in range(3))
    assert "diverged" in (reference / "summary.md").read_text()
    assert (reference / "summary.png").stat().st_size > 1000


def test_several_devices_agree(module, reference, tmp_path):
    done = module(*SWEEP, "--cpu_devices=2", "--runs_per_device=2", f"--out={tmp_path}")
    assert done.returncode == 0, done.stderr[-2000:]
    assert stored(tmp_path) == pytest.approx(stored(reference), abs=0.002)


def test_two_processes_agree(module, reference, tmp_path):
    flags = [f"--coordinator=127.0.0.1:{free_port()}", "--num_processes=2", "--timeout=60"]
    flags += ["--cpu_devices=1", f"--out={tmp_path}"]
    children = [module(*SWEEP, *flags, f"--process_id={i}", wait=False) for i in range(2)]
    try:
        logs = [child.communicate(timeout=300)[1] for child in children]
    finally:
        for child in children:
            child.kill()
    assert [child.returncode for child in children] == [0, 0], logs
    assert stored(tmp_path) == pytest.approx(stored(reference), abs=0.002)


def test_a_killed_sweep_resumes_and_refuses_another_configuration(module, reference, tmp_path):
    flags, path = ["--cpu_devices=1", f"--out={tmp_path}"], tmp_path / "results.jsonl"
    with module(*SWEEP, *flags, wait=False) as child:
        while child.poll() is None and not (path.exists() and path.read_text().endswith("\n")):
            time.sleep(0.01)
        child.kill()
    before = path.read_text()
    path.write_text(before + '{"cut": ')
    assert module(*SWEEP, *flags).returncode == 0
    assert path.read_text().startswith(before) and stored(tmp_path) == stored(reference)
    changed = module(*SWEEP, *flags, "--noise=0.1")
    assert changed.returncode == 2 and "another configuration" in changed.stderr


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--grid=learning_rat=1", "Did you mean 'learning_rate'"),
        ("--grid=steps=", "is empty"),
        ("--out={folder}/file/below", "Cannot write"),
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
