import os

import jax
import pytest

from crl_jax.support import process
from experiments.sweep.slurm import own_gpus


def task(tasks, local, gpus="0,1,2,3", node=0, **more):
    names = "SLURM_STEP_TASKS_PER_NODE", "SLURM_LOCALID", "CUDA_VISIBLE_DEVICES", "SLURM_NODEID"
    return dict(zip(names, map(str, (tasks, local, gpus, node)), strict=True)) | more


@pytest.mark.parametrize(
    "environment, expected",
    [
        (task("1(x2)", 0), [0, 1, 2, 3]),
        (task("2(x3),1", 1, node=2), [1, 3]),
        (task("2(x3),1", 0, node=3), [0, 1, 2, 3]),
        (task("4", 3, "4,5,6,7"), [3]),
        (task("4", 3, "0"), [0]),
        (task("2", 1, "2,3", SLURM_GPUS_ON_NODE="4"), [0, 1]),
        (task("2", 1, "0,1", SLURM_GPUS_PER_TASK="2"), [0, 1]),
        (task("2", 1, JAX_LOCAL_DEVICE_IDS="3"), None),
        (task("2", 1, ""), None),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, None),
    ],
)
def test_slurm_tasks_share_out_the_gpus_of_their_node(environment, expected):
    assert own_gpus(environment) == expected


@pytest.fixture
def cache_folder(monkeypatch, tmp_path):
    """Choose the cache as a new process would, given our variable and JAX's."""
    before = jax.config.jax_compilation_cache_dir
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def choose(ours, theirs):
        monkeypatch.setenv("CRL_JAX_CACHE", ours)
        jax.config.update("jax_compilation_cache_dir", theirs)
        process.use_compilation_cache()
        return jax.config.jax_compilation_cache_dir

    yield choose
    jax.config.update("jax_compilation_cache_dir", before)


def test_the_cache_that_jax_was_given_is_kept(cache_folder, tmp_path):
    assert cache_folder("", None) == str(tmp_path / "crl_jax")
    assert cache_folder("", "theirs") == "theirs"
    assert cache_folder("ours", "theirs") == "ours"
    assert cache_folder("off", None) is None


def test_the_cache_sheds_its_oldest_programs_and_nothing_else(cache_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "CACHE_BYTES", 250)
    names = ["notes", "jit_c-1-cache", "jit_a-2-cache", "jit_b-3-cache"]
    for used, name in enumerate(names, 1):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (used, 0))
    cache_folder(str(tmp_path), None)
    assert {path.name for path in tmp_path.iterdir()} == {"notes", *names[2:]}


def test_jax_names_its_programs_as_the_trimming_expects(shared_folder):
    jax.jit(lambda x: x * 17)(1.0)
    assert list((shared_folder / "cache").glob("jit_*-cache"))
