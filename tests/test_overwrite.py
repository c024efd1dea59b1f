"""A folder of results holds one run's files, whenever that run is killed."""

import json
import os
import shutil

import pandas as pd
import pytest

from crl_jax.cli import main
from crl_jax.support.atomic import writable_folder


def shown(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def fit(data, tmp_path_factory):
    (x, env), path = data.table(), tmp_path_factory.mktemp("overwrite") / "data.csv"
    pd.DataFrame(x).add_prefix("f").assign(env=env)[::10].to_csv(path, index=False)
    return ["fit", str(path), "--method=linear"]


@pytest.fixture(scope="module")
def earlier(fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    assert main([*fit, "--separator=+", "--features=f1*,f2,f3", f"--out={folder}"]) == 0
    (folder / "notes.txt").write_text("mine")
    return folder


@pytest.fixture
def out(earlier, tmp_path):
    return shutil.copytree(earlier, tmp_path / "out")


def check_every_kill(command, out, last, monkeypatch):
    """Copy the folder before each change that `command` makes, which is what a kill would leave."""
    old, states, copying = shown(out), [], []

    def after_a_copy(change):
        def changed(*arguments, **options):
            if not copying:
                copying.append(True)
                states.append(shutil.copytree(out, out.with_name(f"state{len(states)}")))
                copying.clear()
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        assert main([*command, "--overwrite", f"--out={out}"]) == 0
    new, ends = shown(out), []
    assert new[last] != old[last] and len(list(out.iterdir())) == len(new)
    for state in states:
        files = shown(state)
        assert files.items() <= old.items() or files.items() <= new.items()
        assert files["notes.txt"] == b"mine" and (last not in files or files in (old, new))
        ends.append([old, new].index(shown(writable_folder(state))))
    assert ends == sorted(ends) and set(ends) == {0, 1}
    return new


def test_a_killed_fit_leaves_one_fit_and_an_earlier_optional_file_goes(fit, out, monkeypatch):
    assert "interactions.csv" in shown(out)
    new = check_every_kill(fit, out, "summary.json", monkeypatch)
    assert "interactions.csv" not in new
    assert list(json.loads(new["summary.json"])["optional_files"]) == [
        "loadings.csv",
        "figure_graph.svg",
        "figure_heatmap.svg",
        "shifts.csv",
        "figure_features.svg",
        "figure_volcano.svg",
        "differential.csv",
    ]


def test_a_killed_simulation_leaves_one_simulation(tmp_path, monkeypatch):
    command, out = ["simulate", "--d=2", "--n=20", "--mixing=linear"], tmp_path / "out"
    assert main([*command, f"--out={out}"]) == 0
    (out / "notes.txt").write_text("mine")
    check_every_kill([*command, "--seed=1"], out, "truth.npz", monkeypatch)


def test_a_file_that_cannot_be_replaced_leaves_the_earlier_fit_whole(fit, out, monkeypatch):
    old, replace = shown(out), os.replace

    def refusing(source, target):
        if source == out / "latents.csv":
            raise PermissionError("It is open in a spreadsheet.")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    assert main([*fit, "--overwrite", f"--out={out}"]) == 2
    assert shown(out) == old and len(list(out.iterdir())) == len(old)


def test_results_that_a_kill_left_aside_still_need_overwrite(fit, out, capsys):
    old, scratch = shown(out), out / ".crl-jax-0123456789abcdef.tmp"
    for name in ("content", "old"):
        (scratch / name).mkdir(parents=True)
    for name in old:
        (out / name).rename(scratch / "old" / name)
    assert main([*fit, f"--out={out}"]) == 2 and "--overwrite" in capsys.readouterr().err
    assert shown(out) == old


def test_optional_files_that_no_fit_wrote_stay(fit, out, capsys):
    own = {"interactions.csv": b"edited", "annotated.h5ad": b"mine"}
    for name, content in own.items():
        (out / name).write_bytes(content)
    assert main([*fit, "--overwrite", f"--out={out}"]) == 0
    assert own.items() <= shown(out).items()
    assert capsys.readouterr().err.count("is not from this fit") == 2


def test_an_earlier_output_that_is_the_input_stays(fit, tmp_path):
    import anndata

    frame, out = pd.read_csv(fit[1]).rename(index=str), tmp_path / "out"
    anndata.AnnData(frame.drop(columns="env"), frame[["env"]]).write_h5ad(tmp_path / "a.h5ad")
    flags = ["--method=linear", "--overwrite", f"--out={out}"]
    assert main(["fit", str(tmp_path / "a.h5ad"), "--annotate", *flags]) == 0
    before = shown(out)["annotated.h5ad"]
    assert main(["fit", str(out / "annotated.h5ad"), *flags]) == 0
    assert shown(out)["annotated.h5ad"] == before
