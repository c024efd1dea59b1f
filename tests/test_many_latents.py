"""Many latents, in a representation with much error that its decoder understates."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from worlds import mixed_latents

from crl_jax import CausalRepresentation, metrics
from crl_jax.discover import Moments, read_structure
from crl_jax.discover.crosstalk import split
from crl_jax.simulate import Design, simulate
from crl_jax.support.inverse import inverse_and_volume


def noisy_code(seed, **settings):
    """Return the truth, its latents, a noisy linear mixture of them, and what is read from that."""
    truth, z, _ = mixed_latents(seed, **{"d": 32, "n": 4000} | settings)
    rng, d = np.random.default_rng(seed), z.shape[-1]
    h = z @ np.linalg.qr(rng.normal(size=(d, d)))[0] + 0.7 * rng.normal(size=z.shape)
    whitener = (moments := Moments.of(h)).whitener()
    error = 0.7**2 * whitener @ whitener
    signal = (np.eye(d) - error) @ np.linalg.inv(np.eye(d) - error / 2)
    return truth, z[0], h[0], read_structure(moments, np.asarray(truth.targets) >= 0, signal=signal)


def best_linear(z, h):
    return metrics.mcc(z, h @ np.linalg.lstsq(h, z)[0])


@pytest.mark.parametrize("seed, settings", [(0, {}), (2, {"targets": (*range(32), 0, 1, -1)})])
def test_a_noisy_code_gives_the_graph_and_the_best_linear_latents(seed, settings):
    truth, z, h, found = noisy_code(seed, **settings)
    latents = found.latents(h)
    scores = metrics.evaluate(z, latents, truth.adjacency, found.adjacency, found.scores, 64)
    assert scores["shd"] == 0 and scores["mcc"] > best_linear(z, h) - 0.003
    assert not found.crosstalk.blurred.any()
    np.testing.assert_allclose([latents.mean(0), latents.var(0) - 1], 0, atol=1e-6)

    true, ours = metrics.match(z, latents)
    scale = z.std(0)[true] * np.sign((z[:, true] * latents[:, ours]).sum(0))
    expected = np.asarray(truth.adjacency)[np.ix_(true, true)] * scale[:, None] / scale
    pairs, edges = np.ix_(ours, ours), expected != 0
    assert np.abs(found.adjacency[pairs] - expected)[edges].mean() < 0.03
    np.testing.assert_array_equal(found.stability[pairs] > 0.5, edges)


def test_without_shifts_it_still_finds_the_latents():
    _, z, h, found = noisy_code(1, shift=(0.0, 0.0), new_variance=(3.0, 6.0), n=10_000)
    assert metrics.mcc(z, found.latents(h)) > best_linear(z, h) - 0.02


def test_very_many_interventions_are_read_from_some_and_all_get_their_targets():
    """One latent has a single intervention among them, and must not be missed."""
    targets = (*[0, 1, 2] * 50, 3)
    truth, z, _ = mixed_latents(0, d=4, n=600, targets=targets, shift=(2.0, 3.0))
    h = z @ np.random.default_rng(0).normal(size=(4, 4))
    found = read_structure(Moments.of(h))
    true, ours = metrics.match(z[0], latents := found.latents(h[0]))
    np.testing.assert_array_equal(found.target_matrix[:, ours], truth.target_matrix[:, true])
    scores = metrics.evaluate(z[0], latents, truth.adjacency, found.adjacency, found.scores, 8)
    assert scores["mcc"] > 0.98 and scores["shd"] <= 1


def test_the_bends_of_many_latents_do_not_pass_for_noise():
    data = simulate(jax.random.key(0), Design(d=30, dim_x=400, n=250, mixing="waves", n_test=1))
    (run,) = next(CausalRepresentation(random_state=0)._fit_steps(*data.table()))
    assert run.network.architecture.shape == (400,)


def test_two_of_very_many_latents_that_were_taken_for_one_are_parted():
    k = 45
    white = Moments(
        np.full(k + 1, 1e4), 2 * np.eye(k + 1, k, -1), np.tile(np.eye(k), (k + 1, 1, 1))
    )
    hits = np.eye(k + 1, k, -1, dtype=bool)
    hits[2] = hits[1]
    found = SimpleNamespace(origin=np.zeros(k), interventions=SimpleNamespace(hits=hits))
    assert (split(white, found, 0).hits.sum(0) == 1).all()


@pytest.mark.parametrize("k", [3, 14])
def test_inverses_and_their_gradients_are_those_of_jax(k):
    a = np.eye(k) + np.random.default_rng(k).normal(0, 0.3 / k**0.5, (2, 3, k, k))

    def slopes(both):
        return jax.vmap(jax.value_and_grad(lambda a: sum((part**2).sum() for part in both(a))))

    ours = jax.jit(slopes(inverse_and_volume))
    theirs = jax.jit(slopes(lambda a: (jax.numpy.linalg.inv(a), jax.numpy.linalg.slogdet(a)[1])))
    for one, other in zip(ours(a), theirs(a), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)
