"""What every observation model, read-out and recipe promises. A table's entry gets it all."""

import ast
import json
import pickle
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.decomposition import PCA
from worlds import mixed_latents

from crl_jax import Config, load, metrics
from crl_jax.data.environments import index_environments
from crl_jax.data.source import Source
from crl_jax.discover import Moments
from crl_jax.discover.given import resampled_stability
from crl_jax.discover.read_out import ReadOut
from crl_jax.observations import OBSERVATIONS, choose_observation
from crl_jax.observations.log import Log
from crl_jax.recipes import RECIPES, Reading
from crl_jax.store import latents
from experiments import own_method

ROOT = Path(__file__).parent.parent


def through_json(record):
    """Return a copy of `record`, which may hold nothing but arrays and JSON."""
    arrays = []

    def set_aside(value):
        assert isinstance(value, np.ndarray | np.generic)
        arrays.append(value)
        return {"$": len(arrays) - 1}

    text = json.dumps(record, default=set_aside)
    return json.loads(text, object_hook=lambda d: arrays[d["$"]] if "$" in d else d)


@pytest.mark.parametrize("model", OBSERVATIONS.values(), ids=OBSERVATIONS)
def test_an_observation_model(model):
    shape = (300, 8, 8, 3) if model.takes_images else (300, 10)
    rows = np.random.default_rng(0).multinomial(
        4000, np.ones(np.prod(shape[1:])) / np.prod(shape[1:]), 300
    )
    rows = rows.reshape(shape)
    found = model.fit(Source(rows), index_environments(np.arange(300) % 3, 0, 300), Config())
    x = found.forward(rows)
    assert (x.dtype, x.shape[1:], found.raw_shape) == (np.float32, found.shape, shape[1:])
    assert (x**2).mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(found.forward(rows[5:6]), x[5:6])
    np.testing.assert_allclose(found.inverse(x), rows, rtol=1e-4)
    assert metrics.mcc(rows.reshape(300, -1), found.scores(rows).reshape(300, -1)) > 0.99
    stored = model.from_record(through_json(found.record()))
    np.testing.assert_array_equal(stored.forward(rows), x)
    np.testing.assert_array_equal(stored.inverse(x), found.inverse(x))
    assert choose_observation(model.normalize, model.takes_images).normalize == model.normalize


def read_flexibly(reading):
    reader = ReadOut(reading)
    return reader.structure(reader.widest(reader.linear()))


@pytest.mark.parametrize("read", [RECIPES["hybrid"].read, read_flexibly])
def test_a_read_out_and_its_density(read):
    truth, z, h = mixed_latents(0, d=4)
    found, rng = read(Reading(h, Moments.of(h))), np.random.default_rng(0)
    graph, density = found.adjacency, found.density
    scores = metrics.evaluate(z[0], found.latents(h[0]), truth.adjacency, graph, graph, 8)
    assert scores["mcc"] > 0.99 and scores["shd"] == 0
    np.testing.assert_allclose(found.stability, graph != 0, atol=0.1)

    of_half = read(Reading(h[:, :5000], Moments.of(h[:, :5000]))).density
    for e in range(5):
        drawn = density.sample(rng, 20_000, [e - 1] if e else [])
        np.testing.assert_allclose(
            drawn.mean(0) / h[0].std(0), h[e].mean(0) / h[0].std(0), atol=0.06
        )
        for noise in (density.explain(drawn, e)[1], of_half.explain(h[e, 5000:], e)[1]):
            np.testing.assert_allclose(noise.T @ noise / len(noise), np.eye(4), atol=0.1)
        if e:
            # Bayes' rule: the posterior of equally likely environments averages to a half.
            odds = found.log_odds(np.vstack([drawn, density.sample(rng, 20_000, [])]))[:, e - 1]
            posterior = np.exp(odds - logsumexp([odds, 0 * odds], axis=0))
            assert posterior.mean() == pytest.approx(0.5, abs=0.01) and posterior.std() > 0.2
    assert np.abs(density.explain(h[0] + h[0].std(0), 0)[1].mean(0)).max() > 0.3

    stored = latents.from_record(through_json(latents.to_record(found)))
    np.testing.assert_array_equal(stored.log_odds(h[0]), found.log_odds(h[0]))
    np.testing.assert_array_equal(stored.latents(h[0]), found.latents(h[0]))
    np.testing.assert_array_equal(
        *(m.density.sample(np.random.default_rng(1), 5, [0, 2]) for m in (stored, found))
    )
    assert not found.without_effects().log_odds(h[0]).any()


@pytest.mark.parametrize("recipe", [*RECIPES.values(), own_method.recipe], ids=lambda r: r.name)
def test_a_recipe(recipe, fitted_by, data, tmp_path):
    model, x = fitted_by(recipe), np.asarray(data.x_test)
    z = model.transform(data.x[0])
    np.testing.assert_allclose([z.mean(0), z.var(0) - 1], 0, atol=1e-3)
    assert sorted(model.targets_.values()) == [0, 1, 2]
    assert nx.is_directed_acyclic_graph(model.graph_)
    odds = model.log_odds(x)
    assert odds.shape == (len(x), 3) and np.isfinite(odds).all()
    assert all(model.log_odds(data.x[e + 1])[:, e].mean() > odds[:, e].mean() for e in range(3))
    assert (model.edge_scores_ >= 0).all() and model.edge_scores_[model.adjacency_ != 0].all()
    assert (model.edge_stability_ >= 0).all() and (model.edge_stability_ <= 1).all()
    assert ("restart_agreement" in model.diagnostics_.checks) == recipe.trains
    assert recipe.caveat is None or recipe.caveat in model.diagnostics_.reasons

    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model", method=recipe), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.transform(x), model.transform(x))
        np.testing.assert_array_equal(copy.log_odds(x), odds)
    if model._model.network.decodes:
        assert model.sample(5, [1]).shape == (5, 12)
    else:
        with pytest.raises(ValueError, match="no decoder"):
            model.sample(5)


@pytest.mark.parametrize("name, r2", [("contrastive", 0.88), ("vae", 0.88), ("linear", 0.72)])
def test_the_baselines_learn_what_they_can(name, r2, fitted_by, data):
    """A random projection scores about 0.5 here, and the principal subspace 0.75."""
    found = metrics.r2(data.z_test, fitted_by(RECIPES[name]).transform(data.x_test))
    assert found > r2


def test_the_linear_baseline_unmixes_what_principal_components_leave_mixed(quick):
    scores = []
    for seed in range(3):
        truth, z, h = mixed_latents(seed, d=3, new_variance=(4.0, 6.0))
        x = h @ np.random.default_rng(0).normal(size=(3, 12))
        model = quick(method="linear").fit(np.vstack(x), np.arange(4).repeat(len(x[0])))
        graphs = truth.adjacency, model.adjacency_, model.edge_scores_
        found = metrics.evaluate(z[0], model.transform(x[0]), *graphs, 6)
        scores.append((found["mcc"], found["shd"], metrics.mcc(z[0], PCA(3).fit_transform(x[0]))))
    mcc, shd, of_components = np.transpose(scores)
    assert mcc.min() > 0.9 > of_components.max()
    # Sampling error can mislead its tests of rank, and then the order is wrong.
    assert np.median(mcc) > 0.99 and np.median(shd) == 0


@pytest.mark.parametrize("name", ["contrastive", "linear"])
@pytest.mark.parametrize("threshold, stable", [(1e-6, 3), (1e6, 0)])
def test_a_baselines_edges_are_as_stable_as_its_own_rule_makes_them(name, threshold, stable):
    truth, z, _ = mixed_latents(0, d=3, new_variance=(4.0, 6.0))
    nodes = np.asarray(truth.targets)
    # Reversed, so that the hybrid's test would keep none of them.
    head = {"params": {"mechanisms": {"weights": truth.adjacency[np.ix_(nodes, nodes)].T}}}
    h, read = z[..., nodes], RECIPES[name].read
    reading = Reading(h, Moments.of(h), {"head": head}, config=Config(edge_threshold=threshold))
    found = read(reading)
    assert (found.adjacency != 0).sum() == stable
    shares, edges = resampled_stability(found, reading, read, 0), found.adjacency != 0
    np.testing.assert_array_equal(shares > 0.5, edges)
    # The linear method may find another order in a resample, but it keeps the same pairs.
    np.testing.assert_allclose(shares + shares.T, edges | edges.T)


def test_a_line_in_a_table_is_all_that_a_new_model_needs(data, quick, tmp_path, monkeypatch):
    class Logarithm(Log):
        normalize = "logarithm"

    monkeypatch.setitem(OBSERVATIONS, "logarithm", Logarithm)
    monkeypatch.setitem(RECIPES, "free_gaussians", own_method.recipe)
    (x, env), path = data.table(), tmp_path / "model"
    new = quick(method="free_gaussians", normalize="logarithm").fit(x + 1, env)
    old = quick(method=own_method.recipe, normalize="log").fit(x + 1, env)
    new.save(path)
    np.testing.assert_allclose(load(path).log_odds(x + 1), old.log_odds(x + 1))


def test_no_code_branches_on_a_methods_name():
    for path in (*ROOT.glob("crl_jax/**/*.py"), *ROOT.glob("experiments/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare):
                texts = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                # "linear" is a mixing, too.
                assert not texts & (RECIPES.keys() - {"linear"}), (path, node.lineno)
