from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from sklearn.base import clone
from worlds import mixed_latents

from crl_jax import CausalRepresentation, load
from crl_jax.cli.labels import typed_edges
from crl_jax.recipes import RECIPES

READ_AS_AN_SCM = replace(RECIPES["linear"], name="read", read=RECIPES["hybrid"].read)


@pytest.fixture(scope="module")
def chain():
    """Return a fit of a -> b -> c beside d, by the method that needs no training."""
    rng = np.random.default_rng(0)
    z, env = rng.standard_normal((5, 20_000, 4)), np.repeat(list("0abcd"), 20_000)
    for e in range(4):
        z[e + 1, :, e] = 2 + 2.5 * z[e + 1, :, e]
    for j in (1, 2):
        z[np.arange(5) != j + 1, :, j] += 0.8 * z[np.arange(5) != j + 1, :, j - 1]
    x = z.reshape(-1, 4) @ rng.normal(size=(4, 8))

    def fit(**arguments):
        model = CausalRepresentation(
            control="0", random_state=0, **{"method": "linear"} | arguments
        )
        return clone(model).fit(x, env)

    return fit


def test_edges_that_the_data_bear_out_change_nothing(chain, recwarn, tmp_path):
    free, told = chain(), chain(required_edges=[["a", "b"]], forbidden_edges={("a", "d")})
    assert set(free.graph_.edges) == {("a", "b"), ("b", "c")} and not recwarn.list
    np.testing.assert_array_equal(told.adjacency_, free.adjacency_)
    assert told.diagnostics_ == free.diagnostics_
    told.save(tmp_path / "model")
    assert load(tmp_path / "model").forbidden_edges == [("a", "d")]


@pytest.mark.parametrize(
    "known, edges, told",
    [
        ({"required_edges": [("b", "a")]}, "ba bc", "'b' -> 'a': they put the effect before"),
        ({"required_edges": [("d", "c")]}, "ab bc dc", "'d' -> 'c': they show no such edge"),
        ({"forbidden_edges": [("b", "c")]}, "ab", "forbidden edge 'b' -> 'c'"),
    ],
)
def test_the_graph_follows_the_user_who_is_told_of_a_contradiction(chain, known, edges, told):
    with pytest.warns(UserWarning, match=told):
        model = chain(**known)
    assert set(model.graph_.edges) == set(map(tuple, edges.split()))
    assert told in model.diagnostics_.reasons[0]
    assert [*model.diagnostics_.claims.values()] == ["ok", "ok", "ok", "doubtful"]


def test_an_edge_of_the_data_gives_way_where_a_required_one_closes_a_cycle(chain):
    with pytest.warns(UserWarning, match="effect before the cause"):
        model = chain(required_edges=[("c", "a")])
    assert nx.is_directed_acyclic_graph(model.graph_)
    assert model.graph_.has_edge("c", "a") and model.graph_.size() == 2
    rank, (causes, effects) = np.argsort(model._model.structure.order), model.adjacency_.nonzero()
    assert (rank[causes] < rank[effects]).all()


@pytest.mark.parametrize("more", [{}, {"mechanisms": "nonlinear"}, {"method": READ_AS_AN_SCM}])
def test_the_model_samples_without_a_forbidden_edge(chain, more):
    with pytest.warns(UserWarning, match="forbidden"):
        found = chain(forbidden_edges=[("b", "c")], **more)._model.structure
    z = found.latents(found.density.sample(np.random.default_rng(0), 5000, []))
    on_others = np.linalg.lstsq(z[:, [0, 1, 3]], z[:, 2])[0]
    assert np.corrcoef(z.T)[0, 1] > 0.5 and abs(on_others[1]) < 0.05


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"required_edges": [(1, 2), (2, 3), (3, 1)]}, "form a cycle: . -> . -> . -> ."),
        ({"required_edges": [(1, 1)]}, "form a cycle"),
        ({"required_edges": [(1, 2)], "forbidden_edges": [(1, 2)]}, "both required and forbidden"),
        ({"required_edges": (1, 2)}, "list of pairs"),
        ({"forbidden_edges": ["12"]}, "list of pairs"),
        ({"forbidden_edges": [(0, 1)]}, "forbidden_edges names 0"),
        ({"required_edges": [(1, "2")]}, "required_edges names '2'"),
        ({"max_targets": 0}, "max_targets"),
        ({"separator": ""}, "separator must be text"),
        ({"mechanisms": "nonlinear", "intervention": "imperfect"}, "needs intervention='perfect'"),
    ],
)
def test_bad_knowledge_is_refused(arguments, message):
    h = mixed_latents(0, n=50, d=3)[2]
    with pytest.raises(ValueError, match=message):
        CausalRepresentation(**arguments).fit(h.reshape(-1, 3), np.arange(4).repeat(50))


def test_the_command_reads_edges_whose_labels_hold_colons():
    env = np.array(["a:1", "b", "a", "1:b"])
    assert typed_edges(["B -> a:1", "b:a"], env) == [("b", "a:1"), ("b", "a")]
    assert typed_edges(["2:1"], np.arange(3)) == [(2, 1)]
    for text in ("a:1:b", "a", "a:c"):
        with pytest.raises(ValueError, match="just one way"):
            typed_edges([text], env)
