"""The one SCM is a density, and its samples, its noise and its moments agree with that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from worlds import compiled

from crl_jax.infer.found import Proposal
from crl_jax.infer.moments import Moments
from crl_jax.scm import SCM, Interventions, Joint, Laws, moments

GRID = np.stack(np.meshgrid(*[np.linspace(-16, 16, 401)] * 2), -1).reshape(-1, 2)
CELL = (32 / 400) ** 2
LOG_PROB, VOLUME, NOISE, SAMPLE = map(compiled, (SCM.log_prob, SCM.volume, SCM.noise, SCM.sample))


def random_scm(seed, wide=True, back=0.0):
    """Two nodes. One intervention is soft and has escapers, and the other cuts both nodes."""
    rng = np.random.default_rng(seed)

    def laws(*shape):
        knots, slopes = np.sort(rng.normal(size=(*shape, 3))), rng.uniform(0.6, 2, (*shape, 4))
        return Laws(knots, slopes, np.zeros(shape), np.full(shape, 0.3)) if wide else None

    hits, kept = np.array([[0, 0], [0, 1], [1, 1]]) > 0, np.array([[0, 0], [0, 0.5], [0, 0]])
    new = rng.normal(size=(3, 2)), rng.uniform(0.5, 2, (3, 2))
    curves = Joint(*(rng.normal(size=s) for s in ((2, 2, 3), (2, 3), (2, 3))), np.ones((2, 2)))
    return SCM(
        np.array([[0, 0.8], [back, 0]]),
        rng.normal(size=2),
        rng.uniform(0.5, 2, 2),
        curves if wide else None,
        laws(2),
        Interventions(hits, kept, *new, np.array([1, 0.7, 1]), laws(3, 2)),
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("e", range(3))
def test_the_density_adds_up_to_one_and_sampling_undoes_the_noise(seed, e):
    scm, noise = random_scm(seed), np.random.default_rng(seed).normal(size=(500, 2))
    assert np.exp(LOG_PROB(scm, GRID, e)).sum() * CELL == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(NOISE(scm, z := SAMPLE(scm, noise, e), e), noise, atol=1e-4)
    np.testing.assert_allclose(VOLUME(scm, z, e), 0, atol=1e-5)


@pytest.mark.parametrize("back", [0.0, -0.6])
def test_a_linear_model_is_the_gaussian_of_its_moments_even_with_a_loop(back):
    scm, z = random_scm(0, wide=False, back=back), GRID[::997] / 4
    for e in (0, 2):
        expected = stats.multivariate_normal(*compiled(moments)(scm, e)).logpdf(z)
        np.testing.assert_allclose(LOG_PROB(scm, z, e) + VOLUME(scm, z, e), expected, atol=1e-3)


def test_escapers_are_like_the_control():
    scm, z = random_scm(1, wide=False), GRID[::997] / 4
    own, usual = (stats.multivariate_normal(*compiled(moments)(scm, e)).pdf(z) for e in (1, 0))
    np.testing.assert_allclose(np.exp(LOG_PROB(scm, z, 1)), 0.7 * own + 0.3 * usual, atol=1e-6)


def test_the_slopes_of_curves_are_their_derivatives():
    scm, z = random_scm(2, back=0.5), GRID[::9973] / 4
    derivatives = compiled(jax.vmap(jax.jacfwd(scm.from_parents)))(z)
    np.testing.assert_allclose(compiled(SCM.slopes)(scm, z), derivatives.mT, atol=1e-5)


def test_any_guess_at_the_nodes_gives_the_exact_density_of_a_gaussian_with_error():
    scm, rng, error = random_scm(3, wide=False), np.random.default_rng(0), [[0.5, 0.2], [0.2, 0.3]]
    mean, cov = map(np.array, compiled(moments)(scm, jnp.arange(3)))
    proposal = Proposal.of(Moments(None, mean, cov + error), np.array([error] * 3))
    rows, normal = rng.normal(size=(2, 50, 2))
    z, weight = compiled(Proposal.draw)(proposal, rows, 2, normal)
    expected = stats.multivariate_normal(mean[2], cov[2] + error).logpdf(rows)
    np.testing.assert_allclose(LOG_PROB(scm, z, 2) + weight, expected, atol=1e-3)
