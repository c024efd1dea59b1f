import pickle

import flax.linen as nn
import jax
import networkx as nx
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from crl_jax import CausalRepresentation, Config, DivergenceError, load, metrics, train
from crl_jax.fitting import checkpoint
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
    # With so few rows the decoder extrapolates to the pairs only roughly.
    assert errors[0] < 0.7 * errors[1]
    np.testing.assert_allclose(model.sample(20_000, random_state=0).mean(0), single[0], atol=0.03)
    with pytest.raises(ValueError, match="Unknown intervention"):
        model.sample(5, ["other"])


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
    pipeline = make_pipeline(quick(500), LogisticRegression())
    assert pipeline.fit(x, y, causalrepresentation__env=env).score(x, y) > 0.85


@pytest.mark.parametrize("method", ["hybrid", "contrastive"])
def test_a_seed_fixes_the_result_and_nothing_is_traced_twice(method, data, quick, monkeypatch):
    traces, block = [], train.block
    monkeypatch.setattr(train, "block", lambda *a, **k: traces.append(1) or block(*a, **k))
    x, env = data.table()

    def fit(seed, **config):
        estimator = quick(300, {"hidden": 17, **config}, method=method, random_state=seed)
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

    model = quick(1500, {"device_bytes": 60_000}).fit(Slices(), env[keep])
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
    with pytest.raises(ValueError, match="same latent"):
        model.sample(5, twins)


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
    model = quick(300).fit(x, np.random.default_rng(0).permutation(env))
    assert model.diagnostics_.verdict == "failed"
    assert set(model.targets_.values()) == {None} and not model.adjacency_.any()


def test_a_leaking_column_draws_a_warning(table, quick):
    frame = table[0].assign(f0=np.arange(len(table[0])))
    with pytest.warns(UserWarning, match="'f0' runs steadily"):
        model = quick(control="untreated").fit(frame, table[1])
    assert model.diagnostics_.verdict != "ok"


@pytest.mark.parametrize("method, r2", [("contrastive", 0.6), ("vae", 0.6), ("linear", 0.3)])
def test_every_baseline_keeps_the_contract(method, r2, data, quick, tmp_path):
    model = quick(1000, method=method, n_restarts=2).fit(*data.table())
    assert scores(model, data)["r2"] > r2
    assert nx.is_directed_acyclic_graph(model.graph_)
    assert np.isfinite(model.log_odds(data.x_test)).all()
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").transform(data.x_test), model.transform(data.x_test)
    )
    if method == "contrastive":
        with pytest.raises(ValueError, match="no decoder"):
            model.sample(5)
    else:
        assert model.sample(5, [1]).shape == (5, 12)


class Own(nn.Module):
    widths: list

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.widths[0])(x))


def test_an_own_encoder_trains_and_is_asked_for_on_loading(data, quick, tmp_path):
    model = quick(1000, encoder=Own([32])).fit(*data.table())
    assert scores(model, data)["mcc"] > 0.9
    model.save(path := tmp_path / "model")
    with pytest.raises(ValueError, match="own encoder"):
        load(path)
    with pytest.raises(ValueError, match="same encoder"):
        load(path, encoder=Own([8]))
    np.testing.assert_array_equal(
        load(path, encoder=Own([32])).transform(data.x[0]), model.transform(data.x[0])
    )


@pytest.mark.parametrize("method", ["hybrid", "contrastive"])
@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_divergence_is_raised(method, rate, data, quick):
    with pytest.raises(DivergenceError, match="learning rate"):
        quick(config={"learning_rate": rate}, method=method).fit(*data.table())


def test_an_interrupted_fit_resumes_to_the_same_result(data, quick, tmp_path, monkeypatch):
    (x, env), saves, save = data.table(), [], checkpoint.Checkpoint.save

    def interrupted(self, state, best, log, final):
        save(self, state, best, log, final=True)
        saves.append(len(log))
        if saves == [1, 2]:
            raise KeyboardInterrupt

    expected = quick(800).fit(x, env).transform(x)
    monkeypatch.setattr(checkpoint.Checkpoint, "save", interrupted)
    model = quick(800, {"checkpoint_dir": tmp_path})
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, env)
    np.testing.assert_array_equal(model.fit(x, env).transform(x), expected)
    assert saves == [1, 2, 3, 4]
    model.fit(x[::-1], env[::-1])
    assert saves[4:] == [1, 2, 3, 4]
