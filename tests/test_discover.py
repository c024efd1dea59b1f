import jax
import networkx as nx
import numpy as np
import pytest

from crl_jax import metrics
from crl_jax.discover import Moments, evidence, read_structure
from crl_jax.discover.baselines import linear_structure
from crl_jax.discover.error import signal_share
from crl_jax.discover.graph import ancestors, strongest_dag
from crl_jax.discover.stability import edge_stability
from crl_jax.simulate import Design
from crl_jax.simulate.design import random_truth
from experiments.counterexamples import CASES, Model

NO_SHIFT = {"shift": (0.0, 0.0), "new_variance": (3.0, 6.0)}


def mixed_latents(seed, n=10_000, **settings):
    """Return the truth, the true latents of each environment, and a linear mixture of them."""
    design, rng = Design(dim_x=1000, **settings), np.random.default_rng(seed)
    truth = random_truth(jax.random.key(seed), design)
    means, covs = Model(*(np.array(part, float) for part in truth.scms)).moments()
    z = np.array([rng.multivariate_normal(*pair, n) for pair in zip(means, covs, strict=True)])
    return truth, z, z @ rng.normal(size=(design.d, design.d)) + 5


def score(truth, z, h, found):
    graphs = truth.adjacency, found.adjacency, found.scores
    return metrics.evaluate(z[0], found.latents(h[0]), *graphs, 20)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "settings", [{"d": 5}, {"d": 10}, {"d": 25}, {"d": 10, "n": 2000}, {"d": 6, **NO_SHIFT}]
)
def test_true_latents_give_the_true_graph(seed, settings):
    truth, z, h = mixed_latents(seed, **settings)
    found = read_structure(Moments.of(h))
    result = score(truth, z, h, found)
    assert result["shd"] == 0 and result["mcc"] > 0.995 and found.identified == "graph"


def test_weights_are_in_standard_units_and_true_edges_are_stable():
    truth, z, h = mixed_latents(0, d=6)
    found = read_structure(Moments.of(h))
    nodes, latents = np.asarray(truth.targets), found.latents(h[0])
    np.testing.assert_allclose([latents.mean(0), latents.var(0) - 1], 0, atol=1e-6)
    scale = z[0].std(0)[nodes] * np.sign(truth.scms.mean[1 + np.arange(6), nodes])
    expected = np.asarray(truth.adjacency)[np.ix_(nodes, nodes)] * scale[:, None] / scale
    np.testing.assert_allclose(found.adjacency, expected, atol=0.06)
    np.testing.assert_allclose(edge_stability(found, h, 0), expected != 0, atol=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("settings", [{}, NO_SHIFT])
def test_shared_targets_are_found(seed, settings):
    truth, _, h = mixed_latents(seed, d=4, targets=(0, 1, 2, 3, 0, 2, -1), **settings)
    true = np.asarray(truth.targets)
    found = read_structure(Moments.of(h), true >= 0).targets
    np.testing.assert_array_equal(found[:, None] == found, true[:, None] == true)


def test_pure_shifts_identify_no_graph():
    found = read_structure(Moments.of(mixed_latents(0, d=5, intervention="shift")[2]))
    assert found.identified == "span" and not found.adjacency.any()


@pytest.mark.parametrize("seed", range(3))
def test_imperfect_interventions_give_the_ancestral_order(seed):
    truth, _, h = mixed_latents(seed, d=8, intervention="imperfect")
    found = read_structure(Moments.of(h), intervention="imperfect")
    expected = ancestors(np.asarray(truth.adjacency))[np.ix_(truth.targets, truth.targets)]
    assert found.identified == "order"
    np.testing.assert_array_equal(found.adjacency != 0, expected)


def test_noisy_sensors_blur_latents_and_claim_no_edges():
    rng, shifts = np.random.default_rng(0), np.vstack([np.zeros(2), 4 * np.eye(2)])
    z = rng.normal(size=(3, 5000, 2)) + shifts[:, None]
    h = z @ np.array([[1, 0.13], [1, -0.13]]) + 0.5 * rng.normal(size=z.shape)
    found = read_structure(Moments.of(h), n_latents=2).standardised(h[0])
    assert found.crosstalk.blurred.all() and not found.adjacency.any()
    flat, linear = h.reshape(-1, 2), h.reshape(-1, 2) @ found.unmixing.T
    assert metrics.mcc(z.reshape(-1, 2), found.latents(flat)) > metrics.mcc(
        z.reshape(-1, 2), linear
    )
    np.testing.assert_allclose(found.latents(h[0]).std(0), 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_linear_baseline_is_exact_on_exact_covariances(seed):
    truth = random_truth(jax.random.key(seed), Design(d=5, new_variance=(4.0, 6.0)))
    mean, cov = Model(*(np.array(part, float) for part in truth.scms)).moments()
    mixing = np.random.default_rng(seed).normal(size=(5, 5))
    found = linear_structure(
        Moments(np.full(6, 1e12), mean, cov).transform(mixing), "perfect", 1e-3
    )
    nodes, sd = np.asarray(truth.targets), np.sqrt(np.diag(cov[0]))
    np.testing.assert_allclose(np.abs(found.unmixing @ mixing), np.diag(1 / sd)[nodes], atol=1e-4)
    expected = (np.asarray(truth.adjacency) * sd[:, None] / sd)[np.ix_(nodes, nodes)]
    np.testing.assert_allclose(np.abs(found.adjacency), np.abs(expected), atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_any_scores_give_a_dag(seed):
    edges = strongest_dag(np.random.default_rng(seed).random((8, 8)), 0.2)
    assert edges.any() and nx.is_directed_acyclic_graph(nx.DiGraph(edges))


def test_evidence_is_unbiased_and_measures_what_it_says():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(300, 200, 4))
    assert np.mean([evidence.misfit(x) for x in samples]) == pytest.approx(0, abs=0.002)
    assert np.mean([evidence.non_gaussianity(x) for x in samples]) == pytest.approx(0, abs=0.006)
    x = rng.normal(size=(20_000, 4))
    assert evidence.misfit(x + [1, 0, 0, 0]) == pytest.approx(0.75 / 4, abs=0.02)
    assert evidence.non_gaussianity(np.abs(x)) > 0.05
    assert evidence.differs([x[:999], x[1000:2000], x[2000:3000] + 0.3]).tolist() == [False, True]
    residual = 0.3 * rng.normal(size=(2000, 30))
    assert evidence.missing_dimensions(residual, 2000) == 0
    residual += x[:2000, :2] @ rng.normal(size=(2, 30))
    assert evidence.missing_dimensions(residual, 2000) == 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CASES)
def test_counterexamples_are_different_valid_models_of_the_same_data(case, seed):
    pair = case(seed)
    assert pair.gap() < 1e-9
    assert metrics.shd(pair.first.adjacency[0], pair.second.adjacency[0]) > 0 or not np.allclose(
        pair.first.adjacency[0], pair.second.adjacency[0]
    )
    assert not np.allclose(pair.change, np.diag(np.diag(pair.change)))
    for graph in pair.second.adjacency:
        assert nx.is_directed_acyclic_graph(nx.DiGraph(np.abs(graph) > 1e-9))
        assert (np.abs(graph - pair.second.adjacency[0]) > 1e-9).any(0).sum() <= 1


@pytest.mark.parametrize("seed", range(3))
def test_the_share_of_signal_denoises_a_linear_code_as_well_as_the_truth_can(seed):
    rng, gains = np.random.default_rng(seed), np.array([8.0, 3.0, 1.0])
    mixing = gains[:, None] * np.linalg.qr(rng.normal(size=(40, 3)))[0].T
    z = rng.normal(size=(20_000, 3))
    x = z @ mixing + rng.normal(size=(20_000, 40))
    h = x @ np.linalg.pinv(mixing)
    share = signal_share(lambda h: h @ mixing, h, x - h @ mixing, np.eye(3))
    np.testing.assert_allclose(share, np.linalg.lstsq(h, z, rcond=None)[0], atol=0.03)


def test_error_in_the_latents_raises_the_edge_threshold():
    moments = Moments.of(mixed_latents(0, d=5)[2])
    clean, noisy = (read_structure(moments, signal=share * np.eye(5)) for share in (1.0, 0.9))
    np.testing.assert_allclose(clean.thresholds, read_structure(moments).thresholds)
    np.testing.assert_allclose(noisy.thresholds, clean.thresholds + 0.1)
