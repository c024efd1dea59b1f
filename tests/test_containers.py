"""What holds the rows: lazy, backed and sparse tables, and objects that only look like one."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crl_jax import CausalRepresentation, cli

pytestmark = pytest.mark.filterwarnings(
    "ignore:Writing zarr", "ignore:Consolidated metadata", "ignore::FutureWarning:mudata"
)

RNG, ENV = np.random.default_rng(0), np.arange(600) % 3
X = (RNG.normal(size=(600, 2)) + 2 * (ENV[:, None] == [1, 2])) @ RNG.normal(size=(2, 4))
X[::7, 0], X[::5, 1] = 0, 1
OBS = pd.DataFrame({"env": ENV, "lane": pd.Categorical(RNG.choice(["p", "q"], 600))})
OBS, ROWS = OBS.rename(index="c{}".format), RNG.permutation(600)[:500]


def cells_of(kind=np.array):
    cells = anndata.AnnData(kind(X), OBS.copy(), pd.DataFrame(index=list("abcd")))
    cells.raw = cells.copy()
    return cells


def fit(x, env=ENV, **more):
    return CausalRepresentation(method="linear", random_state=0).fit(x, env=env, **more)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.fixture(scope="module")
def model():
    return fit(X)


def refused_everywhere(model, x, message):
    calls = [fit, model.transform, model.log_odds, model.annotate, model.inverse_transform]
    for call in (*calls, lambda x: model.responded(x, ENV), lambda x: fit(x, "env", layer="a")):
        with pytest.raises(ValueError, match=message):
            call(x)


def test_a_mudata_is_refused_with_its_modalities(model, tmp_path, capsys):
    guides = anndata.AnnData(X[:, :1], OBS[[]])
    both = pytest.importorskip("mudata").MuData({"gdo": guides, "rna": cells_of()})
    refused_everywhere(model, both, r"modalities \['gdo', 'rna'\].*mdata\['rna'\]")
    both.write(tmp_path / "a.h5mu")
    both.write_zarr(tmp_path / "a.zarr")
    for name in ("a.h5mu", "a.zarr"):
        assert cli.main(["fit", str(tmp_path / name), "--annotate", f"--out={tmp_path}"]) == 2
        error = capsys.readouterr().err
        assert "is a MuData" in error and "'gdo'" in error and "mdata['rna']" in error


def test_other_wrappers_are_refused(model):
    cells = cells_of()
    refused_everywhere(model, cells.raw, 'layer="raw"')
    refused_everywhere(model, [[cells, cells]], "holds objects of the type AnnData")
    refused_everywhere(model, anndata.experimental.AnnCollection([cells]), "AnnCollection")
    with pytest.raises(ValueError, match="env holds -.*1 or a dose"):
        fit(X, env=cells)
    for name in ("covariates", "size"):
        with pytest.raises(ValueError, match=f"{name} is of the type AnnData"):
            fit(X, **{name: cells})


def check_like_memory(cells, rows):
    names, same = {"env": "env", "covariates": ["lane"]}, cells_of()[rows]
    model, expected = fit(cells, **names).set_output(transform="pandas"), fit(same, **names)
    close(z := model.transform(cells, layer="raw"), expected.transform(same))
    assert z.index.equals(same.obs_names)
    close(model.responded(cells, cells.obs["env"], covariates=OBS), expected.responded(same))
    model.annotate(cells)
    close(cells.obsm["X_crl"], z)
    close(cells.varm["crl_loadings"], expected.loadings_)
    close(cells.obs["crl_responded"], expected.responded(same))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_a_lazy_anndata(kind, tmp_path):
    pytest.importorskip("dask"), pytest.importorskip("xarray")
    cells_of(kind).write_zarr(path := tmp_path / "a.zarr")
    lazy = anndata.experimental.read_lazy(path, load_annotation_index=kind is not np.array)
    check_like_memory(lazy, slice(None))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])
def test_a_view_of_a_backed_anndata(kind, tmp_path):
    cells_of(kind).write_h5ad(tmp_path / "a.h5ad")
    whole = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    check_like_memory(whole[ROWS], ROWS)
    assert whole.isbacked and not whole.obsm and whole.X[:2].shape == (2, 4)


@pytest.mark.parametrize("fills", [[0] * 4, [1] * 4, [np.nan] * 4, [0, 1, np.nan], [0]])
def test_a_sparse_frame_with_any_fill_value(fills, model):
    frame = pd.DataFrame(X).astype({j: pd.SparseDtype(float, v) for j, v in enumerate(fills)})
    close(fit(frame).transform(frame), model.transform(X))


def test_gaps_that_stand_for_nan_are_named(model):
    frame = pd.DataFrame(np.where(X == 0, np.nan, X)).astype(pd.SparseDtype(float, np.nan))
    with pytest.raises(ValueError, match="column 0 has the fill value NaN"):
        fit(frame)
    close(model.transform(frame.fillna(0)), model.transform(X))
