"""A whole fit as a pure function."""

from functools import partial

import jax
import numpy as np
import pytest

from crl_jax import Config, infer, metrics
from crl_jax.simulate import Design, simulate

DESIGN = Design(d=3, dim_x=30, n=2000, mixing="waves", targets=(0, 1, 2, -1))
SPEC = infer.Spec(latents=3, config=Config(steps=1000, hidden=48, decoder_hidden=48))


@pytest.fixture(scope="module")
def fits():
    keys = jax.random.split(jax.random.key(0), 2)
    data = jax.vmap(partial(simulate, design=DESIGN))(keys)
    program = jax.jit(jax.vmap(partial(infer.fit, spec=SPEC))).lower(keys, 50 + 7 * data.x)
    compiled = program.compile({"xla_backend_optimization_level": 1})
    return data, compiled(keys, 50 + 7 * data.x), program.as_text()


def test_worlds_are_recovered_under_jit_and_vmap(fits):
    data, found, _ = fits
    latents = jax.vmap(infer.transform)(found, 50 + 7 * data.x_test)
    for world, z in enumerate(latents):
        graph = found.adjacency[world]
        scores = metrics.evaluate(
            data.z_test[world], z, data.truth.adjacency[world], graph, graph, 3
        )
        assert scores["mcc"] > 0.97 and scores["shd"] == 0 and found.sound[world]
        columns = metrics.match(data.z_test[world], z)[1]
        hits = found.target_matrix[world][:, columns]
        np.testing.assert_array_equal(hits, data.truth.target_matrix[world])
        np.testing.assert_array_equal(found.edge_stability[world] > 0.5, graph != 0)


def test_latents_are_standard_in_the_control_and_raised_by_their_interventions(fits):
    data, found, _ = fits
    z = np.array(jax.vmap(infer.transform)(found, 50 + 7 * data.x))
    np.testing.assert_allclose([z[:, 0].mean(1), z[:, 0].std(1) - 1], 0, atol=2e-3)
    assert (z[:, 1:].mean(2)[np.array(found.target_matrix)] > 0).all()
    with pytest.raises(ValueError, match="under vmap too"):
        infer.transform(found, data.x_test[0])


def test_the_program_never_calls_the_host(fits):
    assert "stablehlo.while" in fits[2] and "callback" not in fits[2] and "f64" not in fits[2]


def test_the_widest_fit_can_be_traced():
    spec = infer.Spec(3, n_context=1, mechanisms="nonlinear", max_targets=2, normalize="log")
    x = jax.ShapeDtypeStruct((5, 100, 8), np.float32)
    found = jax.eval_shape(partial(infer.fit, spec=spec), jax.random.key(0), x)
    assert (found.adjacency.shape, found.target_matrix.shape) == ((3, 3), (4, 3))


@pytest.mark.parametrize(
    "arguments, shape, message",
    [
        ({"latents": 0}, (4, 50, 8), "latents must be an integer"),
        ({"mechanisms": "auto"}, (4, 50, 8), "mechanisms must be one of"),
        ({"normalize": "counts"}, (4, 50, 8), "normalize must be one of"),
        ({"config": Config(callback=print)}, (4, 50, 8), "no use for Config's callback"),
        ({"config": Config(refine=False)}, (4, 50, 8), "no use for Config's refine"),
        ({}, (200, 8), r"\(environments, rows, features\)"),
        ({}, (3, 50, 8), "2 interventions identify no more than 2"),
        ({"n_context": 6}, (4, 50, 8), "9 latents cannot come from 8 features"),
        ({}, (4, 20, 8), "at least 30"),
    ],
)
def test_what_cannot_take_effect_is_refused(arguments, shape, message):
    with pytest.raises(ValueError, match=message):
        infer.fit(jax.random.key(0), np.zeros(shape), infer.Spec(**{"latents": 3} | arguments))
