"""Labels, covariates and sizes are matched to the rows by their pandas index."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crl_jax import CausalRepresentation

N, RNG = 600, np.random.default_rng(0)
ENV, LANE, ORDER = np.arange(N) % 3, RNG.integers(2, size=N), RNG.permutation(N)
Z = RNG.normal(size=(N, 2)) + 2 * (ENV[:, None] == [1, 2])
SIZE = RNG.integers(2000, 4000, N)
X = RNG.poisson(SIZE[:, None] / 50 * np.exp(Z @ RNG.normal(size=(2, 8)) / 5 + LANE[:, None] / 2))
OBS = pd.DataFrame({"env": ENV, "lane": np.array(["p", "q"])[LANE], "size": SIZE})
BARCODES = pd.Index([f"c{i}" for i in range(N)])
FRESH, TWICE = pd.RangeIndex(N), pd.Index(np.arange(N) % (N // 2))


def estimator():
    return CausalRepresentation(method="linear", normalize="counts", random_state=0)


def notes(obs):
    return {"env": obs["env"], "covariates": obs[["lane"]], "size": obs["size"]}


def frame(index):
    return pd.DataFrame(X, index)


def cells(index):
    return anndata.AnnData(X, pd.DataFrame(index=index.astype(str)))


@pytest.fixture(scope="module")
def model():
    return estimator().fit(X, **notes(OBS))


@pytest.fixture(scope="module")
def responded(model):
    return model.responded(X, **notes(OBS))


@pytest.mark.parametrize("kind", [frame, cells])
def test_every_method_aligns(kind, model, responded):
    x, obs = kind(BARCODES), OBS.set_axis(BARCODES)
    env, same = obs["env"].iloc[ORDER], {"covariates": obs[["lane"]].sort_index()}
    same["size"], plain = obs["size"][::-1], {"covariates": OBS[["lane"]], "size": SIZE}
    z = model.transform(X, **plain)
    np.testing.assert_allclose(estimator().fit_transform(x, env, **same), z, atol=1e-5)
    pd.testing.assert_frame_equal(estimator().fit(x, env=env, **same).effects_, model.effects_)
    np.testing.assert_allclose(model.transform(x, **same), z, atol=1e-5)
    np.testing.assert_allclose(model.log_odds(x, **same), model.log_odds(X, **plain), atol=1e-4)
    model.annotate(x := cells(BARCODES), env=env, **same)
    np.testing.assert_allclose(x.obs["crl_responded"], responded, atol=1e-5)
    np.testing.assert_allclose(x.obsm["X_crl"], z, atol=1e-5)


def with_more(index):
    more = OBS[:9].set_axis(["other"] * 9)
    return pd.concat([more, OBS.set_axis(index).iloc[ORDER]])


LEVELS = pd.MultiIndex.from_arrays([LANE, BARCODES])
MATCHED = {
    "superset": (frame(BARCODES), with_more(BARCODES)),
    "levels": (frame(LEVELS), OBS.set_axis(LEVELS).iloc[ORDER]),
    "categories": (frame(pd.CategoricalIndex(BARCODES)), OBS.set_axis(BARCODES).iloc[ORDER]),
    "integers and text": (cells(FRESH), OBS.iloc[ORDER]),
    "text and integers": (frame(FRESH), OBS.rename(index=str).sort_index()),
    "shuffled and fresh": (frame(ORDER), OBS.set_axis(ORDER).sort_index().reset_index(drop=True)),
    "equal repeats": (frame(TWICE), OBS.set_axis(TWICE)),
    "barcodes and fresh": (cells(BARCODES), OBS),
    "levels and fresh": (frame(LEVELS), OBS),
    "filtered and fresh": (frame(2 * ORDER), OBS),
    "fresh and filtered": (cells(FRESH), OBS.set_axis(2 * ORDER)),
    "joined and fresh": (frame(TWICE), OBS),
    "fresh and joined": (frame(FRESH), OBS.set_axis(TWICE)),
    "no index": (X, OBS.set_axis(ORDER)),
}


@pytest.mark.parametrize("case", MATCHED)
def test_each_row_gets_its_own_values(case, model, responded):
    x, obs = MATCHED[case]
    np.testing.assert_allclose(model.responded(x, **notes(obs)), responded, atol=1e-5)


def test_some_rows_and_a_dict_of_covariates(model, responded):
    given = notes(OBS) | {"covariates": {"lane": OBS["lane"][::-1]}}
    found = model.responded(frame(FRESH).iloc[ORDER[:99]], **given)
    np.testing.assert_allclose(found, responded[ORDER[:99]], atol=1e-5)


def test_polars_has_no_index(model, responded):
    x = pytest.importorskip("polars").DataFrame(X)
    found = model.responded(x, **notes(OBS.set_axis(ORDER)))
    np.testing.assert_allclose(found, responded, atol=1e-5)


@pytest.mark.parametrize(
    "x, obs, message",
    [
        (frame(BARCODES), OBS.set_axis(BARCODES).rename({"c7": "d7"}), "lacks 1 of .* 'c7'"),
        (cells(BARCODES), OBS.set_axis(BARCODES)[2:], "lacks 2 of .* 'c0'"),
        (frame(TWICE), OBS.set_axis(TWICE).iloc[ORDER], "0 is repeated"),
        (frame(FRESH)[:99], OBS, "99 rows but"),
    ],
)
def test_rows_that_cannot_be_matched_are_refused(x, obs, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(x, **notes(obs))


@pytest.mark.parametrize("x", [X, sparse.csr_array(X), frame(FRESH)])
@pytest.mark.parametrize("name", ["covariates", "size"])
def test_two_orders_without_that_of_x_are_refused(x, name):
    obs = OBS.set_axis(BARCODES)
    with pytest.raises(ValueError, match=f"env and {name} have the same index in different orders"):
        estimator().fit(x, **notes(obs) | {name: notes(obs.sort_index())[name]})
