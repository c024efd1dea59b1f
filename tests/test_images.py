import jax
import numpy as np
import pytest

from crl_jax import CausalRepresentation, Config, load, metrics
from crl_jax.report.page import render_report
from crl_jax.simulate import simulate_balls


@pytest.fixture(scope="module")
def balls():
    return simulate_balls(jax.random.key(0), 2, n=1000)


@pytest.fixture(scope="module")
def drawn(balls):
    """The images of the fit and of the test, drawn once."""
    return balls.x[:], balls.x_test[:]


def shapes(z, seed):
    """Draw a square and a triangle on a textured, noisy background, as floats of 30×36."""
    rng, (rows, columns) = np.random.default_rng(seed), np.mgrid[:30, :36]
    images = np.tile(0.3 + 0.05 * np.sin(rows * columns)[..., None], (len(z), 1, 1, 3))
    x, y = columns - 18 - 28 * z[:, 0::2, None, None], rows - 15 - 24 * z[:, 1::2, None, None]
    images[np.maximum(abs(x[:, 0]), abs(y[:, 0])) < 2.5] = 0.8, 0.7, 0.1
    images[(y[:, 1] < 3) & (y[:, 1] > 2 * abs(x[:, 1]) - 4)] = 0.1, 0.6, 0.7
    return (images + 0.1 * rng.normal(size=images.shape)).astype(np.float32)


def test_lazy_balls_give_their_coordinates_and_graph(balls, drawn, tmp_path):
    model = CausalRepresentation(random_state=0, config=Config(steps=200)).fit(balls.x, balls.env)
    z = model.transform(drawn[1])
    graphs = balls.truth.adjacency, model.adjacency_, model.edge_scores_
    found = metrics.evaluate(balls.z_test, z, *graphs, 8)
    assert found["mcc"] > 0.97 and found["shd"] <= 1
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(
        loaded.transform(balls.x_test[:9]), model.transform(balls.x_test[:9])
    )
    assert loaded.sample(3, [1]).shape == (3, 64, 64, 3)
    assert render_report(model, balls.x, balls.env, model.transform(drawn[0])).count("<img") == 6


def test_other_shapes_and_colours_on_a_noisy_background(balls):
    model = CausalRepresentation(random_state=0, config=Config(steps=300))
    model.fit(shapes(balls.z, 0), balls.env)
    assert metrics.mcc(balls.z_test[:1000], model.transform(shapes(balls.z_test[:1000], 1))) > 0.95


@pytest.mark.parametrize("method, encoder", [("vae", "conv"), ("contrastive", "keypoint")])
def test_the_baselines_learn_from_images(method, encoder, balls, drawn):
    config = Config(steps=400, image_size=16, hidden=12, decoder_hidden=32)
    model = CausalRepresentation(method=method, encoder=encoder, config=config, random_state=0)
    assert metrics.r2(balls.z_test, model.fit(drawn[0], balls.env).transform(drawn[1])) > 0.3


def test_the_contrastive_method_starts_with_the_graph_of_the_balls(balls, drawn):
    model = CausalRepresentation(method="contrastive", config=Config(steps=20), random_state=0)
    z = model.fit(drawn[0], balls.env).transform(drawn[1][:1000])
    graphs = balls.truth.adjacency, model.adjacency_, model.edge_scores_
    found = metrics.evaluate(balls.z_test[:1000], z, *graphs, 8)
    assert found["mcc"] > 0.97 and found["shd"] <= 1
