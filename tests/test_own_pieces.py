"""A researcher's own encoder, recipe, loss term and mixing, in the estimator."""

import ast
import pickle
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import own_pieces
import pytest
from sklearn.base import clone
from worlds import compiled

from crl_jax import Config, load, metrics, train
from crl_jax.infer.plan import make_plan
from crl_jax.methods import Hyper
from crl_jax.nn import Encoder, apply_module, init_module, training
from crl_jax.recipes import RECIPES, Architecture, Problem
from crl_jax.simulate import Design, simulate
from experiments import own_method

KEY = jax.random.key(0)


class Own(nn.Module):
    widths: list

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.widths[0])(x))


def test_an_own_encoder_trains_and_is_asked_for_on_loading(data, quick, tmp_path):
    model = quick(1200, encoder=Own([32])).fit(*data.table())
    assert metrics.mcc(data.z_test, model.transform(data.x_test)) > 0.9
    model.save(path := tmp_path / "model")
    with pytest.raises(ValueError, match="own encoder"):
        load(path)
    with pytest.raises(ValueError, match="same encoder"):
        load(path, encoder=Own([8]))
    np.testing.assert_array_equal(
        load(path, encoder=Own([32])).transform(data.x[0]), model.transform(data.x[0])
    )


def test_dropout_and_batch_statistics_train(data, quick, tmp_path):
    (x, env), encoder = data.table(), own_pieces.Regularised()
    model = quick(1200, encoder=encoder).fit(x, env)
    z = model.transform(data.x_test)
    assert metrics.mcc(data.z_test, z) > 0.95
    np.testing.assert_allclose(model.transform(data.x_test[7:8]), z[7:8], atol=1e-5)
    variables = model._model.params["encoder"]
    dense, kept = variables["params"]["body"]["Dense_0"], variables["batch_stats"]["body"]
    inputs = model._model.observation.forward(x) @ dense["kernel"] + dense["bias"]
    np.testing.assert_allclose(kept["BatchNorm_0"]["var"], inputs.var(0), rtol=0.1)
    assert np.abs((kept["BatchNorm_0"]["mean"] - inputs.mean(0)) / inputs.std(0)).max() < 0.1
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model", encoder=encoder).transform(data.x_test), z
    )


class Required(nn.Module):
    @nn.compact
    def __call__(self, x, *, training):
        return nn.Dropout(0.5)(nn.BatchNorm()(x, not training), deterministic=not training)


class Defaulted(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic=True):
        return nn.Dropout(0.5, deterministic=deterministic)(nn.BatchNorm(deterministic)(x))


@pytest.mark.parametrize(
    "module",
    [
        Required(),
        Defaulted(),
        nn.Sequential([nn.BatchNorm(), nn.Dropout(0.5)]),
        nn.Sequential([nn.BatchNorm(False), nn.Dropout(0.5, deterministic=False)]),
    ],
    ids=["required", "defaulted", "left open", "always on"],
)
def test_a_module_gets_its_mode_however_it_asks_for_it(module):
    x, before = 5 + np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32), repr(module)

    def both_modes(x):
        _, variables = init_module(module, KEY, x)
        tested = apply_module(module, variables, x)
        with training(KEY):
            return tested, apply_module(module, variables, x), apply_module(module, variables, x)

    tested, trained, again = map(np.asarray, compiled(both_modes)(x))
    np.testing.assert_allclose(tested, x, rtol=1e-4)
    assert (trained == 0).mean() == pytest.approx(0.5, abs=0.05) and abs(trained.mean()) < 0.1
    assert not np.array_equal(trained, again) and repr(module) == before


class Fixed(nn.Module):
    @nn.compact
    def __call__(self, x):
        scale = self.variable("constants", "scale", jnp.ones, x.shape[1:])
        return nn.BatchNorm(use_running_average=True)(nn.Dense(4)(x * scale.value))


def test_what_is_not_a_parameter_is_not_trained(data):
    method = RECIPES["vae"].build(Architecture("vae", "custom", (12,), 3, 3, 8, 8, Fixed()))

    def two_steps(x):
        first = state = train.init(KEY, method, x)
        step = lambda _, state: train.step(KEY, state, x, method, Hyper(), 4)[0]  # noqa: E731
        return first.params["encoder"], jax.lax.fori_loop(0, 2, step, state).params["encoder"]

    before, after = compiled(two_steps)(np.asarray(data.x)[:, :8])
    same = {
        name: jax.tree.all(jax.tree.map(np.array_equal, before[name], after[name]))
        for name in before
    }
    assert same == {"params": False, "batch_stats": True, "constants": True}


def test_held_out_rows_are_scored_without_dropout(data):
    sizes = Architecture("contrastive", "custom", (12,), 3, 3, 8, 8, own_pieces.Regularised())
    method = RECIPES["contrastive"].build(sizes)

    def scores(x, key):
        # A fresh head gives odds of 0, whatever the encoder does.
        params = jax.tree.map(lambda leaf: leaf + 0.1, method.init(KEY, x))
        trained = method.loss(params, key, x, Hyper())[1]["score"]
        return trained, train.held_out_log(key, params, x, method, Hyper())["held_out_score"]

    program = compiled(scores)
    first, second = (program(np.asarray(data.x)[:, :64], jax.random.key(seed)) for seed in (1, 2))
    assert first[0] != second[0] and first[1] == second[1]


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x + jax.random.normal(self.make_rng("noise"), x.shape)


def too_wide(sizes):
    return own_method.FreeGaussians(Encoder(sizes.body(), sizes.latents + 1), sizes.decoder())


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"encoder": Noisy()}, "random numbers"),
        ({"method": replace(own_method.recipe, build=too_wide)}, "must give 3 latents"),
        ({"method": replace(own_method.recipe, build=lambda sizes: sizes.body())}, "lacks encode"),
        ({"method": replace(own_method.recipe, plan=lambda problem: {})}, "lacks batch_size"),
        ({"method": replace(own_method.recipe, plan=lambda _: {"stpes": 1})}, "Did you mean"),
        ({"config": {"weights": {"whiteness_weight": 1.0}}}, "has no weight 'whiteness_weight'"),
    ],
)
def test_a_faulty_piece_is_named_before_training(arguments, message, data, quick):
    with pytest.raises(ValueError, match=message):
        quick(**arguments).fit(*data.table())


@pytest.mark.parametrize("weights", [{"steps": 1}, {"two words": 1}, {"mine": -1}, {"lambda": 1}])
def test_a_recipe_refuses_a_bad_weight(weights):
    with pytest.raises(ValueError, match=next(iter(weights))):
        replace(own_method.recipe, weights=weights)


def test_a_setting_beats_the_plan_which_beats_the_defaults():
    def sparsity(config, **plan):
        plan |= {"steps": 1, "batch_size": 1, "learning_rate": 1}
        return make_plan(config, plan, {}, Problem(2, 100, (3,), 1)).hyper.sparsity_weight

    assert sparsity(Config()) == Config().sparsity_weight
    assert sparsity(Config(), sparsity_weight=0.1) == 0.1
    assert sparsity(Config(sparsity_weight=0.2), sparsity_weight=0.1) == 0.2


def test_an_extra_term_acts_by_its_weight_which_is_traced(data, quick, tmp_path, monkeypatch):
    (x, env), traces, block = data.table(), [], train.block
    monkeypatch.setattr(train, "block", lambda *a, **k: traces.append(1) or block(*a, **k))
    off = quick(400, method=own_pieces.pulled).fit(x, env)
    on = clone(off).set_params(config__pull_weight=30.0).fit(x, env)
    assert on.history_["pull_term"][-1] < 0.1 < 0.5 < off.history_["pull_term"][-1]
    assert len(traces) == 1
    on.save(tmp_path / "model")
    for copy in (
        load(tmp_path / "model", method=own_pieces.pulled),
        pickle.loads(pickle.dumps(on)),
    ):
        assert copy.get_params() == on.get_params()
        np.testing.assert_array_equal(copy.sample(5, [1], 0), on.sample(5, [1], 0))


def test_an_own_recipe_is_asked_for_on_loading_and_the_file_names_no_code(
    fitted_by, data, tmp_path
):
    model = fitted_by(own_method.recipe)
    assert metrics.mcc(data.z_test, model.transform(data.x_test)) > 0.9
    model.save(path := tmp_path / "model")
    assert b"own_method" not in path.read_bytes() and b"FreeGaussians" not in path.read_bytes()
    with pytest.raises(ValueError, match=r"load\(path, method=recipe\)"):
        load(path)
    with pytest.raises(ValueError, match="not with Recipe"):
        load(path, method=own_pieces.pulled)
    with pytest.raises(ValueError, match="do not fit"):
        load(path, method=replace(RECIPES["hybrid"], name="free_gaussians"))


def test_a_changed_recipe_under_a_built_in_name_is_still_the_users_own(data, quick, tmp_path):
    recipe = replace(RECIPES["hybrid"], repair=None)
    quick(method=recipe).fit(*data.table()).save(tmp_path / "model")
    for given in (None, RECIPES["hybrid"]):
        with pytest.raises(ValueError, match="your own recipe"):
            load(tmp_path / "model", method=given)
    assert load(tmp_path / "model", method=recipe).method is recipe


def test_the_example_is_short_and_uses_public_names_only():
    source = Path(own_method.__file__).read_text()
    assert len(source.splitlines()) < 80
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith(("crl_jax", "experiments"))]
    assert ours
    for node in ours:
        assert {alias.name for alias in node.names} <= set(import_module(node.module).__all__)


def test_an_own_mixing_with_or_without_a_key():
    def draw(mixing, dim_x, seed=0):
        design = Design(d=2, dim_x=dim_x, n=5, n_test=5, mixing=mixing)
        return compiled(simulate, static_argnums=1)(jax.random.key(seed), design)

    plain = draw(jnp.tanh, 2)
    np.testing.assert_allclose(plain.x, np.tanh(plain.z), atol=1e-6)
    first, second = (draw(own_pieces.bent, 12, seed) for seed in range(2))
    np.testing.assert_allclose(first.mixing(first.z_test), first.x_test, atol=1e-5)
    assert not np.allclose(second.mixing(first.z_test), first.x_test, atol=0.1)
    with pytest.raises(ValueError, match=r"shape \(2,\), but dim_x is 5"):
        draw(jnp.tanh, 5)
