"""`jax_enable_x64`, which a user's other code may need, changes no model."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy_screen import CONTROL, ScreenDesign, simulate_screen

from crl_jax import CausalRepresentation, load, train
from crl_jax.methods import VAE, Contrastive, Hybrid, Hyper
from crl_jax.nn import MLP, Decoder, Encoder
from crl_jax.simulate import Design, simulate


@pytest.mark.parametrize("method", ["hybrid", "contrastive", "vae", "linear"])
def test_a_fit_and_its_copies_give_what_they_give_without(method, data, quick, tmp_path):
    (x, env), usual = data.table(), quick(method=method).fit(*data.table())
    expected = usual.transform(x), usual.log_odds(x)
    with jax.enable_x64():
        model = quick(method=method).fit(x, env)
        model.save(tmp_path / "model")
        for copy in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_equal((copy.transform(x), copy.log_odds(x)), expected)
        drawn = method != "contrastive" and model.sample(5, [1], 0)
    np.testing.assert_array_equal(drawn, method != "contrastive" and usual.sample(5, [1], 0))


def test_counts_are_fitted_and_drawn():
    screen = simulate_screen(0, ScreenDesign(d=2, genes=100, controls=400, cells=100))
    model = CausalRepresentation(control=CONTROL, normalize="counts", random_state=0)
    model.set_params(mechanisms="linear", max_targets=1)

    def results():
        z = model.fit_transform(screen.counts, screen.guide)
        return z, model.sample(5, model.environments_[:1], 0)

    expected = results()
    with jax.enable_x64():
        np.testing.assert_equal(results(), expected)


@pytest.mark.parametrize("name", ["keypoint", "conv", "curves"])
def test_a_stored_model_of_images_or_curves_draws_what_it_drew(name):
    path = Path(__file__).parent / f"fixtures/format2/{name}.safetensors"
    with jax.enable_x64():
        model, then = load(path), np.load(path.with_suffix(".npz"))["sample"]
        drawn = model.sample(4, model.environments_[:1], random_state=0)
    np.testing.assert_allclose(drawn, then, rtol=1e-3, atol=1e-5 * then.max())


def test_the_pure_layer_trains_on_float64():
    decoder, key = Decoder((4,), 4), jax.random.key(0)
    methods = (
        Hybrid(Encoder(MLP((4,)), 2, skip=True), decoder, 2),
        Contrastive(Encoder(MLP((4,)), 2), 2),
        VAE(Encoder(MLP((4,)), 4), decoder),
    )

    def losses():
        x = simulate(key, Design(d=2, dim_x=4, n=10)).x
        for method in methods:
            begun = train.init(key, method, x), train.Rows.stacked(x)
            yield train.fit(key, *begun, method, Hyper(), steps=2, rows=2, held_out=x)[1]["loss"]

    with jax.enable_x64():
        assert [loss.dtype for loss in jax.eval_shape(lambda: [*losses()])] == [np.float64] * 3
