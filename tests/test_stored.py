"""What users stored with a release still opens, whole, and gives what it gave."""

import json
import pickle
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stored_encoders import Normalised

from crl_jax import Config, Diagnostics, load
from experiments import own_method

FIXTURES = Path(__file__).parent / "fixtures"
STORED = sorted([*FIXTURES.glob("format*/*.safetensors"), *FIXTURES.glob("format*/*.pickle")])
OWN = {"encoder": Normalised(), "method": own_method.recipe}


def check_outputs(model, then):
    def close(found, name):
        scale = np.nanmax(np.abs(then[name]))
        np.testing.assert_allclose(found, then[name], rtol=1e-3, atol=1e-5 * scale, err_msg=name)

    more = {}
    if "lane" in then:
        columns = {name: then[name] for name in ("lane", "dose") if name in then}
        more = {"covariates": pd.DataFrame(columns), "size": then.get("size")}
    if "lane" in then or "responded" in then:
        close(model.responded(then["x"], then["env"], **more), "responded")
        close(model.effects_, "effects_")
    if "lane" in then or "loadings_" in then:
        close(model.loadings_, "loadings_")
    # Row by row, or the clipped row's large values would set the tolerance for all.
    for name, method in (("z", model.transform), ("log_odds", model.log_odds)):
        for row, expected in zip(method(then["x"], **more), then[name], strict=True):
            np.testing.assert_allclose(row, expected, atol=2e-4 * max(np.abs(expected).max(), 1))
    if "sample" in then:
        close(model.inverse_transform(then["z"][:4]), "decoded")
        close(model.sample(4, model.environments_[:1], random_state=0), "sample")
    for name in ("adjacency_", "edge_scores_", "edge_stability_"):
        np.testing.assert_array_equal(getattr(model, name), then[name])
    if "target_matrix_" in then:
        np.testing.assert_array_equal(model.target_matrix_, then["target_matrix_"])
    history = {name.removeprefix("history_"): then[name] for name in then if "history_" in name}
    np.testing.assert_equal(model.history_, history)
    facts, given = json.loads(then["facts"].item()), model.get_params()
    given |= {"config": asdict(model.config), "encoder": str(model.encoder)}
    given["method"] = getattr(model.method, "name", model.method)
    # JSON has no tuples.
    for edges in ("required_edges", "forbidden_edges"):
        if pairs := facts["arguments"].get(edges):
            facts["arguments"][edges] = list(map(tuple, pairs))
    facts["diagnostics"]["outliers"] = list(map(tuple, facts["diagnostics"].get("outliers", ())))
    assert facts["arguments"].pop("config").items() <= given["config"].items()
    assert facts["arguments"].items() <= given.items()
    assert model.diagnostics_ == Diagnostics(**facts["diagnostics"])
    assert model.targets_ == dict(facts["targets"])
    assert model.latent_names_ == list(model.graph_) == facts["latent_names"]
    assert list(getattr(model, "feature_names_in_", [])) == facts["features"]


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_model_gives_what_it_gave_and_again_after_saving(path, tmp_path):
    pickled = path.suffix == ".pickle"
    model = pickle.loads(path.read_bytes()) if pickled else load(path, **OWN)
    then = np.load(path.with_suffix(".npz"))
    check_outputs(model, then)
    model.save(tmp_path / "model")
    check_outputs(load(tmp_path / "model", **OWN | {"method": model.method}), then)


@pytest.mark.parametrize("name", ["annotated.safetensors", "annotated.pickle"])
def test_a_stored_model_finds_its_columns_in_an_anndata(name):
    import anndata

    path, then = FIXTURES / "format2" / name, np.load(FIXTURES / "format2/annotated.npz")
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else load(path)
    obs = pd.DataFrame({"guide": then["env"], "lane": then["lane"], "total": then["size"]})
    genes = pd.DataFrame(index=list("abcdefgh"))
    cells = anndata.AnnData(obs=obs.rename(str), var=genes, layers={"counts": then["x"]})[:4].copy()
    model.annotate(cells)
    np.testing.assert_allclose(cells.obsm["X_crl"], then["z"][:4], atol=1e-3)
    np.testing.assert_allclose(cells.obs["crl_responded"], then["responded"][:4], atol=1e-3)


@pytest.mark.parametrize("name", ["table", "images"])
def test_version_1_files_still_give_what_they_gave(name):
    model, then = load(FIXTURES / f"{name}_v1.safetensors"), np.load(FIXTURES / f"{name}_v1.npz")
    np.testing.assert_allclose(model.transform(then["x"]), then["z"], atol=1e-3)
    np.testing.assert_allclose(
        model.inverse_transform(then["z"]), then["decoded"], atol=0.01, rtol=1e-3
    )
    assert model.sample(2, model.environments_[:1]).shape[1:] == then["x"].shape[1:]


def test_the_public_classes_open_under_the_names_that_the_first_release_pickled():
    assert pickle.loads(b"ccrl_jax.diagnostics\nDiagnostics\n.") is Diagnostics
    assert pickle.loads(b"ccrl_jax.config\nConfig\n.") is Config
