"""scikit-learn's contracts for what a transformer returns."""

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.exceptions import NotFittedError

from crl_jax import CausalRepresentation
from crl_jax.report.page import render_report

RNG, ENV = np.random.default_rng(0), np.arange(600) % 3
X = (RNG.normal(size=(600, 2)) + 2 * (ENV[:, None] == [1, 2])) @ RNG.normal(size=(2, 4))
FRAME = pd.DataFrame(X, [f"c{i}" for i in range(600)], list("abcd"))


def estimator():
    return CausalRepresentation(method="linear", random_state=0)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_sample_follows_the_global_output_unless_its_own_is_set(library):
    kind, model = pytest.importorskip(library).DataFrame, estimator().fit(FRAME, ENV)
    expected = model.sample(4, [1], 0)
    with config_context(transform_output=library):
        found = [model.sample(4, [1], 0)]
        assert type(model.set_output(transform="default").sample(4)) is np.ndarray
    for rows in (*found, model.set_output(transform=library).sample(4, [1], 0)):
        assert type(rows) is kind and list(rows.columns) == list("abcd")
        np.testing.assert_array_equal(rows.to_numpy(), expected)


def test_latents_of_an_anndata_have_its_obs_names():
    cells, model = anndata.AnnData(FRAME), estimator()
    expected = pd.DataFrame(model.fit_transform(cells, ENV), FRAME.index, model.latent_names_)
    with config_context(transform_output="pandas"):
        pd.testing.assert_frame_equal(estimator().fit_transform(cells, ENV), expected)
    found = model.set_output(transform="pandas").transform(cells[::-1])
    pd.testing.assert_frame_equal(found, expected[::-1], atol=1e-5)


def test_input_features_must_be_those_of_the_fit():
    named, bare = estimator().fit(FRAME, ENV), estimator().fit(X, ENV)
    assert list(named.get_feature_names_out(list("abcd"))) == named.latent_names_
    assert list(bare.get_feature_names_out(list("wxyz"))) == bare.latent_names_
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        named.get_feature_names_out(list("abdc"))
    with pytest.raises(ValueError, match="should have length equal"):
        bare.get_feature_names_out(list("abc"))
    with pytest.raises(NotFittedError):
        estimator().get_feature_names_out()


def test_the_report_matches_labels_by_their_index():
    model = estimator().fit(FRAME, ENV)
    z, reordered = model.transform(FRAME), pd.Series(ENV, FRAME.index).sort_index()
    assert render_report(model, FRAME, reordered, z) == render_report(model, FRAME, ENV, z)
