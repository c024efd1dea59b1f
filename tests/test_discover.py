import networkx as nx
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from worlds import gaussians, mixed_latents, truth_of

from crl_jax import Config, metrics
from crl_jax.analysis import effects
from crl_jax.analysis.changes import Changes
from crl_jax.data.environments import index_environments
from crl_jax.discover import Moments, crosstalk, read_structure
from crl_jax.discover.graph import ancestors, forward_pairs, strongest_dag
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.infer.error import signal_share
from crl_jax.infer.goodness import misfit, negentropy
from crl_jax.recipes import RECIPES, Reading
from crl_jax.simulate import Design
from crl_jax.verdict.measures import missing
from experiments.counterexamples import CASES

NO_SHIFT = {"shift": (0.0, 0.0), "new_variance": (3.0, 6.0)}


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
    # That holds by construction on the fitted rows. Fresh ones must give the true scores, too.
    fresh = np.random.default_rng(1).multivariate_normal(*(m[0] for m in gaussians(truth)), 10_000)
    mixing = np.linalg.lstsq(z[0], h[0] - 5)[0]
    signs = np.sign(truth.scms.mean[1 + np.arange(6), nodes])
    error = found.latents(fresh @ mixing + 5) - signs * (fresh / fresh.std(0))[:, nodes]
    assert np.sqrt((error**2).mean(0)).max() < 0.05
    scale = z[0].std(0)[nodes] * np.sign(truth.scms.mean[1 + np.arange(6), nodes])
    expected = np.asarray(truth.adjacency)[np.ix_(nodes, nodes)] * scale[:, None] / scale
    np.testing.assert_allclose(found.adjacency, expected, atol=0.06)
    np.testing.assert_allclose(found.stability, expected != 0, atol=0.1)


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


@pytest.mark.parametrize("contrast", [0.17, 0.13])
def test_noisy_sensors_blur_latents_and_claim_no_edges(contrast, monkeypatch):
    rng, shifts = np.random.default_rng(0), np.vstack([np.zeros(2), 4 * np.eye(2)])
    z = rng.normal(size=(3, 5000, 2)) + shifts[:, None]
    h = z @ np.array([[1, contrast], [1, -contrast]]) + 0.5 * rng.normal(size=z.shape)
    found = read_structure(Moments.of(h), n_latents=2).standardised(h[0])
    assert found.crosstalk.blurred.all() and not found.adjacency.any()
    flat, true = h.reshape(-1, 2), z.reshape(-1, 2)
    corrected = metrics.mcc(true, found.latents(flat))
    assert corrected > metrics.mcc(true, flat @ found.unmixing.T)
    # The rival that counts is what the read-out gives when it sees no overlap.
    monkeypatch.setattr(crosstalk, "overlapping", lambda *_: np.zeros(2, bool))
    assert corrected > metrics.mcc(true, read_structure(Moments.of(h)).latents(flat)) + 0.02
    np.testing.assert_allclose(found.latents(h[0]).std(0), 1)


def test_an_overlap_takes_the_edges_at_its_latents_and_no_others(monkeypatch):
    """Pure shifts, as above, have no edges to lose."""
    moments = Moments.of(mixed_latents(0, d=5)[2])
    clear, blurred = read_structure(moments), np.arange(5) < 2
    monkeypatch.setattr(crosstalk, "overlapping", lambda *_: blurred)
    expected = (clear.adjacency != 0) & np.outer(~blurred, ~blurred)
    assert 0 < expected.sum() < (clear.adjacency != 0).sum()
    np.testing.assert_array_equal(read_structure(moments).adjacency != 0, expected)


def test_many_faint_overlaps_do_not_add_up_but_a_few_strong_ones_do():
    def blurred(d, *cosines, among=2, chance=0.0, known=False):
        gram = np.full((d, d), cosines[0])
        gram[:among, :among] = cosines[-1]
        np.fill_diagonal(gram, 1)
        directions = np.linalg.cholesky(gram)
        found = crosstalk.overlapping(
            directions, np.full(d, chance), np.eye(d) if known else directions
        )
        return np.flatnonzero(found).tolist()

    assert blurred(100, 0.1) == []  # Over all others, the squares would sum to 0.99.
    assert blurred(100, 0.1, 0.65) == [0, 1]
    assert blurred(5, 0.0, 0.5) == []
    assert blurred(5, 0.0, 0.5, among=4) == [0, 1, 2, 3]
    assert blurred(5, 0.0, 0.65, chance=0.1) == []
    # Error that the model knows of is read through, unless it confuses a pair.
    assert blurred(5, 0.0, 0.5, among=4, known=True) == []
    assert blurred(5, 0.0, 0.65, known=True) == [0, 1]


@pytest.mark.parametrize("settings", [{}, NO_SHIFT])
def test_an_interventions_own_direction_explains_all_that_it_changes(settings):
    changes = Changes(Moments.of(mixed_latents(0, d=5, **settings)[2]).whitened())
    np.testing.assert_allclose(changes.gains.max(0), changes.divergence, atol=0.01)


def test_interventions_whose_shifts_differ_keep_latents_of_their_own():
    rng, shifts = np.random.default_rng(0), np.vstack([np.zeros(3), 3 * np.eye(3)[[0, 0, 1, 1]]])
    z = rng.normal(size=(5, 5000, 3)) + shifts[:, None]
    h = z @ np.array([[1, 0.15, 0], [1, -0.15, 0], [0, 0, 1]]) + 0.5 * rng.normal(size=z.shape)
    found = read_structure(Moments.of(h))
    assert found.targets.tolist() == [0, 0, 1, 1] and found.crosstalk.blurred.all()


@pytest.mark.parametrize("kind", ["perfect", "imperfect", "shift"])
def test_the_mechanisms_log_odds_equal_the_log_density_ratio(kind):
    truth, rng = (
        truth_of(0, Design(d=4, targets=(0, 1, 2, 3, 1, -1), intervention=kind)),
        np.random.default_rng(0),
    )
    mixing, h = rng.normal(size=(4, 4)), rng.normal(size=(50, 4))
    moments = Moments(np.full(7, 1e12), *gaussians(truth)).transform(mixing, 0.7)
    noise = (np.eye(4) - np.asarray(truth.adjacency, float)).T @ np.linalg.inv(mixing)
    found = Mechanisms.estimate(moments, noise, np.asarray(truth.targets)).log_odds(h)
    density = np.array(
        [multivariate_normal(*pair).logpdf(h) for pair in zip(*moments[1:], strict=True)]
    )
    np.testing.assert_allclose(found, (density[1:] - density[0]).T, rtol=1e-6, atol=1e-6)


def test_a_score_is_the_last_one_an_edge_had_and_zero_against_the_order():
    found = read_structure(Moments.of(mixed_latents(0, d=10)[2]))
    forward = forward_pairs(found.order, 10)
    assert not found.scores[~forward].any() and found.scores[forward].all()
    np.testing.assert_array_equal(found.scores > found.thresholds, found.adjacency != 0)


@pytest.mark.parametrize("seed", range(5))
def test_ancestors_match_networkx(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(9)
    edges = np.triu(rng.normal(size=(9, 9)) * (rng.random((9, 9)) < 0.3), 1)[np.ix_(order, order)]
    closure = nx.transitive_closure_dag(nx.DiGraph(edges != 0))
    np.testing.assert_array_equal(ancestors(edges), nx.to_numpy_array(closure, range(9)) != 0)


@pytest.mark.parametrize("seed", range(5))
def test_the_linear_baseline_is_exact_on_exact_covariances(seed):
    truth = truth_of(seed, Design(d=5, new_variance=(4.0, 6.0)))
    mean, cov = gaussians(truth)
    mixing = np.random.default_rng(seed).normal(size=(5, 5))
    moments = Moments(np.full(6, 1e12), mean, cov).transform(mixing)
    found = RECIPES["linear"].read(Reading([], moments, config=Config(edge_threshold=1e-3)))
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
    assert np.mean([misfit(x) for x in samples]) == pytest.approx(0, abs=0.002)
    assert np.mean([negentropy(x) for x in samples]) == pytest.approx(0, abs=0.006)
    x = rng.normal(size=(20_000, 4))
    assert misfit(x + [1, 0, 0, 0]) == pytest.approx(0.75 / 4, abs=0.02)
    assert negentropy(np.abs(x)) > 0.05
    env = np.repeat([0, 1, 2], 1000)
    bundles = effects.Bundles(index_environments(env, 0, 3000), 3000, None)
    tests = effects.moment_tests(bundles, np.arange(3000), x[:3000] + 0.3 * (env == 2)[:, None])
    assert effects.certain(effects.combined(tests)).tolist() == [False, True]
    residual = 0.3 * rng.normal(size=(2000, 30))
    assert missing.measure(residual, 2000) == 0
    residual += x[:2000, :2] @ rng.normal(size=(2, 30))
    assert missing.measure(residual, 2000) == 2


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
    share = signal_share(mixing.T[None], x - h @ mixing)
    np.testing.assert_allclose(share, np.linalg.lstsq(h, z, rcond=None)[0], atol=0.03)


def test_known_error_in_the_latents_makes_no_edges():
    truth, z, _ = mixed_latents(0, d=5, degree=1.0)
    h = z + 0.7 * np.random.default_rng(1).normal(size=z.shape)
    whitener = (moments := Moments.of(h)).whitener()
    told = read_structure(moments, signal=np.eye(5) - 0.7**2 * whitener @ whitener)
    ours, theirs = (score(truth, z, h, one) for one in (told, read_structure(moments)))
    assert ours["shd"] == 0 and ours["mcc"] > theirs["mcc"] + 0.01


def test_without_a_refit_the_graph_stays_and_the_latents_differ():
    moments = Moments.of(mixed_latents(0, d=5, n=500)[2])
    usual, first = (read_structure(moments, refine=refine) for refine in (True, False))
    np.testing.assert_array_equal(usual.adjacency, first.adjacency)
    assert 1e-3 < np.abs(usual.unmixing @ np.linalg.inv(first.unmixing) - np.eye(5)).max() < 0.3
