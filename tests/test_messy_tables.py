"""Continuous tables with escapers, covariates, noise or very many environments."""

import numpy as np
import pandas as pd
import pytest
from worlds import mixed_latents

from crl_jax import CausalRepresentation, Config, metrics


def check_recovery(model, z, x, adjacency, least, **more):
    graphs = adjacency, model.adjacency_, model.edge_scores_
    found = metrics.evaluate(z, model.transform(x, **more), *graphs, len(adjacency))
    assert found["mcc"] > least and found["shd"] == 0


def test_without_escapers_every_row_responds(model, table):
    assert model.effects_.responding.tolist() == [1, 1, 1]
    assert model.responded(*table).tolist() == (table[1] != "untreated").tolist()


def test_escapers_and_covariates_cost_no_edge(data):
    (x, env), rng = map(np.array, data.table()), np.random.default_rng(0)
    escaped = (env > 0) & (rng.random(len(env)) < 0.3)
    x[escaped] = np.array(data.x_test)[: escaped.sum()]
    lane, age = rng.random(len(env)) < 0.2 + 0.2 * env, rng.normal(size=len(env)) + env
    frame = pd.DataFrame({"lane": lane.astype(str), "age": age})
    x += x.std() * np.column_stack([lane, age / 2]) @ rng.normal(size=(2, x.shape[1]))
    model = CausalRepresentation(random_state=0).fit(x, env, covariates=frame)

    control = env == 0
    truth = data.z[0], x[control], data.truth.adjacency
    check_recovery(model, *truth, 0.95, covariates=frame[control])
    np.testing.assert_allclose(model.effects_.responding, 0.7, atol=0.1)
    chance = model.responded(x, env, covariates=frame)
    assert metrics.area_under_curve(chance[~control & ~escaped], chance[escaped]) > 0.8


@pytest.mark.parametrize("seed", range(2))
def test_noise_is_not_read_as_structure(seed):
    truth, z, _ = mixed_latents(seed, n=3000, d=4, shift=(2.0, 3.0))
    rng = np.random.default_rng(seed)
    x = z @ rng.normal(size=(4, 200)) + rng.uniform(3, 5, 200) * rng.normal(size=(5, 3000, 200))
    model = CausalRepresentation(random_state=0).fit(np.vstack(x), np.arange(5).repeat(3000))
    assert model.diagnostics_.model.startswith("A linear model with 4 factors")
    check_recovery(model, z[0], x[0], truth.adjacency, 0.93)
    learned = model.transform(x[0])
    actual = np.abs(np.corrcoef(z[0].T, learned.T)[:4, 4:]).max(0)
    np.testing.assert_allclose(list(model.diagnostics_.reliability.values()), actual, atol=0.03)


def test_covariates_are_removed_and_effects_are_spared():
    rng = np.random.default_rng(1)
    env = np.arange(101).repeat([4000, *rng.integers(50, 200, 100)])
    lane = rng.random(len(env)) < rng.uniform(0.1, 0.9, 101)[env]
    age = rng.normal(size=len(env)) + rng.normal(size=101)[env]
    z = rng.normal(size=(len(env), 4)) + np.outer(lane, [2, 0, 1, 0]) + np.outer(age, [0, 1, 1, 0])
    z[:, 0] += 1.5 * ((env > 0) & (env <= 10))
    x = z @ rng.normal(size=(4, 60)) + 5 * rng.normal(size=(len(env), 60))
    frame = pd.DataFrame({"lane": lane.astype(str), "age": age})
    model = CausalRepresentation(random_state=0).fit(x, env, covariates=frame)
    assert model.effects_.query("q_value < 0.05").index.tolist() == list(range(1, 11))
    assert model.effects_.effect[:10].mean() == pytest.approx(1.25, abs=0.2)


def test_more_environments_than_a_byte_can_number():
    rng = np.random.default_rng(0)
    targets, env = rng.integers(-1, 3, 400), np.arange(401).repeat([3000, *[60] * 400])
    z = rng.normal(size=(len(env), 3)) + 3 * (np.append(-1, targets)[env, None] == np.arange(3))
    x = z @ rng.normal(size=(3, 60)) + 2 * rng.normal(size=(len(env), 60))
    model = CausalRepresentation(config=Config(steps=200, max_repairs=0), random_state=0).fit(
        x, env
    )
    assert model.diagnostics_.model.startswith("The networks")
    pairs = set(zip(targets.tolist(), model.targets_.values(), strict=True))
    assert len(pairs) == 4 and (-1, None) in pairs and len(model.latent_names_) == 3
    assert max(map(len, model.latent_names_)) < 40
