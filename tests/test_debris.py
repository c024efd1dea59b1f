"""What a killed run leaves behind is cleared by the next, and nothing else is."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from crl_jax.support.atomic import replacing, writable_folder

WRITER = """
import sys
from pathlib import Path
from crl_jax.cli.outputs import outputs
from crl_jax.support.atomic import replacing

with outputs(Path(sys.argv[1]), ["a.csv", "model"], False) as paths:
    paths["a.csv"].write_text("a")
    with replacing(paths["model"]) as inner:
        inner.write_text("model")
        print("writing", flush=True)
        sys.stdin.read()
"""
OWN = [".0123abcd.a.csv", ".crl-jax-notes.tmp", ".gitignore"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("killed", [True, False])
def test_a_later_run_clears_only_what_a_dead_one_left(killed, tmp_path):
    for name in OWN:
        (tmp_path / name).touch()
    command, root = [sys.executable, "-c", WRITER, tmp_path], Path(__file__).parent.parent
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root) as run:
        assert run.stdout.readline() == b"writing\n" and len(names(tmp_path)) > len(OWN)
        if killed:
            run.kill()
            run.wait()
        with replacing(tmp_path / "other") as scratch:
            scratch.touch()
    assert names(tmp_path) == OWN + ([] if killed else ["a.csv", "model"]) + ["other"]


def test_writers_in_one_process_leave_each_other_alone(tmp_path):
    with replacing(tmp_path / "a") as first:
        first.write_text("a")
        writable_folder(tmp_path)
    assert names(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "a"


def test_a_folder_that_was_never_locked_is_cleared_once_it_is_old(tmp_path):
    (scratch := tmp_path / ".crl-jax-0123456789abcdef.tmp").mkdir()
    assert names(writable_folder(tmp_path)) == [scratch.name]
    os.utime(scratch, (0, 0))
    assert names(writable_folder(tmp_path)) == []
