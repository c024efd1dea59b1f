import json

import jax
import pytest

from experiments import paper
from experiments.results import Results

SMALL = ["experiments.synthetic", "--d=3", "--n=300", "--mixing=linear", "--fit_n_context=0"]


def test_the_main_job_writes_its_table_results_and_figures(module, tmp_path):
    # So few steps fail the checks, and every wider model would be tried.
    quick = ["--config=steps=200,max_repairs=0", "--mechanisms=linear", "--max_targets=1"]
    done = module(*SMALL, "--seeds=2", *quick, f"--out={tmp_path}")
    assert done.returncode == 0, done.stderr
    records = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    assert [record["method"] for record in records] == ["hybrid", "contrastive"] * 2
    assert {"d", "seed", "mcc", "r2", "auroc", "shd", "shd_top_k", "seconds"} <= set(records[0])
    assert all(record["verdict"] in ("ok", "doubtful", "failed") for record in records)
    assert "±" in done.stdout and len(list(tmp_path.glob("*.png"))) == 2
    assert "paper: contrastive" in paper.table(5, records)


def test_the_papers_protocol_is_a_flagfile(module, tmp_path):
    done = module(*SMALL, "--flagfile=experiments/paper.flags", f"--out={tmp_path}")
    assert done.returncode == 0, done.stderr
    (record,) = Results(tmp_path).records
    assert (record["method"], record["config"]["epochs"]) == ("contrastive", 200)


def test_the_worked_example_reaches_its_figure(module, tmp_path):
    flags = ["--d=4", "--dim_x=20", "--n=2000", "--method=experiments.own_method:recipe"]
    done = module("experiments.synthetic", *flags, f"--out={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert Results(tmp_path).records[0]["mcc"] > 0.9


def test_the_screen_runner_prints_a_row_even_without_escapers(module):
    flags = "--seeds=1", "--d=2", "--genes=150", "--controls=600", "--cells=150", "--escape=0"
    *_, row, mean = module("experiments.screen", *flags).stdout.splitlines()
    cells = [cell.strip() for cell in row.split("|")]
    assert float(cells[2]) > 0.85 and cells[6] == "-" and "mean" in mean


def test_the_image_runner_takes_own_pieces(module, tmp_path):
    flags = ["--method=own_pieces:pulled_gaussians", "--encoder=own_pieces:Regularised"]
    flags += [
        "--mixing=own_pieces:grey_balls",
        "--config=steps=600,pull_weight=0.01,decoder_hidden=32",
    ]
    done = module("experiments.balls", "--balls=1", "--n=1000", *flags, f"--out={tmp_path}")
    assert done.returncode == 0, done.stderr
    (record,) = Results(tmp_path).records
    assert record["r2"] > 0.6 and record["config"]["weights"] == {"pull_weight": 0.01}
    assert len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--d=0", "d must be"),
        ("--nope", "nope"),
        ("--method=x", "method"),
        ("--method=own_pieces:bent", "or a crl_jax.recipes.Recipe"),
        ("--mixing=nowhere:f", "Cannot find"),
        ("--platform=tpu", "no such"),
    ],
)
def test_bad_flags_get_a_short_error(flag, message, module):
    if flag == f"--platform={jax.default_backend()}":
        pytest.skip("This device is present")
    done = module("experiments.synthetic", flag)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_stored_runs_are_not_computed_again(tmp_path):
    Results(tmp_path).get({"seed": 0, "shift": (1, 2)}, lambda: {"mcc": float("nan")})
    assert Results(tmp_path).get({"seed": 0, "shift": (1, 2)}, pytest.fail)["mcc"] is None
    assert Results(tmp_path).get({"seed": 1}, lambda: {"mcc": 1})["mcc"] == 1


def test_a_stored_run_without_an_argument_had_its_default(tmp_path):
    results = Results(tmp_path)
    results.add({"seed": 0, "mcc": 1})
    assert results.find({"seed": 0, "n_restarts": 1}) and not results.find({"n_restarts": 2})
