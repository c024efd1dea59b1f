"""The wider models on latents that are only mixed linearly, so that no network is needed."""

from functools import cache
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from worlds import compiled, mixed_latents

from crl_jax import metrics
from crl_jax.data.parts import Parts
from crl_jax.discover import Moments
from crl_jax.discover.graph import ancestors
from crl_jax.discover.read_out import ReadOut
from crl_jax.recipes import Reading
from crl_jax.simulate import Design, simulate
from crl_jax.verdict.measures.departures import find_departures, sum_rows

SIMULATE = compiled(simulate.__wrapped__, static_argnums=1)


@cache
def world(seed, **settings):
    """Return the truth, and its latents (environments, n, 4)."""
    usual = {"d": 4, "dim_x": 4, "n": 4000, "degree": 1.0, "weight": (0.6, 1.2), "mixing": "linear"}
    data = jax.device_get(SIMULATE(jax.random.key(seed), Design(**usual | settings)))
    return data.truth, data.z.astype(float)


def flexibly(z, turned=False):
    reader = ReadOut(Reading(z, Moments.of(z)))
    start = reader.linear(1 if len(z) == 5 else None)
    if turned:
        start = start._replace(rank=start.rank.max() - start.rank)
    return reader.structure(reader.flexible(start))


def in_true_order(matrix, found, z):
    columns = metrics.match(z[0], found.latents(z[0]))[1]
    return matrix[np.ix_(columns, columns)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("curves", ["additive", "mlp"])
def test_the_search_leaves_the_worst_order_and_finds_the_edges(curves, seed):
    truth, z = world(seed, curves=curves)
    found = flexibly(z, turned=True)
    graph = in_true_order(found.adjacency, found, z)
    np.testing.assert_array_equal(graph != 0, truth.adjacency != 0)
    assert found.density.departures == ("curved mechanisms",)


@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize("law", ["skewed", "exponential"])
def test_skewed_noise_turns_no_edge_round(law, seed):
    _, z = world(seed, noise_law=law)
    reader = ReadOut(Reading(z, Moments.of(z)))
    assert metrics.mcc(z[0], z[0] @ reader.reordered(reader.linear(1)).unmixing.T) > 0.999


# Where noise is skewed, a cause is a curve of its effect, which must not turn an edge round.
@pytest.mark.parametrize("law", ["skewed", "laplace", "uniform", "student", "exponential"])
def test_other_noise_gets_a_law_and_no_curves(law):
    truth, z = world(0, noise_law=law)
    found = flexibly(z)
    assert found.density.departures == ("noise that is not Gaussian",)
    columns = metrics.match(z[0], found.latents(z[0]))[1]
    scale = np.diag(found.unmixing[columns])
    weights = truth.adjacency * scale / scale[:, None]
    graph = in_true_order(found.adjacency, found, z)
    np.testing.assert_allclose(graph, weights, atol=0.05)
    for e in (0, 1) * (law != "exponential"):
        assert stats.kstest(found.density.explain(z[e], e)[1].ravel(), "norm").statistic < 0.02


def test_it_samples_pairs_and_gives_odds_under_curves():
    pair = {"curves": "additive", "targets": (0, 1, 2, 3, (0, 2))}
    truth, z = world(1, **pair)
    found = flexibly(z)
    hits, rng = np.array(truth.target_matrix), np.random.default_rng(0)
    for e in range(5):
        drawn = found.density.sample(rng, 4000, [e])
        assert max(stats.ks_2samp(drawn[:, j], z[e + 1, :, j]).statistic for j in range(4)) < 0.06
        odds = found.log_odds(np.vstack([z[0], z[e + 1]]))[:, e]
        assert expit(odds).mean() == pytest.approx(0.5, abs=0.015)
        np.testing.assert_allclose(found.log_odds(z[0], np.full(4000, e)), odds[:4000], atol=1e-5)
    first, second = (np.flatnonzero((hits == np.eye(4)[j]).all(1)).item() for j in (0, 2))
    both = found.density.sample(rng, 20_000, [first, second])
    expected = z[first + 1, :, 0].mean(), z[second + 1, :, 2].mean()
    np.testing.assert_allclose(both[:, [0, 2]].mean(0), expected, atol=0.05)


def test_error_in_the_latents_that_a_cut_leaves_is_no_edge():
    shifts = np.vstack([np.zeros(4), 2 * np.eye(4)])[:, None]
    z = np.random.default_rng(0).standard_normal((5, 4000, 4)) + shifts
    # Each node leaks into the later ones everywhere, as an encoder's error does and no edge does.
    leak = 0.15 * np.sin(2 * z) @ np.triu(np.ones((4, 4)), 1)
    assert not flexibly(z).adjacency.any()
    assert not flexibly(z + leak).adjacency.any()
    edges = flexibly(z + 2 * leak * (shifts == 0)).adjacency
    assert np.count_nonzero(edges) >= 3


@pytest.mark.parametrize(
    "settings, expected",
    [({}, None), ({"curves": "additive"}, "curves"), ({"noise_law": "skewed"}, "laws")],
)
def test_the_test_of_the_papers_model_fails_in_one_direction_only(settings, expected):
    truth, z = world(0, **settings)
    hits, order = np.array(truth.target_matrix), np.argsort(ancestors(truth.adjacency).sum(0))
    true = SimpleNamespace(d=4, origin=np.zeros(4), target_matrix=hits, order=order.tolist())
    noise, spared = z.copy(), ~np.pad(hits, ((1, 0), (0, 0)))
    for place, j in enumerate(order):
        terms = np.dstack([z[..., order[:place]], np.ones(z.shape[:2])])
        line = np.linalg.lstsq(np.vstack(terms[spared[:, j]]), z[spared[:, j], :, j].ravel())[0]
        noise[..., j] -= terms @ line
    departures = find_departures(sum_rows(z, noise / noise[0].std(0), true.target_matrix), true)
    for name in ("curves", "laws"):
        assert (getattr(departures, name).max() > 0.01) == (name == expected)
    assert departures.exceed() == (expected is not None)


def target_sets(seed, rules=None, noise=0.0, **settings):
    truth, z, h = mixed_latents(seed, n=4000, **settings)
    mixing = np.linalg.lstsq(z[0], h[0] - 5)[0]
    h = h + noise * np.random.default_rng([1, seed]).normal(size=h.shape) @ mixing
    error = np.tile(noise**2 * mixing.T @ mixing, (len(h), 1, 1))
    active = np.array(truth.target_matrix).any(1)
    reading = Reading(h, Moments.of(h), active=active, error=error, **rules or {})
    reader = ReadOut(reading)
    return truth, z, h, reader.structure(reader.linear())


@pytest.mark.parametrize("seed", range(4))
def test_sets_of_targets_are_found_without_a_single_one(seed):
    sets = ((0, 1), (1, 2), (2, 3), (3, 4), (0, 4), (0, 2), (1, 3, 4), -1)
    truth, z, h, found = target_sets(seed, d=5, degree=1.5, targets=sets)
    latents, graph = found.latents(h[0]), found.adjacency
    scores = metrics.evaluate(z[0], latents, truth.adjacency, graph, graph, 8)
    assert scores["mcc"] > 0.995 and scores["shd"] == 0
    columns = metrics.match(z[0], latents)[1]
    np.testing.assert_array_equal(found.target_matrix[:, columns], truth.target_matrix)
    assert all(found.target_matrix[e, j] for e, j in enumerate(found.targets) if j >= 0)


def test_the_search_keeps_to_the_most_targets_and_the_latents_asked_for():
    sets = {"d": 4, "targets": (0, 1, (1, 2), (2, 3), (0, 1, 3))}
    assert target_sets(0, {"max_targets": 2}, **sets)[-1].target_matrix.sum(1).max() == 2
    assert target_sets(0, {"n_latents": 3}, **sets)[-1].d == 3
    assert target_sets(0, d=4, targets=(0, 1, (1, 2), (0, 2)))[-1].d == 3


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("targets", [(0, 0, 1, 1, 2, 3), (0, 1, 2, (0, 1), (1, 3), (2, 3))])
def test_noise_passes_neither_for_sets_of_targets_nor_for_edges(targets, seed):
    truth, z, h, found = target_sets(seed, noise=0.7, d=4, degree=1.0, targets=targets)
    columns = metrics.match(z[0], found.latents(h[0]))[1]
    np.testing.assert_array_equal(found.target_matrix[:, columns], truth.target_matrix)
    graph = found.adjacency[np.ix_(columns, columns)]
    np.testing.assert_array_equal(graph != 0, truth.adjacency != 0)


def test_labels_split_into_parts():
    parts = Parts.of(["A", "B + ctrl", "A+B", "B+C", "D+E", "A+A"], "+", ["ctrl"])
    assert parts.names == list("ABCDE")
    assert parts.combined.tolist() == [False, False, True, True, True, False]
    assert parts.derived.tolist() == [False, False, True, False, False, False]
    assert parts.alone.tolist() == [0, 1, -1, -1, -1]
    # D and E are never apart, so neither has a node of its own.
    np.testing.assert_array_equal(parts.own_hits(parts.members), np.diag([1, 1, 1, 0, 0]))


def test_dimensions_that_are_all_error_leave_the_latents_finite():
    truth, z, _ = mixed_latents(0, n=2000, d=3)
    h = np.dstack([3 * z, np.zeros_like(z)]) + np.random.default_rng(1).normal(size=(4, 2000, 6))
    reader = ReadOut(Reading(h, Moments.of(h), error=np.tile(np.eye(6), (4, 1, 1))))
    found = reader.structure(reader.linear(1))
    assert np.isfinite(found.unmixing).all() and metrics.mcc(z[0], found.latents(h[0])) > 0.95
