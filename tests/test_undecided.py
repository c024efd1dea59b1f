"""The wrong entries to be expected in a graph, against those that it has, on true latents."""

import numpy as np
import pytest
from test_all_rows import CHAIN, HITS, chain, judged

from crl_jax.discover import read_structure
from crl_jax.infer.moments import Moments
from crl_jax.verdict.checks import graph
from crl_jax.verdict.evidence import AllRows
from crl_jax.verdict.measures import drift
from crl_jax.verdict.measures.undecided import chance_of_edges, chance_of_reversal, wrong_entries


def expected_and_wrong(seed, weight, n, d=5):
    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((d, d)) < 0.7, 1)
    weights = edges * rng.choice([-1, 1], (d, d)) * rng.uniform(*weight, (d, d))
    groups = [
        (rng.standard_normal((n, d)) + 1.5 * hit) @ np.linalg.inv(np.eye(d) - weights * ~hit)
        for hit in np.eye(d + 1, d, -1, bool)
    ]
    found = read_structure(Moments.of(groups), n_latents=d)
    wrong = (found.adjacency[np.ix_(found.targets, found.targets)] != 0) != (weights != 0)
    return wrong_entries(found).sum(), wrong.sum()


def test_few_are_expected_of_clear_edges_and_many_of_faint_ones():
    clear = np.array([expected_and_wrong(seed, (0.5, 1), 3000) for seed in range(8)])
    faint = np.array([expected_and_wrong(seed, (0.1, 0.4), 400) for seed in range(8)])
    assert clear[:, 0].max() < 0.3 and clear[:, 1].max() == 0
    assert np.median(faint[:, 0]) / 5 > graph._UNDECIDED_DOUBT
    assert 0.5 < faint[:, 0].sum() / faint[:, 1].sum() < 2


def test_a_higher_score_is_a_likelier_edge():
    z = np.sort(np.abs(np.random.default_rng(0).normal(0, 4, 40)))
    chance = chance_of_edges(z, z > 3, 3)
    assert (np.diff(chance) >= 0).all() and chance[0] < 0.5 < 0.999 < chance[-1]


def test_a_pair_is_turned_only_if_all_between_them_allow_it():
    effects = np.zeros((3, 3))
    assert chance_of_reversal(effects, [2, 0, 1], 0.05)[2, 1] == 0.5
    effects[2, 0] = effects[0, 1] = 0.5
    assert chance_of_reversal(effects, [2, 0, 1], 0.05).max() < 1e-9


@pytest.mark.parametrize("open_pairs, expected", [(1, "ok"), (2, "doubtful")])
def test_the_reason_names_the_open_pairs_and_doubts_the_graph_alone(open_pairs, expected):
    wrong = np.zeros((3, 3))
    wrong[[2, 0][:open_pairs], 1] = [0.9, 0.6][:open_pairs]
    fading = drift.measure(chain(0), HITS, CHAIN)
    found = judged(all_rows=AllRows(np.zeros(4), fading, None, wrong))
    assert (found.claims["latents"], found.claims["graph"]) == ("ok", expected)
    assert ("between 'b' and 'c'; 'a' and 'b'." in found.reasons[0]) == (expected != "ok")


@pytest.mark.parametrize("d", [1, 2, 5, 10])
def test_few_are_expected_among_independent_latents(d):
    for seed in range(3):
        assert expected_and_wrong(seed, (0, 0), 1000, d)[0] < 0.8
