"""Columns that count guides or hashtags are no features."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crl_jax import CausalRepresentation, cli, load

pytestmark = pytest.mark.filterwarnings(
    "ignore:Writing zarr", "ignore:Consolidated metadata", "ignore:Variable names are not unique"
)

RNG, ENV = np.random.default_rng(0), np.arange(600) % 3
Z = RNG.normal(size=(600, 2)) + 2 * (ENV[:, None] == [1, 2])
GENES = RNG.poisson(50 * np.exp(Z @ RNG.normal(size=(2, 6)) / 5)).astype(np.float32)
LABELS = [0, 3, 8]
KEPT = np.delete(np.arange(9), LABELS)
X = np.empty((600, 9), np.float32)
X[:, KEPT], X[:, LABELS] = GENES, RNG.poisson(200 * (ENV[:, None] == [1, 2, 0]))
TYPES = np.array(["Gene Expression"] * 7 + ["Antibody Capture", "Multiplexing Capture"], object)
TYPES[[0, 3]] = "CRISPR Guide Capture"
# A gene's name repeats, and a guide has that of its gene.
NAMES = ["b", "a", "b", "sg2", "a", "c", "d", "CD4", "tag"]


def cells_of(kind=np.array, column="feature_types", names=NAMES):
    obs = pd.DataFrame({"env": ENV}).rename(index=str)
    return anndata.AnnData(kind(X), obs, pd.DataFrame({column: TYPES}, names))


def estimator():
    return CausalRepresentation(method="linear", normalize="counts", random_state=0)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


def transformed(model, cells, folder):
    model.save(folder / "model")
    cells.write_h5ad(folder / "other.h5ad")
    paths = [str(folder / name) for name in ("model", "other.h5ad")]
    assert cli.main(["transform", *paths, f"--out={folder / 'z.csv'}", "--overwrite"]) == 0
    return pd.read_csv(folder / "z.csv")[model.latent_names_]


@pytest.fixture(scope="module")
def clean():
    return estimator().fit(GENES, ENV)


def check_results(cells, clean):
    close(cells.obsm["X_crl"], clean.transform(GENES))
    close(cells.varm["crl_loadings"][KEPT], clean.loadings_)
    assert np.isnan(cells.varm["crl_loadings"][LABELS]).all()


@pytest.mark.parametrize(
    "kind, column, backed",
    [
        (np.array, "feature_types", False),
        (sparse.csr_matrix, "feature_type", True),
        (sparse.csc_matrix, "rna:feature_types", False),
    ],
)
def test_python_leaves_them_out(kind, column, backed, clean, tmp_path):
    cells = cells_of(kind, column)
    if backed:
        cells.write_h5ad(tmp_path / "a.h5ad")
        cells = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    with pytest.warns(UserWarning, match="Left out 3 of the 9 .* 'b', 'sg2', 'tag'"):
        model = estimator().fit(cells, env="env")
    assert list(model.feature_names_in_) == ["a", "b", "a", "c", "d", "CD4"]
    close(model.transform(cells[:, KEPT]), clean.transform(GENES))
    model.annotate(cells)
    check_results(cells, clean)


@pytest.mark.parametrize(
    "name, kind, layer",
    [
        ("a.h5ad", np.array, "X"),
        ("a.h5ad", sparse.csr_matrix, "raw"),
        ("a.zarr", np.array, "raw"),
        ("a.zarr", sparse.csc_matrix, "counts"),
    ],
)
def test_the_commands_leave_them_out(name, kind, layer, clean, tmp_path, capsys):
    cells, path, out = cells_of(kind), tmp_path / name, tmp_path / "out"
    cells.layers["counts"], cells.raw = kind(X), cells.copy()
    if name == "a.zarr":
        cells.raw.var.pop("feature_types")
    (cells.write_zarr if name == "a.zarr" else cells.write_h5ad)(path)
    flags = ["--method=linear", "--normalize=counts", f"--layer={layer}", "--annotate"]
    assert cli.main(["fit", str(path), *flags, f"--out={out}"]) == 0
    assert "Left out 3 of the 9 columns" in capsys.readouterr().err
    check_results(anndata.read_h5ad(out / "annotated.h5ad"), clean)
    model, z = load(out / "model.safetensors"), clean.transform(GENES)
    without = anndata.AnnData(GENES, var=pd.DataFrame(index=np.array(NAMES)[KEPT]))
    without.layers["counts"], without.raw = GENES, without.copy()
    for other in (cells, without):
        close(model.transform(other), z)
        close(transformed(model, other, tmp_path), z)


def test_a_model_gets_the_columns_that_it_was_fitted_on(clean, tmp_path):
    cells = cells_of(names=list("abcdefghi"))
    named, bare = (estimator().fit(x, ENV) for x in (cells.to_df(), X))
    for model, x, other in ((clean, GENES, cells), (bare, X, cells), (named, X, cells[:, ::-1])):
        close(transformed(model, other := other.copy(), tmp_path), z := model.transform(x))
        model.annotate(other)
        close(other.obsm["X_crl"], z)
        assert np.isfinite(other.varm["crl_loadings"]).all(1).sum() == x.shape[1]


def test_labels_alone_are_refused():
    with pytest.raises(ValueError, match="All columns .* guides or hashtags"):
        estimator().fit(cells_of()[:, LABELS], env="env")
