import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crl_jax import CausalRepresentation, Config
from crl_jax.data.environments import index_environments
from crl_jax.data.source import Source
from crl_jax.observations import choose_observation

X = np.random.default_rng(0).normal(size=(120, 4))
ENV = np.repeat([0, 1, 2], 40)
IMAGES = np.zeros((120, 16, 16, 3), np.uint8)


def observation_of(source, normalize):
    environments = index_environments(np.arange(source.shape[0]) % 2, 0, source.shape[0])
    return choose_observation(normalize, False).fit(source, environments, Config())


def spoilt(value):
    x = X.copy()
    x[7, 2] = value
    return x


@pytest.mark.parametrize(
    "x, env, arguments, message",
    [
        (spoilt(np.nan), ENV, {}, r"NaN\) in row 7, column 2"),
        (spoilt(np.inf), ENV, {}, "infinite value in row 7"),
        (X, ENV[1:], {}, "lengths must match"),
        (X, None, {}, "env="),
        (X, 0 * ENV, {}, "single environment"),
        (X, ENV, {"control": "a"}, "'a' is not among"),
        (X, ENV + 1, {}, "control="),
        (X[:60], ENV[:60], {}, "Too few rows.*largest intervention 20"),
        (X[20:], ENV[20:], {}, "Too few rows.*control has 20"),
        (np.zeros((300, 2)), np.arange(300), {}, "Too few rows"),
        (X, ENV + 0.5, {}, "strings or integers"),
        (X, ["a", None] * 60, {"control": "a"}, "missing"),
        (X, [0, "a"] * 60, {}, "mix strings and integers"),
        (pd.DataFrame(X).assign(well="A1"), ENV, {}, "'well' holds"),
        (0 * X, ENV, {}, "constant"),
        (X[:, 0], ENV, {}, "rows, features"),
        (X + 1j, ENV, {}, "real numbers"),
        (X, ENV, {"normalize": "log"}, "at least 0"),
        (X, ENV, {"method": "pca"}, "method must be"),
        (X, ENV, {"mechanisms": "x"}, "mechanisms must be"),
        (X, ENV, {"random_state": 0.5}, "random_state"),
        (IMAGES, ENV, {"normalize": "log"}, "tables, not images"),
        (X, ENV, {"n_latents": 3}, "n_context"),
        (X, ENV, {"n_context": 9}, "4 distinct"),
        (X, ENV, {"n_latents": 1, "method": "contrastive"}, "one intervention per latent"),
        (X, ENV, {"encoder": "conv"}, "needs images"),
        (X, ENV, {"config": {"steps": 1}}, "Config"),
        (IMAGES, ENV, {"method": "linear"}, "not images"),
        (IMAGES, ENV, {}, "Every image is the same"),
        (IMAGES.transpose(0, 3, 1, 2), ENV, {}, "channels come first"),
        (IMAGES[..., 0], ENV, {}, "grey"),
        ([*IMAGES[1:], IMAGES[0, :8]], ENV, {}, "mixed sizes.*image 119"),
        (np.broadcast_to(0.0, (10**8, 2)), ENV, {}, "past the limit"),
        (sparse.csr_array((120, 10**6)), ENV, {}, "past the limit"),
        (np.zeros((60_000, 2)), np.arange(60_000), {}, "past the limit"),
    ],
)
def test_bad_input_names_its_cause(x, env, arguments, message):
    with pytest.raises(ValueError, match=message):
        CausalRepresentation(**arguments).fit(x, env)


@pytest.mark.parametrize("bad", [{"steps": 0}, {"learning_rate": 0}, {"steps": 1, "epochs": 1}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Config(**bad)


@pytest.mark.parametrize("normalize", [None, "log", "counts"])
def test_sparse_rows_scale_like_dense_ones_and_back(normalize):
    counts = np.random.default_rng(0).poisson(0.7, (500, 30))
    if normalize == "counts":
        # Rows of other sizes are corrected for their depth, which `test_depth` covers.
        counts[:, 0] = 50 - counts[:, 1:].sum(1)
    found = observation_of(Source(sparse.csc_matrix(counts)), normalize)
    np.testing.assert_allclose(found.inverse(found.forward(counts)), counts, atol=1e-4)
    expected = np.log1p(counts) if normalize else counts
    np.testing.assert_allclose(
        found.forward(counts), (expected - expected.mean(0)) / expected.std(0), atol=1e-4
    )


def test_a_wide_sparse_table_is_projected_without_being_made_dense(monkeypatch):
    rng, sizes = np.random.default_rng(0), []
    x = sparse.random_array((3000, 1500), density=0.02, format="csr", random_state=rng)
    toarray = sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda a: sizes.append(a.shape[0]) or toarray(a)
    )
    found = observation_of(Source(x), None)
    assert found.shape == (512,) and max(sizes) < 1500
    projected = found.forward(toarray(x))
    assert projected.var(0).mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(found.forward(found.inverse(projected)), projected, atol=1e-3)
