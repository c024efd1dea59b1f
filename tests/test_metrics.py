import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from crl_jax import metrics


@pytest.mark.parametrize("seed", range(5))
def test_scores_ignore_order_sign_and_scale_and_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    z, order = rng.normal(size=(500, 6)), rng.permutation(6)
    graph = np.triu(rng.random((6, 6)) < 0.5, 1)
    shuffled = graph[np.ix_(order, order)]
    found = metrics.evaluate(z, z[:, order] * rng.normal(size=6) + 3, graph, shuffled, shuffled, 15)
    assert found == pytest.approx({"mcc": 1, "r2": 1, "auroc": 1, "shd": 0, "shd_top_k": 0})

    noisy, scores = z + rng.normal(size=z.shape), rng.integers(4, size=(6, 6))
    assert metrics.r2(z, noisy) == pytest.approx(LinearRegression().fit(noisy, z).score(noisy, z))
    off = ~np.eye(6, dtype=bool)
    assert metrics.auroc(graph, scores) == pytest.approx(roc_auc_score(graph[off], scores[off]))


def test_a_reversed_edge_costs_two_and_top_k_pads_a_perfect_ranking():
    graph = np.array([[0, 1, 0], [0, 0, 0], [0, 0, 0]])
    assert metrics.shd(graph, graph.T) == 2
    assert metrics.shd_top_k(graph, graph + 0.01, 3) == 2


def test_missing_and_surplus_latents_are_penalised():
    z = np.random.default_rng(0).normal(size=(100, 3))
    chain = np.eye(3, k=1)
    missing = metrics.evaluate(z, z[:, :2], chain, chain[:2, :2], chain[:2, :2], 2)
    assert (missing["mcc"], missing["shd"]) == (pytest.approx(2 / 3), 1)
    assert metrics.evaluate(z[:, :2], z, chain[:2, :2], chain, chain, 2)["shd"] == 1


@pytest.mark.parametrize("found", [3, 5, 7])
def test_every_metric_runs_under_jit_and_vmap(found):
    rng = np.random.default_rng(found)
    z, graph = rng.normal(size=(6, 300, 5)), np.triu(rng.random((6, 5, 5)) < 0.5, 1)
    learned = z @ rng.normal(size=(6, 5, found)) + rng.normal(size=(6, 300, found))
    scores = rng.integers(4, size=(6, found, found))
    graph[0], learned[1, :, 0] = False, 0
    arguments = z, learned, graph, scores > 2, scores

    def everything(*one):
        return metrics.evaluate(*one, 4), metrics.match(*one[:2])

    traced, pairs = jax.jit(jax.vmap(everything))(*arguments)
    for i, (host, paired) in enumerate(map(everything, *arguments)):
        assert {name: float(v[i]) for name, v in traced.items()} == pytest.approx(
            host, abs=1e-5, nan_ok=True
        )
        np.testing.assert_array_equal(np.array(pairs)[:, i], paired)
        assert type(host["mcc"]) is float and type(host["shd"]) is int


def test_mcc_has_the_gradient_of_finite_differences():
    z, noise, step = np.random.default_rng(0).normal(size=(3, 50, 3))
    slope = jax.jit(jax.grad(lambda t: metrics.mcc(z, z + noise + t * step)))(0.0)
    ahead, behind = (metrics.mcc(z, z + noise + t * step) for t in (1e-5, -1e-5))
    assert slope == pytest.approx((ahead - behind) / 2e-5, abs=1e-4)
