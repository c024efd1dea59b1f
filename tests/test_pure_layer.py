import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.test_util import check_grads
from scipy.linalg import expm
from scipy.stats import multivariate_normal

from crl_jax import train
from crl_jax.architecture import Architecture
from crl_jax.methods import Hybrid, Hyper, notears
from crl_jax.methods.contrastive import pairwise_cross_entropy
from crl_jax.methods.start import linear_model
from crl_jax.nn import LinearMechanisms, QuadraticHead, RankOneHead
from crl_jax.parallel import map_runs
from crl_jax.simulate import Design, moments
from crl_jax.simulate.design import random_truth

KEY = jax.random.key(0)


def log_ratio(truth, z):
    density = [multivariate_normal(*moments(truth.scm(e))).logpdf(z) for e in range(5)]
    return np.array(density[1:]).T - density[0][:, None]


def test_quadratic_head_equals_the_log_density_ratio():
    truth, z = random_truth(KEY, Design(d=4)), np.random.default_rng(0).normal(size=(50, 4))
    by_node, nodes = 1 + np.argsort(truth.targets), np.arange(4)
    mean, variance = truth.scms.mean[by_node, nodes], truth.scms.variance[by_node, nodes]
    control = truth.scm(0).variance
    params = {
        "alpha": 0.5 * np.log(control / variance) - mean**2 / (2 * variance),
        "beta": 1 / (2 * variance),
        "gamma": mean / variance,
        "mechanisms": {"weights": truth.adjacency, "scale": (2 * control) ** -0.5},
    }
    odds = QuadraticHead(LinearMechanisms(4)).apply({"params": params}, z)
    np.testing.assert_allclose(odds, log_ratio(truth, z)[:, by_node - 1], atol=2e-4)


@pytest.mark.parametrize("kind", ["perfect", "imperfect", "shift"])
def test_rank_one_head_equals_the_log_density_ratio(kind):
    truth = random_truth(KEY, Design(d=4, intervention=kind))
    z, targets, own = np.random.default_rng(0).normal(size=(50, 4)), truth.targets, np.arange(1, 5)
    equations = (np.eye(4) - truth.scms.adjacency) / np.sqrt(truth.scms.variance)[:, None]
    old, new = np.eye(4)[:, targets], np.linalg.solve(equations[0], equations[own, :, targets].T)
    mean = (truth.scms.mean / np.sqrt(truth.scms.variance))[own, targets]
    params = {"direction": 3 * old, "change": new - old, "mean": mean}
    odds = RankOneHead(4).apply({"params": params}, z @ equations[0])
    np.testing.assert_allclose(odds, log_ratio(truth, z), atol=2e-4)


def test_notears_matches_the_matrix_exponential():
    weights = np.random.default_rng(0).uniform(-0.8, 0.8, (5, 5))
    assert notears(weights) == pytest.approx(np.trace(expm(weights**2)) - 5, rel=1e-3)
    assert notears(np.triu(9 * weights, 1)) == 0
    check_grads(notears, (jnp.asarray(weights),), 1, ["rev"], atol=0.02, rtol=0.02)


def test_cross_entropy_matches_a_loop():
    odds = np.random.default_rng(0).normal(size=(4, 7, 3))
    each = [np.logaddexp(0, [odds[0, :, i], -odds[i + 1, :, i]]).mean(1).sum() for i in range(3)]
    assert pairwise_cross_entropy(odds) == pytest.approx(np.mean(each), rel=1e-5)


def test_the_volume_term_has_the_gradient_of_the_log_determinant():
    import flax.linen as nn

    method = Hybrid(nn.Dense(2, use_bias=False), nn.Dense(2, use_bias=False), 1)
    batch, weights = jnp.zeros((2, 40_000, 2)), np.array([[2.0, 0.5], [-0.3, 1.0]], np.float32)
    params = method.init(KEY, batch)
    params["encoder"]["params"]["kernel"] = weights
    params["decoder"]["params"]["kernel"] = np.linalg.inv(weights)
    hyper = Hyper(contrast_weight=0.0, reconstruction_weight=0.0, likelihood_weight=1.0)
    gradient = jax.grad(lambda p: method.loss(p, KEY, batch, hyper)[0])(params)
    expected = -np.linalg.inv(weights).T
    np.testing.assert_allclose(gradient["encoder"]["params"]["kernel"], expected, atol=0.02)


def test_the_linear_start_whitens_the_control(data):
    x = np.asarray((data.x - data.x.mean((0, 1))) / data.x.std((0, 1)))
    model = linear_model(x, 3, ridge=1.0, spread=0.3)
    h = x[0] @ model.encoder + model.offset
    np.testing.assert_allclose(h.T @ h / len(h), np.eye(3), atol=1e-3)


def build(method, encoder="mlp", shape=(12,)):
    return Architecture(method, encoder, shape, 3, 3, 16, 16).build()


@pytest.mark.parametrize("name", ["hybrid", "contrastive", "vae"])
def test_training_learns_under_vmap_and_a_diverging_run_spoils_no_other(name, data):
    method, x, traces = build(name), (data.x - data.x.mean((0, 1))) / data.x.std((0, 1)), []

    def run(rate):
        traces.append(rate)
        state, hyper = train.init(KEY, method, x), Hyper(learning_rate=rate)
        rows = train.Rows.stacked(x)
        return train.fit(KEY, state, rows, method, hyper, steps=300, rows=16, blocks=6, held_out=x)[
            1
        ]

    log = map_runs(run, runs_per_device=2)(np.array([0.01, 1e30, 0.01], np.float32))
    curve = log["reconstruction" if name == "vae" else "contrast"]
    assert curve[0, -1] < curve[0, 0]
    assert not np.isfinite(log["loss"][1, -1])
    np.testing.assert_array_equal(curve[0], curve[2])
    assert len(traces) == 1


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize(
    "arguments",
    [("hybrid",), ("contrastive",), ("vae", "conv", (8, 8, 3)), ("hybrid", "keypoint", (8, 8, 3))],
)
def test_the_step_lowers_for_accelerators_without_float64(platform, arguments):
    method = build(*arguments)
    batch = jax.ShapeDtypeStruct((4, 8, *(arguments[2] if arguments[1:] else (12,))), np.float32)
    state = jax.eval_shape(lambda x: train.init(KEY, method, x), batch)
    step = jax.jit(lambda state, x: train.step(KEY, state, x, method, Hyper(), 100))
    lowered = export.export(step, platforms=[platform])(state, batch)
    assert lowered.platforms == (platform,)
    assert "f64" not in lowered.mlir_module()
    assert arguments[0] == "vae" or "HIGHEST" in lowered.mlir_module()
