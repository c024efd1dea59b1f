import json

import anndata
import pandas as pd
import pytest

from crl_jax import CausalRepresentation
from crl_jax.cli import main
from experiments import light_tunnel, real_screens, screen_graphs


@pytest.mark.parametrize(
    "method, pooled, control", [("hybrid", 0.82, 0.74), ("contrastive", 0.6, 0.52)]
)
def test_light_tunnel(method, pooled, control, real_data):
    found = light_tunnel.run(real_data / "light_tunnel", method, seed=0)
    assert found["mcc"] >= pooled and found["mcc_control"] >= control
    if method == "hybrid":
        assert found["latents"] == [f"{c}_mid+{c}_strong" for c in ("blue", "green", "red")]
        assert "Drop them" not in " ".join(found["reasons"])
        assert found["reliability"][1] < min(*found["reliability"][::2], 0.8)


def test_papalexi(real_data, monkeypatch):
    models, fit = [], CausalRepresentation.fit
    monkeypatch.setattr(
        CausalRepresentation, "fit", lambda *a, **k: models.append(a[0]) or fit(*a, **k)
    )
    found = real_screens.papalexi(real_data, seed=20)
    # This guide's cells are plainly of two kinds.
    assert 0.45 < models[0].effects_.responding["IFNGR1g2"] < 0.75
    assert found["act"] >= 26 and found["controls that act"] == 0
    assert found["within"] >= 0.9 and found["across"] <= 0.05 and found["loadings"] >= 0.8


def test_papalexi_at_other_depths(real_data):
    found = real_screens.depth(real_data, seed=6)
    assert found["guide"] == "NTg7" and min(found["q at 25%"], found["q at 50%"]) > 0.05
    assert found["control's mean at 30%"] < 0.15


def test_papalexi_by_gene(real_data):
    data = anndata.read_h5ad(real_data / "papalexi" / "papalexi_2021.h5ad")
    model = CausalRepresentation(control="non-targeting", normalize="counts", random_state=0)
    targets = model.fit(data, env="perturbation", covariates="bio_rep").targets_
    assert targets["MYC"] != targets["TNFRSF14"]
    assert (model.loadings_.iloc[:, targets["JAK2"]][["FN1", "STAT2", "STAT1"]] < 0).all()
    assert model.adjacency_[targets["JAK2"], targets["IRF1"]] > 0


def test_papalexi_has_interferon_upstream_of_irf1(real_data):
    data = anndata.read_h5ad(real_data / "papalexi" / "papalexi_2021.h5ad")
    found = []
    for rows in (slice(None), *(data.obs.bio_rep == f"rep_{i}" for i in (1, 2, 3))):
        edges = screen_graphs.papalexi(data, "guide", rows).query("evidence != 'undirected'")
        found.append(set(zip(edges.cause, edges.effect, strict=True)))
    edge = "interferon", "IRF1"
    assert edge in found[0] and sum(edge in own for own in found[1:]) >= 2
    assert not any(edge[::-1] in own for own in found)


def test_norman_has_the_genes_that_change(real_data):
    table = pd.read_csv(real_data / "norman" / "norman_cells.tsv.gz", sep="\t")
    env, more = table.pop("arm"), {"covariates": table.pop("gemgroup").astype(str)}
    more["size"] = table.pop("total_umi")
    model = CausalRepresentation(control="NTC", normalize="counts", random_state=0)
    z, targets = model.fit_transform(table, env, **more), model.targets_
    erythroid = model.loadings_.iloc[:, targets["IKZF3"]]
    assert erythroid["HBG1"] > 0 > erythroid["STAT5A"]
    for label, j in targets.items():
        assert j is None or abs(z[env == label, j].mean()) > 3 / (env == label).sum() ** 0.5


def test_norman(real_data):
    found = real_screens.norman(real_data, seed=20)
    assert found["act"] >= 90 and found["controls that act"] == 0 and found["CEBPB with CEBPE"]
    assert found["loadings"] >= 0.8


def test_sachs_is_not_called_ok(real_data, tmp_path):
    files = map(str, sorted((real_data / "sachs").glob("[1-9]*.csv")))
    flags = ["--control=1. cd3cd28", "--normalize=log", "--n_restarts=1", f"--out={tmp_path}"]
    assert main(["fit", *files, *flags, "--config=max_repairs=0", "--mechanisms=linear"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["verdict"] != "ok"


def test_lincs_has_too_few_rows(real_data, tmp_path, capsys):
    (path,) = (real_data / "lincs").glob("*.csv.gz")
    flags = ["--env=Metadata_broad_sample", "--control=DMSO", f"--out={tmp_path}"]
    assert main(["fit", str(path), *flags]) == 2
    assert "Too few rows per environment" in capsys.readouterr().err
