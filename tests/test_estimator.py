import pickle

import jax
import networkx as nx
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from crl_jax import CausalRepresentation, Config, DivergenceError, load, metrics, train
from crl_jax.discover.graph import ancestors
from crl_jax.fitting import networks
from crl_jax.fitting.attempt import attempt_of
from crl_jax.fitting.encoding import encode
from crl_jax.fitting.prepare import prepare
from crl_jax.fitting.scheduler import run_alone
from crl_jax.model.reach import Reach, draw_within_reach
from crl_jax.simulate import Design, intervene, sample_latents, simulate


def scores(model, data):
    graphs = data.truth.adjacency, model.adjacency_, model.edge_scores_
    return metrics.evaluate(data.z_test, model.transform(data.x_test), *graphs, 3)


def test_the_default_recovers_latents_and_graph(model, data):
    found = scores(model, data)
    assert found["mcc"] > 0.97 and found["shd"] == 0
    assert (model.diagnostics_.verdict, model.diagnostics_.identified) == ("ok", "graph")
    assert "assumes perfect" in model.diagnostics_.reasons[-1]


def test_the_conventions_hold(model, data):
    assert model.environments_ == model.latent_names_ == ["<b>", "=1+1", "NA"]
    assert model.targets_ == {"<b>": 0, "=1+1": 1, "NA": 2}
    z = model.transform(data.x[0])
    np.testing.assert_allclose([z.mean(0), z.var(0) - 1], 0, atol=1e-4)
    for e in range(3):
        assert model.transform(data.x[e + 1])[:, e].mean() > 0
        assert (
            model.log_odds(data.x[e + 1])[:, e].mean() > 0 > model.log_odds(data.x[0])[:, e].mean()
        )
    np.testing.assert_array_equal(nx.to_numpy_array(model.graph_), model.adjacency_)
    assert model.edge_stability_[model.adjacency_ != 0].min() > 0.8


def test_decoding_and_unseen_pairs_of_interventions(model, data):
    x = np.asarray(data.x_test)
    assert ((model.inverse_transform(model.transform(x)) - x) ** 2).mean() < 0.02 * x.var(0).mean()
    single, errors = np.asarray(data.x.mean(1)), np.zeros(2)
    for a, b in ((1, 2), (1, 3), (2, 3)):
        node, second = data.truth.targets[b - 1], data.truth.scm(b)
        both = intervene(data.truth.scm(a), node, second.mean[node], second.variance[node])
        expected = np.asarray(data.mixing(sample_latents(jax.random.key(0), both, 20_000)).mean(0))
        labels = [model.environments_[a - 1], model.environments_[b - 1]]
        guesses = model.sample(20_000, labels, 0).mean(0), single[a] + single[b] - single[0]
        errors += ((np.array(guesses) - expected) ** 2).sum(1)
    assert errors[0] < errors[1] / 3
    np.testing.assert_allclose(model.sample(20_000, random_state=0).mean(0), single[0], atol=0.03)
    with pytest.raises(ValueError, match="Unknown intervention"):
        model.sample(5, ["other"])


def test_draws_beyond_the_decoders_reach_are_replaced_and_many_draw_a_warning():
    rng = np.random.default_rng(0)

    def draw(n):
        return (x := rng.random((n, 1))), x[:, 0].copy()

    assert draw_within_reach(draw, 1000, Reach(0.9)).max() <= 0.9
    with pytest.warns(UserWarning, match="beyond what the decoder"):
        assert draw_within_reach(draw, 1000, Reach(0.5)).mean() == pytest.approx(0.25, abs=0.02)


def test_columns_are_matched_by_name(model, table):
    frame = table[0][:50]
    np.testing.assert_array_equal(
        model.transform(frame.iloc[:, ::-1].assign(note="x")), model.transform(frame)
    )
    with pytest.raises(ValueError, match="lacks.*f3"):
        model.transform(frame.drop(columns="f3"))
    with pytest.raises(ValueError, match="shape"):
        model.transform(frame.to_numpy()[:, :5])


def test_it_is_a_scikit_learn_transformer(model, table, data, quick):
    frame = table[0][:50]
    copy = pickle.loads(pickle.dumps(model)).set_output(transform="pandas")
    assert list(copy.transform(frame).columns) == model.latent_names_
    np.testing.assert_array_equal(copy.transform(frame), model.transform(frame))
    with pytest.raises(NotFittedError):
        clone(model).transform(frame)
    (x, env), y = data.table(), np.asarray(data.z[..., 0] > 0).ravel()
    pipeline = make_pipeline(quick(600), LogisticRegression())
    assert pipeline.fit(x, y, causalrepresentation__env=env).score(x, y) > 0.85


@pytest.mark.parametrize("method", ["hybrid", "contrastive"])
def test_a_seed_fixes_the_result_and_nothing_is_traced_twice(method, data, quick, monkeypatch):
    traces, block = [], train.block
    monkeypatch.setattr(train, "block", lambda *a, **k: traces.append(1) or block(*a, **k))
    x, env = data.table()

    def fit(seed, **config):
        estimator = quick(200, {"hidden": 17, **config}, method=method, random_state=seed)
        return estimator.fit(x, env).transform(x)

    first = fit(0)
    np.testing.assert_array_equal(fit(0), first)
    assert not np.array_equal(fit(1, learning_rate=0.002), first)
    assert len(traces) == 1


def test_units_offsets_and_useless_columns_change_nothing(data, quick):
    x, env = data.table()
    other = x.astype(float) * np.logspace(-8, 8, 12) + 1e3 * np.logspace(-8, 8, 12)
    other = np.column_stack([np.full(len(x), 0.1), other, other[:, 3], 7 - 2 * other[:, 8]])
    plain, padded = quick().fit(x, env), quick().fit(other, env)
    z = plain.transform(x)
    np.testing.assert_allclose(padded.transform(other), z, atol=0.02)
    decoded = padded.inverse_transform(z)
    np.testing.assert_allclose(decoded[:, 0], 0.1)
    np.testing.assert_allclose(decoded[:, -1], 7 - 2 * decoded[:, 9], rtol=1e-6)


def test_streaming_unequal_shuffled_environments_from_slices(data, quick):
    x, env = data.table()
    keep = np.random.default_rng(0).permutation(len(x) - 1300)

    class Slices:
        shape, dtype = x[keep].shape, x.dtype

        def __getitem__(self, rows):
            assert isinstance(rows, slice)
            return x[keep[rows]]

    model = quick(1600, {"device_bytes": 60_000}).fit(Slices(), env[keep])
    assert scores(model, data)["mcc"] > 0.95


def test_shared_targets_idle_interventions_and_context_are_found():
    design = Design(
        d=2, dim_x=20, n=3000, mixing="linear", noise=0.1, targets=(0, 1, 0, -1), n_context=2
    )
    data = simulate(jax.random.key(3), design)
    model = CausalRepresentation(random_state=0, config=Config(steps=1000)).fit(*data.table())
    column = metrics.match(data.z_test, model.transform(data.x_test))[1]
    assert list(model.targets_.values()) == [
        column[t] if t >= 0 else None for t in data.truth.targets
    ]
    assert scores(model, data)["mcc"] > 0.97
    # Beside unexplained variation, an intervention that shows nothing may only be too weak.
    assert model.diagnostics_.verdict == "doubtful"
    assert any("too weak to see" in reason for reason in model.diagnostics_.reasons)
    twins = (1 + np.flatnonzero(data.truth.targets == 0)).tolist()
    stronger = model.effects_.effect[twins].idxmax()
    with pytest.warns(UserWarning, match=f"same latent.*the stronger, {stronger}, is assumed"):
        both = model.sample(5, twins, random_state=0)
    np.testing.assert_array_equal(both, model.sample(5, [stronger], random_state=0))


def test_a_single_latent_is_recovered():
    data = simulate(jax.random.key(0), Design(d=1, dim_x=12, n=1000, mixing="linear", degree=0))
    model = CausalRepresentation(random_state=0, config=Config(steps=200)).fit(*data.table())
    assert metrics.mcc(data.z_test, model.transform(data.x_test)) > 0.98


def test_with_few_rows_decoder_error_is_not_taken_for_context():
    data = simulate(jax.random.key(0), Design(d=3, dim_x=30, n=100))
    model = CausalRepresentation(random_state=0).fit(*data.table())
    assert model._model.architecture.latents == 3


def test_labels_that_mean_nothing_fail(data, quick):
    x, env = data.table()
    model = quick(400).fit(x, np.random.default_rng(0).permutation(env))
    assert model.diagnostics_.verdict == "failed"
    assert set(model.targets_.values()) == {None} and not model.adjacency_.any()


def test_a_leaking_column_draws_a_warning_and_a_doubt(table, quick):
    frame = table[0].assign(f0=np.arange(len(table[0])))
    with pytest.warns(UserWarning, match="'f0' runs steadily") as caught:
        model = quick(control="untreated").fit(frame, table[1])
    assert caught[0].filename == __file__
    # So short a fit is doubtful anyway. `test_verdict` shows that the leak alone is enough.
    assert model.diagnostics_.verdict != "ok"
    assert str(caught[0].message) in model.diagnostics_.reasons


def test_the_contrastive_method_recovers_latents_and_graph():
    data = simulate(jax.random.key(0), Design(d=3, dim_x=12, n=2000, mixing="linear"))
    config = Config(steps=2000)
    model = CausalRepresentation(method="contrastive", config=config, random_state=0)
    found = scores(model.fit(*data.table()), data)
    assert found["mcc"] > 0.97 and found["shd"] == 0


def test_counts_give_their_latents_whatever_the_depth(data, quick):
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.15, (3, 12))

    def counts(z):
        return rng.poisson(500 * rng.lognormal(0, 0.5, (len(z), 1)) * np.exp(z @ loadings))

    x, test = counts(np.reshape(data.z, (-1, 3))), counts(np.asarray(data.z_test))
    model = quick(1200, normalize="counts").fit(x, data.table()[1])
    assert metrics.mcc(data.z_test, model.transform(test)) > 0.95
    np.testing.assert_allclose(model.transform(3 * test), model.transform(test), atol=1e-3)
    drawn = model.sample(5000, random_state=0)
    shares = [(rows / rows.sum(1, keepdims=True)).mean(0) for rows in (drawn, test)]
    np.testing.assert_allclose(*shares, rtol=0.05)


def test_imperfect_interventions_give_ancestors_weighted_alike_by_every_method(quick):
    design = Design(d=3, dim_x=12, n=2000, mixing="linear", intervention="imperfect")
    data = simulate(jax.random.key(0), design)
    (x, env), nodes = data.table(), np.asarray(data.truth.targets)
    model = quick(600, intervention="imperfect").fit(x, env)
    paper = quick(1000, intervention="imperfect", method="contrastive").fit(x, env)
    assert scores(model, data)["r2"] > 0.99 and model.diagnostics_.identified == "order"
    expected = ancestors(np.asarray(data.truth.adjacency))[np.ix_(nodes, nodes)]
    np.testing.assert_array_equal(model.adjacency_ != 0, expected)
    for one in (model, paper):
        z, edges = one.transform(x), one.adjacency_ != 0
        assert edges.sum(0).max() == 2
        for j in np.flatnonzero(edges.any(0)):
            usual = z[env != j + 1]
            weights = LinearRegression().fit(usual[:, edges[:, j]], usual[:, j]).coef_
            np.testing.assert_allclose(one.adjacency_[edges[:, j], j], weights, atol=0.01)


def test_the_mechanisms_that_are_tested_have_seen_no_held_out_row(data, quick):
    """If they had, moving held-out rows would move the mechanisms after them."""
    task = prepare(*data.table(), quick(600).get_params())
    (first,) = run_alone(networks.train(task, 3))
    seen, held = task.split(task.encode(first.network, first.trained.params))
    # Half of the first intervention's rows now lie a standard deviation off, all held out.
    probe = seen[1][:200]
    terms = attempt_of(task, first).structure.density.explain(probe, 1)[1]
    noise = np.linalg.lstsq(probe - probe.mean(0), terms)[0].T
    seen[1], held[1] = seen[1][:900], seen[1][900:] + np.linalg.inv(noise)[:, 0]
    object.__setattr__(task, "split", lambda *_: (seen, held))
    misfit = attempt_of(task, encode(task, first.network, first.trained)).evidence.misfit[1]
    assert misfit == pytest.approx(0.75 / 3, rel=0.25)


def test_set_params_reaches_into_the_config():
    model = CausalRepresentation().set_params(config__steps=5, n_restarts=2)
    assert (model.config, model.n_restarts) == (Config(steps=5), 2)
    make_pipeline(model).set_params(causalrepresentation__config__hidden=7)
    assert clone(model).config == Config(steps=5, hidden=7)
    with pytest.raises(ValueError, match="Did you mean 'steps'"):
        model.set_params(config__stpes=1)
    with pytest.raises(ValueError, match="steps must be"):
        model.set_params(config__steps=0)


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_serves_as_a_seed(generator, data, quick, tmp_path):
    x, env = data.table()
    first, again, other = (quick(random_state=generator(s)).fit(x, env) for s in (0, 0, 1))
    np.testing.assert_array_equal(first.transform(x), again.transform(x))
    assert not np.array_equal(first.transform(x), other.transform(x))
    np.testing.assert_array_equal(*(first.sample(3, None, generator(2)) for _ in range(2)))
    first.save(tmp_path / "model")
    refitted = clone(load(tmp_path / "model")).fit(x, env)
    np.testing.assert_array_equal(refitted.transform(x), first.transform(x))


@pytest.mark.parametrize("method", ["hybrid", "contrastive"])
@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_divergence_is_raised(method, rate, data, quick):
    with pytest.raises(DivergenceError, match="learning rate"):
        quick(config={"learning_rate": rate}, method=method).fit(*data.table())
