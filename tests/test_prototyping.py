"""Encoders with weights, a callback, an optimiser, JAX keys, and `transform` in JAX."""

import pickle
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from own_pieces import Regularised
from sklearn.base import clone
from stored_encoders import Normalised
from worlds import compiled

from crl_jax import Config, load, metrics, train
from crl_jax.fitting import checkpoint_folder, networks
from crl_jax.fitting.prepare import prepare, seed_of
from crl_jax.methods import Hyper
from crl_jax.model.own_encoder import as_linen
from crl_jax.nn import Pretrained, apply_module, init_module, training
from crl_jax.observations.logged import row_units, traced_unit
from experiments.fits import Fit

KEY = jax.random.key(0)
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture(scope="module")
def awkward(data):
    """Large units and offsets, a constant column and a copy."""
    x, env = data.table()
    x = np.asarray(x) * np.geomspace(0.01, 300, 12) + 40
    return np.column_stack([np.full(len(x), 7), x, -2 * x[:, 3]]).astype(np.float32), env


def regularised(nnx, width):
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(width, 32, rngs=rngs), nnx.BatchNorm(32, momentum=0.9, rngs=rngs), nnx.silu
    return nnx.Sequential(*layers, nnx.Dropout(0.02, rngs=rngs))


def arrays(nnx, module):
    return jax.tree.map(np.array, nnx.to_pure_dict(nnx.state(module, nnx.Not(nnx.RngKey))))


def first_run(model, x, env):
    return next(networks.train(prepare(x, env, model.get_params()), 3))[0]


def check_stored(model, x, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", encoder=model.encoder)
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.transform(x), model.transform(x))
    return loaded


def test_an_nnx_encoder_trains_from_its_weights_and_stays_as_it_was(
    nnx, data, awkward, quick, tmp_path
):
    (x, env), module, seen = awkward, regularised(nnx, 14), []
    before = arrays(nnx, module)
    config = {"callback": lambda *call: seen.append(call), "checkpoint_dir": tmp_path}
    model = clone(quick(600, config, encoder=module, n_restarts=2, random_state=KEY))
    model.set_params(encoder=module).fit(x, env)
    np.testing.assert_equal(arrays(nnx, module), before)
    assert metrics.mcc(data.z[0], model.transform(x[env == 0])) > 0.9
    trained = model._model.params["encoder"]
    layers, first = trained["params"]["body"]["its_params"]["layers"], before["layers"][0]["kernel"]
    assert 0.3 < np.corrcoef(layers["0"]["kernel"].ravel(), first.ravel())[0, 1] < 0.999
    inputs = model._model.observation.forward(x)
    np.testing.assert_allclose(inputs.std(0), [0] + 13 * [1], atol=1e-3)
    statistics = trained["batch_stats"]["body"]["its_batch_stats"]["layers"]["1"]
    np.testing.assert_allclose(statistics["var"], (inputs @ layers["0"]["kernel"]).var(0), rtol=0.2)

    steps, values = zip(*seen, strict=True)
    assert steps == tuple(range(200, 1201, 200))
    assert [(one["training"], one["step"]) for one in values[2:4]] == [(0, 600), (1, 200)]
    logs = [
        {n: [one[n] for one in part] for n in model.history_} for part in (values[:3], values[3:])
    ]
    assert {name: log.tolist() for name, log in model.history_.items()} in logs

    z = model.transform(x[:50])
    np.testing.assert_array_equal(model.fit(x, env).transform(x[:50]), z)
    assert len(seen) == 6
    module.layers[0].kernel[...] *= 2
    assert check_stored(model, x[:50], tmp_path).config.callback is None
    np.testing.assert_array_equal(model.transform(x[:50]), z)
    with pytest.raises(ValueError, match="fitted with an NNX module"):
        load(tmp_path / "model", encoder=Pretrained(module))


@pytest.mark.parametrize("kind", ["nnx", "linen"])
@pytest.mark.parametrize("frozen", [False, True])
def test_only_what_is_not_frozen_drops_units_and_follows_the_batch(kind, frozen, request):
    x = 5 + np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
    if kind == "nnx":
        nnx = request.getfixturevalue("nnx")
        rngs = nnx.Rngs(0)
        given = nnx.Sequential(nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)), None
    else:
        inner = nn.Sequential([nn.BatchNorm(), nn.Dropout(0.5)])
        given = inner, init_module(inner, KEY, x)[1]
    as_they_are = SimpleNamespace(raw_shape=(4,), inverse=lambda x: x)
    module = as_linen(Pretrained(*given, frozen=frozen), as_they_are)

    def both_modes(x):
        tested, variables = init_module(module, KEY, x)
        with training(KEY):
            return tested, apply_module(module, variables, x), apply_module(module, variables, x)

    tested, trained, again = map(np.asarray, compiled(both_modes)(x))
    np.testing.assert_allclose(tested, x, rtol=1e-4)
    if frozen:
        np.testing.assert_array_equal([trained, again], [tested, tested])
    else:
        assert (trained == 0).mean() == pytest.approx(0.5, abs=0.05) and abs(trained.mean()) < 0.1
        assert not np.array_equal(trained, again)


@pytest.mark.parametrize("normalize", [None, "counts"])
def test_an_nnx_encoder_gets_every_column_of_a_wide_table(normalize, nnx, quick):
    x = np.random.default_rng(0).poisson(2, (200, 2100)) * (np.arange(2100) > 0)
    model = quick(encoder=nnx.Linear(2100, 2, rngs=nnx.Rngs(0)), normalize=normalize)
    rows = prepare(x, np.arange(200) % 4, model.get_params()).feed.take(np.arange(200))
    assert rows.shape == x.shape and not rows[:, 0].any()
    assert np.corrcoef(rows[:, -1], x[:, -1])[0, 1] > 0.9


def test_a_frozen_encoder_fits_and_keeps_every_bit(data, awkward, quick, tmp_path):
    (x, env), module = awkward, Regularised()
    variables = jax.device_get(compiled(partial(module.init, train=False))(KEY, x[:1]))
    dense = variables["params"]["Dense_0"]
    dense["kernel"] = dense["kernel"] / x.std(0).clip(1e-3)[:, None]
    dense["bias"] = -x.mean(0) @ dense["kernel"]
    encoder = Pretrained(module, variables, frozen=True)
    model = quick(600, {"optimizer": optax.adamw}, encoder=encoder).fit(x, env)
    z = model.transform(control := x[env == 0])
    assert metrics.mcc(data.z[0], z) > 0.9
    loaded = check_stored(model, control, tmp_path)
    kept = loaded._model.params["encoder"]["never_trained"]["body"]
    np.testing.assert_equal({name: kept[f"its_{name}"] for name in variables}, variables)
    assert loaded.config.optimizer == "adamw"
    np.testing.assert_allclose(compiled(model.transform_function())(control), z, atol=2e-3)
    with pytest.raises(ValueError, match=r"fitted with Pretrained\(..., frozen=True\)"):
        load(tmp_path / "model", encoder=module)


@pytest.mark.parametrize("shape", [(1100,), (40, 36, 2)])
def test_a_pretrained_encoder_gets_the_very_rows(shape, quick):
    seen = []

    class Spy(nn.Module):
        def __call__(self, x):
            jax.debug.callback(seen.append, x)
            return x.reshape(len(x), -1)[:, :4]

    x = np.random.default_rng(0).normal(3, 2, (160, *shape)).astype(np.float32)
    x[:, 0], x[:, 1] = 0.1, x[:, 2]
    run = first_run(quick(encoder=Pretrained(Spy(), {})), x, np.arange(160) % 4)
    method, batch = run.network.method, run.feed.take(rows := np.arange(16).reshape(4, 4))
    assert method.scaled(batch).size < x[rows].size
    assert (method.scaled(batch) ** 2).mean() == pytest.approx(1, abs=0.5)

    def use(params, batch):
        with method._knowing(batch):
            some = method.encode(params, method.scaled(batch)[2, ::-1])
        return some, method.loss(params, KEY, batch, Hyper())

    params = jax.tree.map(lambda s: np.ones(s.shape, s.dtype), run.network.parameter_shapes)
    seen.clear()
    jax.block_until_ready(compiled(use)(params, batch))
    jax.effects_barrier()
    some, whole = sorted(seen, key=len)
    np.testing.assert_array_equal(whole, x[:16])
    np.testing.assert_array_equal(some, x[11:7:-1])


def test_a_row_with_a_wild_cell_is_not_mended_for_a_pretrained_encoder(data, quick):
    x, env = data.table()
    x = np.where(np.arange(x.size).reshape(x.shape) == 62, -9999, x)
    encoder = Pretrained(nn.Sequential([jnp.tanh]), {})
    with pytest.warns(UserWarning, match="outlier"):
        feed = first_run(quick(encoder=encoder), x, env).feed
    assert 5 not in np.concatenate(feed.train + feed.held) and feed.source.read(5, 6)[0, 2] == -9999


class Mixing(nn.Module):
    def __call__(self, x):
        return x - x.mean(0)


@pytest.mark.parametrize(
    "arguments, more, message",
    [
        ({"encoder": Pretrained(Mixing(), {}), "normalize": "log"}, {}, "normalize cannot"),
        (
            {"encoder": Pretrained(Mixing(), {})},
            {"covariates": np.arange(8000.0)},
            "covariates can",
        ),
        ({"encoder": Pretrained(Mixing(), {})}, {}, "mixes rows"),
        ({"encoder": Pretrained(nn.Dense(3), {})}, {}, r"fails on rows of the shape \(12,\)"),
        ({"config": {"optimizer": optax.sgd(0.1)}}, {}, "not optax.sgd"),
        ({"config": {"optimizer": "clip"}}, {}, "names no optimiser"),
        ({"config": {"optimizer": "lbfgs"}}, {}, "no more than the gradient"),
        ({"config": {"callback": print}, "method": "linear"}, {}, "Config's callback"),
        ({"random_state": jax.random.split(KEY)}, {}, "one JAX key"),
    ],
)
def test_what_cannot_take_effect_is_refused(arguments, more, message, data, quick):
    with pytest.raises(ValueError, match=message):
        quick(**arguments).fit(*data.table(), **more)


def test_the_default_method_has_held_out_curves(model):
    for name in ("contrast", "reconstruction"):
        held, seen = model.history_[f"held_out_{name}"], model.history_[name]
        assert held[-1] < held[0] and held[-1] == pytest.approx(seen[-1], rel=0.5)


class Bowl:
    def init(self, key, batch):
        return {"kernel": jnp.ones(2), "bias": jnp.ones(2), "unused": jnp.ones(2)}

    def loss(self, params, key, batch, hyper):
        return 0.5 * (params["kernel"] + params["bias"]).sum(), {"mean": batch.mean()}


def test_an_optimiser_gets_the_scheduled_rate_and_the_decay():
    method, x, hyper = Bowl(), np.ones((2, 4, 1)), Hyper(learning_rate=0.2, weight_decay=0.3)

    def one_step(optimizer):
        state, rows = train.init(KEY, method, x, optimizer), train.Rows.stacked(jnp.asarray(x))
        return train.fit(KEY, state, rows, method, hyper, steps=1, rows=2, held_out=3 * x)

    # The only step lies halfway down the cosine, at the rate 0.1.
    params, log = compiled(partial(one_step, optax.sgd))()
    np.testing.assert_allclose([params["bias"][0], params["kernel"][0]], [0.95, 0.92], rtol=1e-6)
    assert (log["mean"], log["held_out_mean"]) == (1, 3)
    params, _ = compiled(partial(one_step, partial(optax.adamw, weight_decay=1.0)))()
    assert params["bias"][0] == pytest.approx(0.8, abs=1e-4) and params["unused"][0] == 1


def test_another_optimiser_has_another_checkpoint(data, quick, tmp_path):
    def folder(optimizer):
        run = first_run(quick(config={"optimizer": optimizer}), *data.table())
        return checkpoint_folder.find_folder(tmp_path, run, {"kernel": np.ones(2, np.float32)})

    heavy = [partial(optax.sgd, momentum=momentum) for momentum in (0.8, 0.9)]
    folders = list(map(folder, [None, optax.sgd, *heavy]))
    assert len(set(folders)) == 4 and folder("sgd") == folders[1]
    assert folder(lambda rate: optax.sgd(rate, 0.9)) == folders[3]


def test_functions_stay_out_of_what_is_stored(data, quick):
    config = Config(optimizer=lambda rate: optax.sgd(rate), callback=lambda *_: None)
    stored = pickle.loads(pickle.dumps(config))
    assert stored == Config(**config.plain()) == Config(optimizer="own")
    with pytest.raises(ValueError, match="Give it again"):
        quick().set_params(config=stored).fit(*data.table())
    settings = Fit(config=Config(callback=print)).settings(0)
    assert settings == Fit().settings(0) and not {"optimizer", "callback"} & {*settings["config"]}
    assert Fit(config=Config(optimizer=optax.sgd)).settings(0)["config"]["optimizer"] == "sgd"


def test_a_key_is_a_seed(model):
    assert seed_of(jax.random.key(7)) == seed_of(jax.random.PRNGKey(7)) == 7
    first, second = jax.random.split(KEY)
    rows = [np.asarray(model.sample(3, random_state=key)) for key in (first, first, second)]
    assert np.array_equal(rows[0], rows[1]) and not np.allclose(rows[0], rows[2])


@pytest.mark.parametrize(
    "name",
    [
        *("format1/counts", "format3/log", "format3/mended", "format3/screen"),
        *(f"format2/{name}" for name in ("crosstalk", "pca", "keypoint", "own_encoder")),
    ],
)
@pytest.mark.filterwarnings("ignore:.*far outside")
def test_transform_as_a_jax_function(name):
    model = load(FIXTURES / f"{name}.safetensors", encoder=Normalised())
    then, function = np.load(FIXTURES / f"{name}.npz"), model.transform_function()
    frame = pd.DataFrame({name: then[name] for name in ("lane", "dose") if name in then})
    x, size, frame = then["x"].astype(float), then.get("size"), None if frame.empty else frame
    design = None if frame is None else function.encode_covariates(frame)
    z = model.transform(x, covariates=frame, size=size)
    each = compiled(jax.vmap(lambda f, *row: f(*row), (None, 0, 0, 0)))(function, x, design, size)
    np.testing.assert_allclose(each, z, rtol=1e-3, atol=1e-3)

    with jax.enable_x64():
        row, more = x[1], jax.tree.map(lambda part: part[1], (design, size))
        step = np.random.default_rng(0).normal(size=row.shape) * x[:4].std(0)
        step *= 1e-6 if row.ndim == 1 else 1e-2

        def slopes(row):
            ends = function(row + step, *more) - function(row - step, *more)
            return jax.jacobian(function)(row, *more).reshape(len(ends), -1), ends / 2

        jacobian, change = map(np.asarray, compiled(slopes)(row))
    assert change.any()
    np.testing.assert_allclose(jacobian @ step.ravel(), change, atol=0.01 * abs(change).max())


def test_scaled_counts_are_undone_in_jax_too():
    counts = np.random.default_rng(0).poisson(3, 40).astype(np.float32)
    rows = np.array([counts, 0.37 * counts, 3 * (counts + 2), counts + 2, counts + 2.4, 0 * counts])
    np.testing.assert_allclose(row_units(rows), [1, 0.37, 3, 1, 1, 1], rtol=1e-6)
    np.testing.assert_allclose(compiled(jax.vmap(traced_unit))(rows), row_units(rows), rtol=1e-6)
