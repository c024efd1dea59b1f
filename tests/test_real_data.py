import json

import pytest

from crl_jax.cli import main
from experiments import light_tunnel, real_screens


@pytest.mark.parametrize(
    "method, pooled, control", [("hybrid", 0.82, 0.74), ("contrastive", 0.6, 0.52)]
)
def test_light_tunnel(method, pooled, control, real_data):
    found = light_tunnel.run(real_data / "light_tunnel", method, seed=0)
    assert found["mcc"] >= pooled and found["mcc_control"] >= control
    if method == "hybrid":
        assert found["latents"] == [f"{c}_mid+{c}_strong" for c in ("blue", "green", "red")]


def test_papalexi(real_data):
    found = real_screens.papalexi(real_data, seed=20)
    assert found["act"] >= 26 and found["controls that act"] == 0
    assert found["within"] >= 0.9 and found["across"] <= 0.05


def test_norman(real_data):
    found = real_screens.norman(real_data, seed=20)
    assert found["act"] >= 90 and found["controls that act"] == 0 and found["CEBPB with CEBPE"]


def test_sachs_is_not_called_ok(real_data, tmp_path):
    files = map(str, sorted((real_data / "sachs").glob("[1-9]*.csv")))
    flags = ["--control=1. cd3cd28", "--normalize=log", "--n_restarts=1", f"--out={tmp_path}"]
    assert main(["fit", *files, *flags, "--config=max_repairs=0"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["verdict"] != "ok"


def test_lincs_has_too_few_rows(real_data, tmp_path, capsys):
    (path,) = (real_data / "lincs").glob("*.csv.gz")
    flags = ["--env=Metadata_broad_sample", "--control=DMSO", f"--out={tmp_path}"]
    assert main(["fit", str(path), *flags]) == 2
    assert "Too few rows per environment" in capsys.readouterr().err
