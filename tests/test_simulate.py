import jax
import networkx as nx
import numpy as np
import pytest

from crl_jax.simulate import (
    BallImages,
    Design,
    moments,
    random_dag,
    random_mixing,
    render_balls,
    simulate,
    simulate_balls,
)


def test_random_dags_are_acyclic_with_the_expected_edges():
    draw = jax.jit(jax.vmap(lambda k: random_dag(k, 10)))
    graphs = np.asarray(draw(jax.random.split(jax.random.key(0), 400)))
    assert all(nx.is_directed_acyclic_graph(nx.DiGraph(graph != 0)) for graph in graphs)
    assert (graphs != 0).sum((1, 2)).mean() == pytest.approx(20, abs=4 * 3.33 / 20)
    weights = graphs[graphs != 0]
    assert np.abs(weights).min() >= 0.25 and np.abs(weights).max() <= 1
    assert abs(np.sign(weights).mean()) < 0.05
    assert np.tril(graphs).any() and np.triu(graphs).any()


@pytest.mark.parametrize("kind, scale", [("perfect", 0), ("imperfect", 0.5), ("shift", 1)])
def test_environments_have_the_closed_form_moments(kind, scale):
    n = 40_000
    design = Design(d=5, dim_x=5, n=n, mixing="linear", intervention=kind)
    data = jax.device_get(simulate(jax.random.key(1), design))
    assert sorted(data.truth.targets.tolist()) == list(range(5))
    for e, target in enumerate([None, *data.truth.targets.tolist()]):
        scm, weights = data.truth.scm(e), np.array(data.truth.adjacency, float)
        if target is not None:
            weights[:, target] *= scale
            assert 1 <= abs(scm.mean[target]) <= 2
            assert (scm.variance == data.truth.scm(0).variance).sum() == 4 + (kind == "shift")
        effects = np.linalg.inv(np.eye(5) - weights)
        mean, cov = scm.mean @ effects, effects.T @ np.diag(scm.variance) @ effects
        np.testing.assert_allclose(jax.jit(moments)(scm)[1], cov, atol=1e-4)
        sd = np.sqrt(np.diag(cov))
        assert (np.abs(data.z[e].mean(0) - mean) < 4.5 * sd / n**0.5).all()
        assert (np.abs(np.cov(data.z[e].T) - cov) < 4.5 * np.outer(sd, sd) * (2 / n) ** 0.5).all()


def test_vmap_agrees_with_single_calls_and_noise_has_its_size():
    design = Design(d=3, dim_x=6, n=4000, mixing="bumps", noise=0.3)
    keys = jax.random.split(jax.random.key(2))
    batch, one = jax.vmap(lambda key: simulate(key, design))(keys), simulate(keys[1], design)
    np.testing.assert_allclose(batch.x[1], one.x, atol=1e-4)
    clean = one.mixing(one.z[0])
    assert np.median((one.x[0] - clean).std(0) / clean.std(0)) == pytest.approx(0.3, abs=0.02)


def test_mlp_mixing_has_the_papers_layers():
    (layers,) = jax.jit(lambda key: random_mixing(key, "mlp", 4, 7))(jax.random.key(0)).args
    assert [w.shape for w, _ in layers] == [(4, 512), *[(512, 512)] * 3, (512, 7)]
    assert all(0.95 < np.abs(w).max() * len(w) ** 0.5 <= 1 for w, _ in layers)


@pytest.mark.parametrize(
    "bad", [{"d": 0}, {"dim_x": 3}, {"mixing": "x"}, {"noise": np.nan}, {"shift": (2.0, 1.0)}]
)
def test_bad_designs_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Design(**bad)


def test_balls_are_drawn_where_their_latents_say():
    image = np.asarray(render_balls(np.array([[-0.25, 0.25, 0.1, 0.1]], np.float32)))[0]
    rows, columns = np.nonzero((image == [255, 0, 0]).all(-1))
    assert (columns.mean(), rows.mean()) == pytest.approx((15.5, 47.5), abs=0.2)
    assert len(rows) == pytest.approx(np.pi * (0.08 * 64) ** 2, rel=0.06)
    covered = BallImages(np.zeros((1, 4)))[0]
    assert not (covered == [255, 0, 0]).all(-1).any()


def test_ball_data_has_the_papers_sizes_and_stays_in_the_frame():
    data = simulate_balls(jax.random.key(0), 2, n=100)
    assert np.bincount(data.env).tolist() == [400, 100, 100, 100, 100]
    assert np.abs(data.z).max() <= 0.5
    np.testing.assert_array_equal(data.x[5:70], render_balls(data.z[5:70]))
