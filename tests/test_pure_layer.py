import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.test_util import check_grads
from scipy.linalg import expm
from scipy.stats import multivariate_normal
from worlds import compiled, gaussians, truth_of

from crl_jax import train
from crl_jax.infer.linear_start import linear_model
from crl_jax.methods import Hybrid, Hyper, notears
from crl_jax.methods.contrastive import pairwise_cross_entropy
from crl_jax.methods.hybrid import environment_losses
from crl_jax.nn import LinearMechanisms, QuadraticHead, RankOneHead
from crl_jax.parallel import map_runs
from crl_jax.recipes import RECIPES, Architecture
from crl_jax.simulate import Design
from crl_jax.support.compilation import compiler_options, training_options

KEY = jax.random.key(0)


def log_ratio(truth, z):
    density = [multivariate_normal(*pair).logpdf(z) for pair in zip(*gaussians(truth), strict=True)]
    return np.array(density[1:]).T - density[0][:, None]


def test_quadratic_head_equals_the_log_density_ratio():
    truth, z = truth_of(0, Design(d=4)), np.random.default_rng(0).normal(size=(50, 4))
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
    truth = truth_of(0, Design(d=4, intervention=kind))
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
    check_grads(jax.jit(notears), (jnp.asarray(weights),), 1, ["rev"], atol=0.02, rtol=0.02)


def test_cross_entropy_matches_a_loop():
    odds = np.random.default_rng(0).normal(size=(4, 7, 3))
    each = [np.logaddexp(0, [odds[0, :, i], -odds[i + 1, :, i]]).mean(1).sum() for i in range(3)]
    assert pairwise_cross_entropy(odds) == pytest.approx(np.mean(each), rel=1e-5)


def test_the_hybrids_cross_entropy_matches_a_loop():
    odds = np.random.default_rng(0).normal(size=(4, 7, 3))
    logits = np.pad(odds, ((0, 0), (0, 0), (1, 0)))
    own = np.array([logits[e, :, e] for e in range(4)])
    expected = (np.log(np.exp(logits).sum(2)) - own).mean(), own.mean()
    assert compiled(environment_losses)(odds) == pytest.approx(expected, rel=1e-5)


def test_the_decoders_tangents_match_finite_differences(model):
    network, params, h = model._model.network, model._model.params, np.eye(3, dtype=np.float32)
    ends = (network.decode(params, h + step * np.eye(3)[1]) for step in (0.01, -0.01))
    np.testing.assert_allclose(
        [t[:, 1] for t in network.tangents(params, h)], np.subtract(*ends) / 0.02, atol=2e-3
    )


def test_the_volume_term_has_the_gradient_of_the_log_determinant():
    method = Hybrid(nn.Dense(2, use_bias=False), nn.Dense(2, use_bias=False), 1)
    batch, weights = jnp.zeros((2, 40_000, 2)), np.array([[2.0, 0.5], [-0.3, 1.0]], np.float32)
    params = compiled(method.init)(KEY, batch)
    params["encoder"]["params"]["kernel"] = weights
    params["decoder"]["params"]["kernel"] = np.linalg.inv(weights)
    hyper = Hyper(contrast_weight=0.0, reconstruction_weight=0.0, likelihood_weight=1.0)
    gradient = compiled(jax.grad(lambda p, x: method.loss(p, KEY, x, hyper)[0]))(params, batch)
    expected = -np.linalg.inv(weights).T
    np.testing.assert_allclose(gradient["encoder"]["params"]["kernel"], expected, atol=0.02)


def test_the_linear_start_whitens_the_control(data):
    x = np.asarray((data.x - data.x.mean((0, 1))) / data.x.std((0, 1)))
    model = linear_model(x, 3, ridge=1.0, spread=0.3)
    h = x[0] @ model.encoder + model.offset
    np.testing.assert_allclose(h.T @ h / len(h), np.eye(3), atol=1e-3)


def build(method, encoder="mlp", shape=(12,)):
    return RECIPES[method].build(Architecture(method, encoder, shape, 3, 3, 16, 16))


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

    log = map_runs(run, runs_per_device=2, compiler_options=compiler_options())(
        np.array([0.01, 1e30, 0.01], np.float32)
    )
    curve = log["reconstruction" if name == "vae" else "contrast"]
    assert curve[0, -1] < curve[0, 0]
    assert not np.isfinite(log["loss"][1, -1])
    np.testing.assert_array_equal(curve[0], curve[2])
    assert len(traces) == 1


@pytest.mark.parametrize("small", [False, True])
def test_the_options_of_a_training_change_no_gradient(small, data):
    method, x = build("hybrid"), data.x[:, :16] / data.x.std()
    params = jax.tree.map(lambda leaf: np.asarray(leaf) + 0.1, compiled(method.init)(KEY, x))
    gradient = jax.grad(lambda params: method.loss(params, KEY, x, Hyper())[0])
    # The tests' own flags switch the emitters off, where a user has them.
    options = dict.fromkeys(compiler_options(), True) | training_options(small)
    found = jax.jit(gradient, compiler_options=options)(params)
    for ours, plain in zip(*map(jax.tree.leaves, (found, compiled(gradient)(params))), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4 * np.abs(plain).max())


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize(
    "arguments",
    [("hybrid",), ("contrastive",), ("vae", "conv", (8, 8, 3)), ("hybrid", "keypoint", (8, 8, 3))],
)
def test_the_step_lowers_for_accelerators(platform, arguments):
    method = build(*arguments)
    batch = jax.ShapeDtypeStruct((4, 8, *(arguments[2] if arguments[1:] else (12,))), np.float32)
    state = jax.eval_shape(lambda x: train.init(KEY, method, x), batch)
    step = jax.jit(lambda state, x: train.step(KEY, state, x, method, Hyper(), 100))
    text = export.export(step, platforms=[platform])(state, batch).mlir_module()
    # A custom call is a host callback or one back end's own kernel. Only the keys' may appear.
    assert set(re.findall(r"custom_call @(\w+)", text)) <= {"Sharding", "cu_threefry2x32_ffi"}
    assert "f64" not in text
    assert arguments[0] == "vae" or "HIGHEST" in text


@pytest.mark.parametrize("head", [RankOneHead(3), QuadraticHead(LinearMechanisms(3))])
def test_every_product_of_a_head_has_the_highest_precision(head):
    h = jax.ShapeDtypeStruct((8, 3), np.float32)
    gradient = jax.jit(jax.grad(lambda params, h: head.apply(params, h).sum(), (0, 1)))
    text = export.export(gradient, platforms=["tpu"])(jax.eval_shape(head.init, KEY, h), h)
    products = re.findall(r"stablehlo.dot_general.*", text.mlir_module())
    assert products and all("[HIGHEST, HIGHEST]" in product for product in products)


def test_a_step_is_adamw_with_a_warm_up_a_cosine_and_less_decay_for_the_decoder():
    class Slope:
        def init(self, key, batch):
            layer = {"kernel": jnp.ones(1), "bias": jnp.ones(1)}
            return {"encoder": layer, "decoder": layer}

        def loss(self, params, key, batch, hyper):
            return 0.1 * sum(jax.tree.leaves(params)).sum(), {}

    step = compiled(lambda state: train.step(KEY, state, None, Slope(), Hyper(0.01, 2.0), 40)[0])
    state, expected = train.init(KEY, Slope(), None), np.ones(4)
    for done in (np.arange(40) + 0.5) / 40:
        rate = 0.01 * min(done / 0.05, 1) * np.cos(np.pi / 2 * done) ** 2
        state, expected = step(state), expected - rate * (1 + np.array([0, 0.5, 0, 2]) * expected)
        np.testing.assert_allclose(np.ravel(jax.tree.leaves(state.params)), expected, atol=1e-5)
