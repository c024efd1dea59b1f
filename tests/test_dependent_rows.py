"""Rows that resemble those before them."""

import numpy as np
import pytest
from scipy.signal import lfilter

from crl_jax import CausalRepresentation
from crl_jax.analysis.dependence import inflation


def recording(rng, n, k, memory):
    noise = rng.normal(size=(n + 200, k))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)[200:]


def table(rng, z, env, noise):
    z = z + 2.5 * (env[:, None] == [1, 2, 3])
    return z @ rng.normal(size=(3, 20)) + noise * rng.normal(size=(len(z), 20))


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_the_inflation_is_that_of_an_autoregression_or_a_little_more(memory):
    y = recording(np.random.default_rng(0), 20_000, 10, memory)
    found = inflation(y, [np.arange(len(y))], [])[0] * (1 - memory) / (1 + memory)
    assert (found == 1).all() if memory == 0 else 1 < np.median(found) < 1.5


@pytest.mark.parametrize("noise, seed", [(0.01, 0), (0.01, 1), (2, 0), (2, 1)])
def test_a_recording_without_an_intervention_has_no_effect(noise, seed, quick):
    rng, env = np.random.default_rng(seed), np.arange(7).repeat(2000)
    x = table(rng, np.vstack([recording(rng, 2000, 3, 0.9) for _ in range(7)]), env, noise)
    model = quick(400).fit(x, env)
    assert (model.effects_.q_value < 0.05).tolist() == [True] * 3 + [False] * 3
    assert list(model.targets_.values()) == [0, 1, 2, None, None, None]
    assert any("not independent" in reason for reason in model.diagnostics_.reasons)


def test_a_drift_that_all_environments_share_costs_no_power():
    rng = np.random.default_rng(0)
    env = rng.integers(6, size=9000)
    z = recording(rng, len(env), 3, 0.99) + 0.3 * (env[:, None] == 4)
    model = CausalRepresentation(mechanisms="linear", max_targets=1, random_state=0)
    found = model.fit(table(rng, z, env, 2), env).effects_.q_value
    assert found[4] < 1e-6 and found[5] > 0.05


def test_responders_that_come_first_are_no_dependence():
    rng, env = np.random.default_rng(0), np.arange(5).repeat(2000)
    z = rng.normal(size=(len(env), 3))
    z[8000:8500, 0] += 2
    model = CausalRepresentation(mechanisms="linear", random_state=0)
    assert model.fit(table(rng, z, env, 2), env).effects_.q_value[4] < 1e-4


@pytest.mark.parametrize("share", [0.02, 0.2, 0.8])
def test_independent_rows_are_not_inflated_however_they_are_mixed(share):
    rng = np.random.default_rng(0)
    y, treated = rng.exponential(size=(4000, 12)), rng.random(4000) < share
    assert (inflation(y, [np.flatnonzero(~treated)], [np.flatnonzero(treated)]) == 1).all()
