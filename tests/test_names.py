"""Columns are matched by name, whatever holds them."""

import pickle
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from crl_jax import CausalRepresentation, cli, load
from crl_jax.data.covariates import Covariates

RNG = np.random.default_rng(0)
ENV = np.arange(900) % 3
HIT = ENV[:, None] == [1, 2]
X = (RNG.normal(size=(900, 2)) * (1 - HIT / 2) + 2 * HIT) @ RNG.normal(size=(2, 4))
ORDER = [2, 0, 3, 1]
NAMES = {
    "text": pd.Index(list("abcd")),
    "default": pd.RangeIndex(4),
    "shuffled": pd.Index([3, 1, 0, 2]),
    "integers": pd.Index([410, 20, 530, 7]),
    "floats": pd.Index([0.5, 1.0, 1.5, 2.25]),
    "mixed": pd.Index(["a", 1, "b", 2]),
    "levels": pd.MultiIndex.from_product([["u", "v"], [1, 2]]),
    "dates": pd.date_range("2024-01-01", periods=4),
}


def spelled(frame):
    """With the names that pyarrow gives the columns."""
    names = [tuple(map(str, name)) if isinstance(name, tuple) else name for name in frame]
    return frame.set_axis(list(map(str, names)), axis=1)


KINDS = {
    "pandas": lambda frame: frame,
    "table": lambda frame: pa.table(spelled(frame).to_dict("list")),
    "batch": lambda frame: pa.record_batch(spelled(frame).to_dict("list")),
    "anndata": lambda frame: anndata.AnnData(spelled(frame).rename(index=str)),
    "polars": lambda frame: pytest.importorskip("polars").DataFrame(spelled(frame).to_dict("list")),
}


def fit(x, **more):
    return CausalRepresentation(method="linear", random_state=0).fit(x, ENV, **more)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model for each kind of name, which has been saved and loaded."""
    path, found = tmp_path_factory.mktemp("names") / "model", {}
    for kind, names in NAMES.items():
        fit(pd.DataFrame(X, columns=names)).save(path)
        found[kind] = load(path)
    return found


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("names", NAMES)
def test_shuffled_and_further_columns_give_the_same(names, kind, models):
    model, frame = models[names], pd.DataFrame(X, columns=NAMES[names])
    more = pd.DataFrame({("w", 9) if names == "levels" else "more": ENV * 1.0})
    other = KINDS[kind](pd.concat([more, frame.iloc[:, ORDER]], axis=1))
    close(model.transform(other), model.transform(X))
    close(model.log_odds(other), model.log_odds(X))
    close(model.responded(other, ENV), model.responded(X, ENV))
    with pytest.raises(ValueError, match="lacks columns"):
        model.transform(KINDS[kind](pd.concat([more, frame.iloc[:, 1:]], axis=1)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_keeps_the_names_of_any_frame(kind):
    frame = pd.DataFrame(X, columns=NAMES["text"])
    model = fit(KINDS[kind](frame))
    assert list(model.feature_names_in_) == list(model.loadings_.index) == list("abcd")
    close(model.transform(frame.iloc[:, ORDER]), z := model.transform(X))
    latents = pd.DataFrame(z, columns=model.latent_names_).iloc[:, ::-1]
    close(model.inverse_transform(KINDS[kind](latents)), model.inverse_transform(z))
    close(model.inverse_transform(pd.DataFrame(z)), model.inverse_transform(z))


@pytest.mark.parametrize("names", ["default", "shuffled", "floats", "mixed", "levels"])
def test_names_that_are_not_text_come_back_as_they_were(names, models, tmp_path):
    model, frame = pickle.loads(pickle.dumps(models[names])), pd.DataFrame(X, columns=NAMES[names])
    assert not hasattr(model, "feature_names_in_") and model.loadings_.index.equals(frame.columns)
    model.annotate(cells := KINDS["anndata"](frame.iloc[:, ORDER]))
    close(cells.varm["crl_loadings"], model.loadings_.iloc[ORDER])
    close(cells.obsm["X_crl"], z := model.transform(X))
    model.save(tmp_path / "model")
    spelled(frame).iloc[:, ORDER].assign(env=ENV).to_parquet(tmp_path / "x.parquet")
    paths = [str(tmp_path / name) for name in ("model", "x.parquet")]
    assert cli.main(["transform", *paths, f"--out={tmp_path / 'z.csv'}"]) == 0
    close(pd.read_csv(tmp_path / "z.csv").iloc[:, 1:], z)
    assert model.set_output(transform="pandas").sample(2).columns.equals(frame.columns)


def test_columns_that_nobody_named_go_by_position(models):
    z, named = models["text"].transform(X), pd.DataFrame(X, columns=NAMES["text"])
    for model in (models["text"], models["integers"]):
        close(model.transform(pd.DataFrame(X)), z)
        close(model.transform(pa.table({f"column_{j}": X[:, j] for j in range(4)})), z)
    close(models["default"].transform(named), z)
    close(fit(X).transform(pd.DataFrame(X, columns=NAMES["shuffled"])), z)
    models["default"].annotate(cells := KINDS["anndata"](named))
    close(cells.varm["crl_loadings"], models["default"].loadings_)
    with pytest.raises(ValueError, match="lacks columns"):
        models["text"].transform(pd.DataFrame(X, columns=NAMES["integers"]))


def test_the_index_that_pyarrow_keeps_is_no_feature():
    frame = pd.DataFrame(X, RNG.permutation(len(X)), NAMES["levels"])
    assert fit(pa.Table.from_pandas(frame)).loadings_.index.equals(frame.columns)


@pytest.mark.parametrize("names", ["integers", "levels"])
def test_frames_that_were_converted_or_added_to(names, models):
    frame = pd.DataFrame(X, RNG.permutation(len(X)), NAMES[names]).iloc[:, ORDER]
    as_text = frame.set_axis(list(map(str, frame.columns)), axis=1)
    added = pa.Table.from_pandas(frame).append_column("more", pa.array(X[::-1, 0]))
    for other in (as_text, added):
        close(models[names].transform(other), models[names].transform(X))
    assert (model := fit(added)).n_features_in_ == 5 and model.feature_names_in_[-1] == "more"


NOTES = pd.DataFrame({"lane": RNG.choice(["p", "q"], 900), "dose": RNG.random(900)})


@pytest.mark.parametrize("kind", ["pandas", "table", "batch", "polars"])
@pytest.mark.parametrize("names", ["text", "integers", "levels"])
def test_covariates_are_matched_by_name(names, kind):
    frame = NOTES.set_axis(NAMES[names][:2], axis=1)
    expected = Covariates.fit(NOTES, 900).design(NOTES, 900).toarray()
    for first, second in ((kind, "pandas"), ("pandas", kind)):
        found = Covariates.fit(KINDS[first](frame), 900)
        close(found.design(KINDS[second](frame.iloc[:, ::-1]), 900).toarray(), expected)


def test_covariates_that_were_stored_without_names_or_with_levels():
    expected = (fitted := Covariates.fit(NOTES, 900)).design(NOTES, 900).toarray()
    levels = NOTES.set_axis(NAMES["levels"][:2], axis=1)
    for names, given in ((["0", "1"], NOTES), ([["u", "1"], ["u", "2"]], levels)):
        columns = [c | {"name": name} for c, name in zip(fitted.columns, names, strict=True)]
        close(replace(fitted, columns=columns).design(given, 900).toarray(), expected)
