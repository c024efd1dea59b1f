"""Graphs that fit well and may still be wrong."""

import numpy as np
import pandas as pd
from worlds import mixed_latents

from crl_jax import CausalRepresentation
from crl_jax.bench.outside import COLOURS, SENSORS
from crl_jax.discover import read_structure
from crl_jax.discover.graph import ancestors
from crl_jax.infer.moments import Moments
from crl_jax.verdict.measures import uncut

CHAIN = 0.8 * np.eye(3, k=1)


def chain(seed, weights=CHAIN, shifted=(), soft=False, n=2000):
    """Return latents (4, n, 3). Interventions cut, unless they are `soft` or only shift."""
    rng, z = np.random.default_rng(seed), []
    for j in range(-1, 3):
        own, noise = weights.copy(), rng.normal(size=(n, 3))
        if j >= 0:
            own[:, j] *= soft or j in shifted
            noise[:, j] = noise[:, j] * (1 if j in shifted else 0.65) + 1.8
        z.append(noise @ np.linalg.inv(np.eye(3) - own))
    return np.array(z)


def fit(z):
    mixing = np.random.default_rng(0).normal(size=(z.shape[-1], 12))
    x = np.tanh(z.reshape(-1, z.shape[-1]) @ mixing / 8)
    return CausalRepresentation(random_state=0).fit(x, np.arange(4).repeat(z.shape[1]))


def test_a_plain_chain_is_not_doubted():
    found = fit(chain(0)).diagnostics_
    assert found.verdict == "ok" and found.checks["context_latents"] == 0


def test_a_loop_is_named_and_the_graph_stays_acyclic():
    model = fit(chain(0, CHAIN + 0.4 * np.eye(3, k=-2)))
    assert model.diagnostics_.claims["graph"] == "doubtful"
    (reason,) = (text for text in model.diagnostics_.reasons if "feedback loop" in text)
    assert reason.count("->") >= 2 and not ancestors(model.adjacency_).diagonal().any()


def test_a_latent_that_is_only_shifted_is_named():
    found = fit(chain(0, shifted=[1])).diagnostics_
    assert found.verdict == "doubtful" and "on '2' may be pure shifts" in found.reasons[0]


def test_an_empty_graph_is_doubted_for_soft_interventions():
    model = fit(chain(0, soft=True))
    assert not model.adjacency_.any() and model.diagnostics_.verdict == "doubtful"
    assert "empty graph fits soft interventions" in model.diagnostics_.reasons[0]


def test_context_is_counted():
    z = np.dstack([chain(0), np.random.default_rng(1).normal(size=(4, 2000))])
    found = fit(z).diagnostics_
    assert found.verdict == "ok" and found.checks["context_latents"] == 1
    assert any("An edge may pass through context" in text for text in found.reasons)


def test_shifted_latents_are_told_from_cut_ones_on_many_worlds():
    def doubted(z):
        found = read_structure(Moments.of(z))
        nodes, edges = [found.nodes(h) for h in z], found.adjacency != 0
        variances, rows = np.var(nodes, 1), np.full(len(z), len(z[0]))
        return uncut.measure(variances, rows, found.target_matrix, edges).max() > 0

    assert np.mean([doubted(chain(seed, shifted=[1 + seed % 2])) for seed in range(20)]) >= 0.9
    assert np.mean([doubted(mixed_latents(seed, n=3000, d=5)[1]) for seed in range(10)]) <= 0.1


def test_latents_that_the_sensors_confuse_are_doubted(real_data):
    rows = pd.read_csv(real_data / "known_graphs" / "real_rows_chain.csv")
    model = CausalRepresentation(control="obs", mechanisms="linear", random_state=0)
    model.fit(rows[SENSORS], rows["env"])
    assert len(model.latent_names_) == len(COLOURS) or (
        len(model.latent_names_) == 2
        and any("share latents" in text for text in model.diagnostics_.reasons)
        and model.diagnostics_.claims["targets"] == "doubtful"
    )
