from dataclasses import replace

import numpy as np
import pytest
from worlds import mixed_latents

from crl_jax import CausalRepresentation, Config, load, metrics
from crl_jax.discover import Moments, read_structure, sharpen
from crl_jax.recipes import Reading


def noisy_code(seed, **settings):
    """Return the truth, its latents, and a reading of a noisy linear mixture of them."""
    truth, z, _ = mixed_latents(seed, **{"d": 32, "n": 4000} | settings)
    rng, d = np.random.default_rng(seed), z.shape[-1]
    h = z @ np.linalg.qr(rng.normal(size=(d, d)))[0] + 0.7 * rng.normal(size=z.shape)
    reading = Reading(h, Moments.of(h), active=np.asarray(truth.targets) >= 0)
    # A decoder understates the error.
    error = 0.7**2 * reading.whitener @ reading.whitener
    signal = (np.eye(d) - error) @ np.linalg.inv(np.eye(d) - error / 2)
    return truth, z, replace(reading, signal=signal)


def first_read(reading):
    return read_structure(reading.moments, reading.active, signal=reading.signal)


def score(truth, z, reading, found):
    latents = found.latents(reading.groups[0])
    return metrics.evaluate(z[0], latents, truth.adjacency, found.adjacency, found.scores, 64)


@pytest.mark.parametrize("seed, settings", [(0, {}), (2, {"targets": (*range(32), 0, 1, -1)})])
def test_a_noisy_code_gives_the_graph_and_the_best_linear_latents(seed, settings):
    truth, z, reading = noisy_code(seed, **settings)
    first, h = first_read(reading), reading.groups[0]
    assert sharpen.applies(first, reading)
    sharp = sharpen.sharpen(first, reading)
    found, latents = sharp.structure, sharp.structure.latents(h)
    before, after = (score(truth, z, reading, one) for one in (first.denoised(reading), found))
    assert after["shd"] == 0 < before["shd"]
    assert after["mcc"] > metrics.mcc(z[0], h @ np.linalg.lstsq(h, z[0])[0]) - 0.003
    np.testing.assert_allclose([latents.mean(0), latents.var(0) - 1], 0, atol=1e-6)

    true, ours = metrics.match(z[0], latents)
    scale = z[0].std(0)[true] * np.sign((z[0][:, true] * latents[:, ours]).sum(0))
    expected = np.asarray(truth.adjacency)[np.ix_(true, true)] * scale[:, None] / scale
    pairs, edges = np.ix_(ours, ours), expected != 0
    assert np.abs(found.adjacency[pairs] - expected)[edges].mean() < 0.03
    np.testing.assert_array_equal(sharp.stability(reading, 0)[pairs] > 0.5, edges)


def test_without_shifts_it_still_mends_the_latents():
    truth, z, reading = noisy_code(1, shift=(0.0, 0.0), new_variance=(3.0, 6.0), n=10_000)
    first = first_read(reading)
    both = first.denoised(reading), sharpen.sharpen(first, reading).structure
    before, after = (score(truth, z, reading, one) for one in both)
    assert after["mcc"] > before["mcc"] + 0.05 and after["shd"] < before["shd"]


def test_it_leaves_alone_what_the_user_chose_and_what_it_does_not_model():
    reading = noisy_code(0)[2]
    first = first_read(reading)
    assert sharpen.applies(first, reading)
    for config in (Config(edge_threshold=0.1), Config(refine=False)):
        assert not sharpen.applies(first, replace(reading, config=config))
    for signal in (None, 0.95 * np.eye(first.d)):
        assert not sharpen.applies(first, replace(reading, signal=signal))
    assert not sharpen.applies(replace(first, adjacency=np.tri(first.d, k=-1)), reading)
    for change in ({"identified": "order"}, {"given": True}, {"hits": first.target_matrix}):
        assert not sharpen.applies(replace(first, **change), reading)


def test_a_faint_overlap_is_read_through_and_a_confused_pair_is_not():
    reading = noisy_code(0)[2]
    first = first_read(reading)
    blurred = replace(first, crosstalk=first.crosstalk._replace(blurred=np.arange(first.d) < 5))
    assert sharpen.applies(blurred, reading)
    assert not sharpen.sharpen(blurred, reading).structure.crosstalk.blurred.any()
    loadings = first.loadings.copy()
    loadings[1] = loadings[0] + 0.1 * loadings[1]
    assert not sharpen.applies(replace(blurred, loadings=loadings), reading)


def test_a_fit_returns_it_and_stores_it(tmp_path, monkeypatch):
    truth, z, _ = mixed_latents(3, d=5, n=2000)
    rng, results, real = np.random.default_rng(0), [], sharpen.sharpen
    # A fit that is large enough takes minutes.
    monkeypatch.setattr(sharpen, "applies", lambda found, reading: True)
    monkeypatch.setattr(sharpen, "sharpen", lambda *a: results.append(real(*a)) or results[-1])
    x = z.reshape(-1, 5) @ rng.normal(size=(5, 20))
    model = CausalRepresentation(config=Config(steps=600), random_state=0)
    model.fit(x, env=np.arange(6).repeat(2000)).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.adjacency_, results[0].structure.adjacency)
    graphs = truth.adjacency, loaded.adjacency_, loaded.edge_scores_
    found = metrics.evaluate(z[0], loaded.transform(x[:2000]), *graphs, 10)
    assert found["mcc"] > 0.98 and found["shd"] <= 1
