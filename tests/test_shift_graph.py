"""The graph from mean shifts, and the edges one by one."""

import pickle
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pytest
from numpy_screen import CONTROL, ScreenDesign, fit, score, simulate_screen

from crl_jax import CausalRepresentation, load
from crl_jax.analysis.profiles import Profiles, overlap
from crl_jax.discover import shift_graph

SMALL = ScreenDesign(d=3, degree=0.7, guides=2, idle=2, cells=300, controls=1200, genes=300)
FAINT = replace(SMALL, d=4, degree=1.0, spread=0.1, genes=400)


def world(seed, d=6, p=500, density=0.1, edges=0.5):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.random((d, d)) < edges, 1) * rng.uniform(0.3, 1, (d, d))
    order = rng.permutation(d)
    weights = (weights * rng.choice([-1, 1], (d, d)))[np.ix_(order, order)]
    return rng, weights, rng.normal(size=(d, p)) * (rng.random((d, p)) < density)


def read(rng, shifts, error=0.08):
    errors = error * rng.uniform(0.5, 1.5, (len(shifts), 1)) * np.ones(shifts.shape)
    profiles, d = Profiles(shifts + errors * rng.normal(size=shifts.shape), errors**2), len(shifts)
    if (found := shift_graph.searched(profiles, np.zeros((d, d), bool))) is None:
        return None
    return shift_graph.tested(profiles.take((slice(None), found[1])), np.zeros(d), found[0])


def test_sparse_shifts_give_the_graph_and_its_weights():
    wrong, covered = [], []
    for seed in range(8):
        rng, weights, own = world(seed)
        found = read(rng, np.linalg.solve(np.eye(6) - weights, own))
        assert nx.is_directed_acyclic_graph(nx.DiGraph(found.directed))
        assert not found.directed[weights == 0].any()
        wrong.append((found.directed != (weights != 0)).sum())
        covered += (np.abs(found.weights - weights) < 1.96 * found.errors)[found.directed].tolist()
    assert np.mean(wrong) <= 0.5 and np.mean(covered) > 0.85


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_or_dense_latents_get_no_edge(seed):
    rng, _, own = world(seed)
    found = read(rng, own)
    assert not found.directed.any() and not found.related.any()
    rng, weights, own = world(seed, density=1.0)
    assert read(rng, np.linalg.solve(np.eye(6) - weights, own)) is None


@pytest.mark.parametrize("stressed", [6, 4])
def test_a_change_that_many_share_makes_no_edge_and_seldom_hides_one(stressed):
    found = []
    for rng, _, own in map(partial(world, d=7), range(8)):
        shifts = own[:6] + np.outer(rng.uniform(0.6, 1.4, 6) * (np.arange(6) < stressed), own[6])
        shifts[0] += 0.7 * own[1]
        found += np.argwhere(read(rng, shifts).directed).tolist()
    assert found in ([[0, 1]] * 7, [[0, 1]] * 8)


def test_two_causes_of_something_unseen_are_related_and_not_directed():
    found = [
        read(rng, own[:2] + 1.2 * own[2]) for rng, _, own in map(partial(world, d=3), range(20))
    ]
    assert sum(one.related.any() for one in found) >= 8
    assert sum(one.directed.any() for one in found) <= 2


def test_overlap_is_symmetric_and_free_of_scale():
    _, _, (own, passed, *_) = world(0)
    pair = Profiles(np.array([own + passed, -3 * passed]), np.full((2, len(own)), 0.003))
    found, turned = overlap(pair), overlap(pair.take([1, 0]))
    assert found.alone[0] > 0.3 and found.alone[1] < 0.1
    np.testing.assert_allclose(found.alone, turned.alone[::-1], atol=0.02)


@pytest.fixture(scope="module")
def faint():
    screen = simulate_screen(800, FAINT)
    return screen, fit(screen, 0)


def test_latents_that_hardly_vary_get_their_graph(faint):
    screen, model = faint
    found, edges = score(model, screen), model.edges_
    assert found["shd"] == 0 and found["targets"] == 1 and screen.adjacency.any()
    assert list(edges) == ["cause", "effect", "weight", "low", "high", "evidence", "stability"]
    assert set(edges.evidence) == {"shifts"} and (edges.stability > 0.8).all()
    assert ((edges.low < edges.weight) & (edges.weight < edges.high)).all()
    assert {(e.cause, e.effect): e.weight for e in edges.itertuples()} == {
        (a, b): weight for a, b, weight in model.graph_.edges(data="weight")
    }
    assert (
        model.diagnostics_.identified == "graph"
        and "few features" in model.diagnostics_.reasons[-1]
    )


def test_an_intervention_moves_its_target_and_the_effects_of_that_alone(faint):
    _, model = faint
    hits, total = model.target_matrix_, np.linalg.inv(np.eye(4) - model.adjacency_)
    shifts = model.shifts_.to_numpy()[hits.any(1)]
    expected = shifts * hits[hits.any(1)] @ total
    assert np.abs(shifts - expected).max() < 0.15 * np.abs(shifts).max()


def test_the_edges_are_stored(faint, tmp_path):
    _, model = faint
    model.save(tmp_path / "model")
    for again in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert again.edges_.equals(model.edges_)


def test_known_edges_bind_a_graph_from_shifts(faint):
    screen, model = faint
    guide = {j: label for label, j in model.targets_.items()}
    i, j = np.argwhere(model.adjacency_)[0]
    apart = (model.adjacency_ == 0) & (model.adjacency_.T == 0) & ~np.eye(4, dtype=bool)
    a, b = next(
        (a, b) for a, b in np.argwhere(apart) if not nx.has_path(nx.DiGraph(model.adjacency_), b, a)
    )
    known = {"forbidden_edges": [(guide[i], guide[j])], "required_edges": [(guide[a], guide[b])]}
    other = CausalRepresentation(control=CONTROL, normalize="counts", random_state=0, **known)
    with pytest.warns(UserWarning, match="contradict"):
        other.fit(screen.counts, screen.guide, covariates=screen.batch)
    assert other.adjacency_[i, j] == 0 != other.adjacency_[a, b]
    assert other.edges_.evidence.tolist().count("required") == 1


@pytest.mark.parametrize(
    "changes, why",
    [({"degree": 0.0}, "contains another"), ({"density": 1.0}, "most of the features")],
)
def test_without_edges_or_own_features_it_says_so(changes, why):
    model = fit(simulate_screen(801, replace(FAINT, **changes)), 0)
    assert model.edges_.empty and model.diagnostics_.claims["graph"] == "failed"
    assert why in model.diagnostics_.reasons[0]


def test_interventions_that_keep_their_parents_are_settled():
    screen = simulate_screen(802, replace(SMALL, keeps=1.0))
    found = score(model := fit(screen, 0), screen)
    assert screen.adjacency.any() and found["shd"] == 0 and found["mcc"] > 0.9
    assert set(model.edges_.evidence) <= {"shifts", "both"}


def test_shifts_lift_the_doubt_of_an_empty_graph_only_where_they_could_overrule_it():
    for genes, doubted in ((300, False), (40, True)):
        design = replace(SMALL, degree=0.0, genes=genes, density=0.2)
        model = fit(simulate_screen(804, design), 0)
        assert model.edges_.empty
        assert any("No edge was found" in text for text in model.diagnostics_.reasons) == doubted


def test_one_faint_latent_does_not_withhold_the_graph():
    screen = simulate_screen(803, replace(SMALL, degree=1.0, spread=(0.05, 1, 1)))
    assert score(fit(screen, 0), screen)["shd"] == 0 and (screen.adjacency != 0).sum() == 3


def test_a_very_shallow_screen_still_has_its_graph():
    screen = simulate_screen(705, replace(SMALL, depth=25, shift=(4, 5)))
    assert score(fit(screen, 0), screen)["shd"] == 0 and screen.adjacency.any()
