"""The tests of an effect, the factors and the responders, on arrays with a known truth."""

import numpy as np
import pytest
from scipy import stats

from crl_jax.analysis import effects
from crl_jax.analysis.factors import find_factors
from crl_jax.analysis.responders import find_responses
from crl_jax.data.environments import index_environments


@pytest.mark.parametrize("law", ["standard_normal", "standard_exponential", "lognormal"])
def test_p_values_keep_their_level(law):
    rng = np.random.default_rng(0)
    env = np.arange(301).repeat([4000, *rng.integers(30, 200, 300)])
    h = getattr(rng, law)(size=(len(env), 6)) @ rng.normal(size=(6, 6))
    bundles = effects.Bundles(index_environments(env, 0, len(h)), len(h), None)
    p = effects.combined(effects.moment_tests(bundles, np.arange(len(h)), h))
    assert (p < 0.05).mean() < 0.08 and not (effects.q_values(p) < 0.05).any()


@pytest.mark.parametrize("seed", range(3))
def test_q_values_are_those_of_benjamini_and_yekutieli(seed):
    p = np.random.default_rng(seed).random(50) ** 4
    np.testing.assert_allclose(effects.q_values(p), stats.false_discovery_control(p, method="by"))


@pytest.mark.parametrize("count", [1, 4, 12])
def test_the_factors_are_counted_and_their_noise_is_found(count):
    rng = np.random.default_rng(count)
    sd = rng.uniform(0.5, 3, 150)
    x = rng.normal(size=(5000, count)) @ rng.normal(0, 0.5, (count, 150))
    found = find_factors(np.cov(x + sd * rng.normal(size=x.shape), rowvar=False), 5000)
    assert found.count == count
    np.testing.assert_allclose(found.noise, sd**2, rtol=0.12)


@pytest.mark.parametrize("share", [0.3, 0.7, 1.0])
def test_the_share_that_responds_is_found(share):
    rng = np.random.default_rng(0)
    groups = rng.normal(size=(4, 1500, 3))
    groups[..., 0] += 2.5 * (rng.random((4, 1500)) < share)
    found = find_responses(groups, np.zeros(4, int), np.tile([1.0, 0, 0], (4, 1)))
    np.testing.assert_allclose(found.share, share, atol=0.06 if share < 1 else 0)
    np.testing.assert_allclose(found.mean, 2.5, atol=0.25)
