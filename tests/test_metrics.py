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
