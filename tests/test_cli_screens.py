"""The commands on a pooled screen, as an AnnData and as a plain table."""

import contextlib
import io
import json
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy_screen import CONTROL, ScreenDesign, simulate_screen
from scipy import sparse
from sklearn.metrics import roc_auc_score

from crl_jax import load, metrics
from crl_jax.cli import main
from crl_jax.cli.labels import typed
from crl_jax.data.environments import index_environments
from crl_jax.io import readers, writers

# Python hides these from users, and pytest would have the command print them.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

DESIGN = ScreenDesign(d=2, guides=2, idle=1, cells=300, controls=900, context=1, genes=200)
RARE = "=rare"
FLAGS = ["--env=guide", "--normalize=counts", "--size=total", "--covariates=mito", "--batches=lane"]


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        return main(list(map(str, arguments))), out.getvalue()


@pytest.fixture(scope="module")
def screen():
    return simulate_screen(0, DESIGN)


@pytest.fixture(scope="module")
def cells(screen):
    """Counts in a layer, a control of two guides, a tiny group, and two genes of one name."""
    counts, guide = sparse.csr_matrix(screen.counts), screen.guide.astype(object)
    control = np.flatnonzero(guide == CONTROL)
    guide[control[::2]], guide[control[1::2]], guide[control[:5]] = "NT1", "NT2", RARE
    obs = {
        "guide": pd.Categorical(guide),
        "lane": [int(name[-1]) + 1 for name in screen.batch],
        "mito": np.random.default_rng(0).random(len(guide)).round(3),
        "total": 2 * screen.counts.sum(1),
    }
    barcodes = ["-first", *(f"cell{i}" for i in range(1, len(guide)))]
    found = anndata.AnnData(counts.log1p(), pd.DataFrame(obs, barcodes), layers={"counts": counts})
    found.var_names = ["@gene", "twice", "twice", *(f"g{j}" for j in range(3, DESIGN.genes))]
    found.uns["mine"] = "kept"
    return found


@pytest.fixture(scope="module")
def fitted(cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen")
    cells.write_h5ad(data := folder / "cells.h5ad")
    before, flags = data.read_bytes(), ["--control=NT*", "--layer=counts", "--annotate"]
    code, printed = run("fit", data, *FLAGS, *flags, "--out", folder / "out")
    assert code == 0 and data.read_bytes() == before, printed
    return folder, printed


def test_the_tables_hold_the_screens_truth(fitted, screen, cells):
    out = fitted[0] / "out"
    latents, responders = (pd.read_csv(out / name) for name in ("latents.csv", "responders.csv"))
    assert list(responders) == [*latents.columns[:2], "responded"]
    assert latents["barcode"].tolist() == ["'-first", *cells.obs_names[1:]]
    assert metrics.mcc(screen.z, latents.iloc[:, 2:]) > 0.85
    active = responders["environment"].map(screen.targets).notna()
    assert roc_auc_score(screen.responded[active], responders["responded"][active]) > 0.8
    assert responders["responded"].isna().tolist() == (cells.obs["guide"] == RARE).tolist()

    effects = pd.read_csv(out / "effects.csv", index_col="intervention")
    assert list(effects) == [
        "rows",
        "effect",
        "q_value",
        "responding",
        "latent",
        "low",
        "high",
        "responding_low",
        "responding_high",
    ]
    assert effects.loc[f"'{RARE}"].dropna().to_dict() == {"rows": 5}
    for guide, target in screen.targets.items():
        row = effects.loc[guide]
        assert row["rows"] == (screen.guide == guide).sum()
        assert (row["q_value"] < 0.05) == (guide in str(row["latent"])) == (target is not None)

    loadings = pd.read_csv(out / "loadings.csv", index_col="feature")
    assert list(loadings.index) == ["'@gene", *cells.var_names[1:]]
    np.testing.assert_allclose(loadings, load(out / "model.safetensors").loadings_, rtol=1e-6)


def test_the_figures_come_with_their_numbers(fitted, cells):
    out = fitted[0] / "out"
    model = load(out / "model.safetensors")
    for name in ("graph", "heatmap", "features", "volcano"):
        texts = ElementTree.parse(out / f"figure_{name}.svg").getroot().itertext()
        assert "guide_000" in "".join(texts)
    np.testing.assert_allclose(
        pd.read_csv(out / "shifts.csv", index_col=0), model.shifts_, atol=1e-6
    )
    changes = pd.read_csv(out / "differential.csv")
    assert len(changes) == DESIGN.genes * len(model.environments_) and "'@gene" in set(
        changes.feature
    )
    edges = pd.read_csv(out / "edges.csv")
    assert (
        sorted(edges.evidence) == sorted(model.edges_.evidence) and (edges.low < edges.high).all()
    )
    page = (out / "report.html").read_text()
    assert page.index("What was found") < page.index("is upstream of") < page.index("<h2>Verdict")


def test_genes_come_from_a_column_and_figures_can_be_left_out(screen, tmp_path):
    table = pd.DataFrame(screen.counts.toarray().astype(int)).add_prefix("g")
    genes = {guide: f"g{j}" for guide, j in screen.targets.items() if j is not None}
    table = table.assign(
        guide=screen.guide, lane=screen.batch, Gene=pd.Series(screen.guide).map(genes)
    )
    table.to_csv(data := tmp_path / "cells.csv", index=False)
    flags = "fit", data, "--env=guide", f"--control={CONTROL}", "--normalize=counts", "--no_figures"
    code, printed = run(
        *flags, "--genes=gene", "--batches=lane", "--n_restarts=1", "--out", out := tmp_path / "out"
    )
    assert code == 0 and not list(out.glob("*.svg")), printed
    assert pd.read_csv(out / "guides.csv", index_col=0).gene.to_dict() == genes
    assert sorted(load(out / "model.safetensors").latent_names_) == ["g0", "g1"]
    code, printed = run(*flags, "--genes=target", "--out", tmp_path / "other")
    assert code == 2 and "--genes" in printed


def test_the_claims_and_the_design_are_printed_and_stored(fitted):
    folder, printed = fitted
    summary = json.loads((folder / "out/summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["controls"] == ["NT1", "NT2"] and summary["set_aside"] == {RARE: 5}
    assert summary["covariates"] == {"mito": "numeric", "lane": "batch"}
    assert list(summary["reliability"]) == summary["latent_names"]
    assert list(summary["claims"]) == ["effects", "targets", "latents", "graph"]
    assert all(f"{claim} {verdict}" in printed for claim, verdict in summary["claims"].items())
    assert "lane (3 batches)" in printed and "warning" not in printed


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_the_annotated_copy_is_what_python_gives(fitted, cells):
    out, mine = fitted[0] / "out", cells.copy()
    copy = anndata.read_h5ad(out / "annotated.h5ad")
    load(out / "model.safetensors").annotate(mine)
    pd.testing.assert_frame_equal(copy.obs, mine.obs, atol=1e-5)
    np.testing.assert_allclose(copy.obsm["X_crl"], mine.obsm["X_crl"], atol=1e-5)
    latents = pd.read_csv(out / "latents.csv").iloc[:, 2:]
    np.testing.assert_allclose(copy.obsm["X_crl"], latents, atol=1e-5)
    assert copy.uns["mine"] == "kept" and (copy.X != cells.X).nnz == 0
    assert copy.varm["crl_loadings"].shape == (DESIGN.genes, DESIGN.d)


@pytest.mark.filterwarnings("ignore")
def test_transform_falls_back_on_the_names_of_the_fit(fitted, cells, tmp_path):
    out, halves = fitted[0] / "out", [tmp_path / "a.zarr", tmp_path / "b.h5ad"]
    cells[:700].copy().write_zarr(halves[0])
    cells[700:].copy().write_h5ad(halves[1])
    command = ["transform", out / "model.safetensors", "--overwrite", "--out", tmp_path / "z.csv"]
    assert run(*command, *halves)[0] == 0
    expected = pd.read_csv(out / "latents.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "z.csv"), expected, atol=1e-5)

    for flag, message in (("--layer=X", "log"), ("--covariates=total", "not among the covariates")):
        code, printed = run(*command, halves[1], flag)
        assert code == 2 and message in printed
    (new := cells[:9].copy()).obs["lane"] = 7
    new.write_h5ad(halves[1])
    assert "batch '7', which was not seen" in run(*command, halves[1])[1]


def test_a_table_gives_what_the_anndata_gives(fitted, cells, tmp_path):
    frame = pd.DataFrame(cells.layers["counts"].toarray().astype(int)).add_prefix("g")
    frame.join(cells.obs.reset_index(drop=True)).to_csv(data := tmp_path / "a.csv", index=False)
    out, z = tmp_path / "out", tmp_path / "z.csv"
    assert run("fit", data, *FLAGS, "--control=NT1", "--control=nt2", "--out", out)[0] == 0
    assert run("transform", out / "model.safetensors", data, "--out", z)[0] == 0
    assert z.read_text() == (out / "latents.csv").read_text()
    expected = pd.read_csv(fitted[0] / "out/latents.csv").drop(columns="barcode")
    pd.testing.assert_frame_equal(pd.read_csv(z), expected, atol=1e-2)
    code, printed = run("fit", data, "--annotate", "--out", tmp_path / "no")
    assert code == 2 and "one .h5ad" in printed and not (tmp_path / "no").exists()


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--layer=nope"], "no layer 'nope'. With --layer, choose from ['X', 'counts']"),
        (["--covariates=nope"], "no column 'nope' for a covariate"),
        (["--batches=guide"], "holds the environments"),
        (["--size=total"], "needs --normalize=counts"),
        (["--control=NT1,XT*"], "'XT*' is not among"),
        (["--control=NT1", "--features=tw*"], "two columns named 'twice'"),
    ],
)
def test_bad_flags_get_one_line(flags, message, fitted, tmp_path):
    code, printed = run("fit", fitted[0] / "cells.h5ad", "--env=guide", *flags, "--out", tmp_path)
    assert code == 2 and message in printed and printed.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_replaced(fitted):
    out = fitted[0] / "out"
    code, printed = run("fit", out / "annotated.h5ad", "--annotate", "--overwrite", "--out", out)
    assert code == 2 and "is one of the inputs" in printed


@pytest.mark.parametrize(
    "labels, control, expected",
    [
        (["a,b", "a", "b"], ["a,b"], "a,b"),
        (["a", "b", "c"], ["B, a", "a"], ["b", "a"]),
        (["NT*", "NT1"], ["NT*"], "NT*"),
        (["NT2", "NT1", "x", "y"], ["NT*,x"], ["NT1", "NT2", "x"]),
        (["0", "1", "2"], ["0,2"], [0, 2]),
        (["0", "1"], [], None),
    ],
)
def test_several_controls(labels, control, expected):
    assert typed([], np.array(labels, object), control)[1] == expected


def test_digits_that_an_anndata_stores_as_text_stay_text(tmp_path):
    obs = pd.DataFrame({"text": ["0", "1"], "number": [0, 1]}, ["a", "b"])
    anndata.AnnData(np.eye(2), obs).write_h5ad(tmp_path / "a.h5ad")
    for column, control in (("text", "0"), ("number", 0)):
        parts = [readers.read_part(tmp_path / "a.h5ad", column)]
        labels, found = typed(parts, readers.labels_of(parts), [])
        assert labels.tolist() == obs[column].tolist()
        assert index_environments(labels.repeat(30), found, 60).labels[0] == control


def test_json_has_no_nan_and_a_latent_may_be_called_anything(tmp_path):
    writers.write_json(path := tmp_path / "a", {"a": {1: [np.float32("nan"), -np.inf, 0.5]}})
    assert json.loads(path.read_text()) == {"a": {"1": [None, None, 0.5]}}
    writers.write_columns(path, {"feature": np.array(["=g"])}, np.ones((1, 1)), ["feature"])
    assert path.read_text().split() == ['"feature_","feature"', '"\'=g",1.0']
