"""The nonlinear model of counts: when it takes over, what it finds, and that it can be kept."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pytest
from numpy_screen import CONTROL, Screen, ScreenDesign, simulate_screen

from crl_jax import CausalRepresentation, Config, load, metrics
from crl_jax.fitting import scheduler

DESIGN = ScreenDesign(
    d=3,
    degree=0.7,
    idle=1,
    context=1,
    controls=3000,
    cells=800,
    genes=250,
    depth=2000,
    tuning="peaked",
)
CONFIG = Config(steps=1600, batch_size=64, hidden=64, validation_fraction=0.3)


def fit(screen: Screen, config: Config = CONFIG, **arguments: Any) -> CausalRepresentation:
    model = CausalRepresentation(
        control=CONTROL, normalize="counts", config=config, random_state=0, **arguments
    )
    return model.fit(screen.counts, screen.guide, covariates=screen.batch)


def mcc(model: CausalRepresentation, screen: Screen) -> float:
    z, control = model.transform(screen.counts, covariates=screen.batch), screen.guide == CONTROL
    return metrics.mcc(screen.z[control], z[control])


@pytest.fixture(scope="module")
def screen() -> Screen:
    return simulate_screen(0, DESIGN)


@pytest.fixture(scope="module")
def model(screen: Screen) -> CausalRepresentation:
    return fit(screen)


def test_it_takes_over_where_genes_peak(model: CausalRepresentation, screen: Screen) -> None:
    assert model.diagnostics_.model.startswith("A nonlinear model with 4 factors")
    assert model.adjacency_.shape == (3, 3)
    assert mcc(model, screen) > 0.95
    assert model.history_["step"][-1] >= CONFIG.steps
    x, batch = screen.counts[:9].toarray(), screen.batch[:9]
    pure = jax.jit(lambda x: model.transform_function()(x, batch))(x)
    np.testing.assert_allclose(pure, model.transform(x, covariates=batch), atol=1e-3)
    responded = model.responded(screen.counts, screen.guide, covariates=screen.batch)
    active = np.array([screen.targets.get(guide) is not None for guide in screen.guide])
    escaped = responded[active & ~screen.responded]
    assert metrics.area_under_curve(responded[screen.responded], escaped) > 0.85


def test_samples_have_the_means_of_the_data(model: CausalRepresentation, screen: Screen) -> None:
    def measured(guide: str) -> np.ndarray:
        """Samples have the control's batches and depth, so the data is brought to those."""
        lanes, sizes = np.unique(screen.batch[screen.guide == CONTROL], return_counts=True)
        rows = [(screen.guide == guide) & (screen.batch == lane) for lane in lanes]
        means = [screen.counts[own].mean(0) for own in rows]
        mean, depth = np.average(means, 0, sizes), screen.counts[screen.guide == CONTROL].mean(0)
        return np.log(mean * depth.sum() / mean.sum() + 0.1)

    def drawn(guide: str) -> np.ndarray:
        return np.log(np.asarray(model.sample(4000, [guide], random_state=0)).mean(0) + 0.1)

    assert np.abs(drawn(CONTROL) - measured(CONTROL)).mean() < 0.05
    guide = next(guide for guide, target in screen.targets.items() if target is not None)
    change = measured(guide) - measured(CONTROL)
    assert np.abs(drawn(guide) - measured(guide)).mean() < 0.5 * np.abs(change).mean()


def test_it_is_saved_and_pickled(
    model: CausalRepresentation, screen: Screen, tmp_path: Path
) -> None:
    rows, batch = screen.counts[:50], screen.batch[:50]
    z = model.transform(rows, covariates=batch)
    model.save(tmp_path / "model.crl")
    for copy in (
        load(tmp_path / "model.crl"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(copy.transform(rows, covariates=batch), z)
        np.testing.assert_array_equal(copy.inverse_transform(z), model.inverse_transform(z))


def test_the_linear_model_stays_if_training_diverges(screen: Screen, model) -> None:
    linear = fit(screen, replace(CONFIG, learning_rate=1e4), mechanisms="linear")
    assert linear.diagnostics_.model.startswith("A linear model")
    assert "diverged" in linear.diagnostics_.model
    assert mcc(linear, screen) < mcc(model, screen) - 0.05


def test_the_linear_model_stays_if_it_is_not_beaten(screen: Screen) -> None:
    rates, steps = [], []

    def adam(rate: Any) -> Any:
        rates.append(rate)
        return optax.adam(rate, b2=0.95)

    hooks = {"optimizer": adam, "callback": lambda step, _: steps.append(step)}
    model = fit(
        screen,
        replace(CONFIG, learning_rate=1e-7, max_repairs=0, **hooks),
        mechanisms="linear",
        n_latents=3,
        n_context=1,
    )
    assert any(isinstance(rate, jax.Array) for rate in rates)
    assert steps[:8] == list(range(200, 1601, 200))
    assert model.diagnostics_.model.startswith("A linear model")
    assert "no better" in model.diagnostics_.model
    assert not model.history_


def test_nothing_is_trained_on_a_straight_screen(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(scheduler, "train_batch", lambda *_: pytest.fail("It trained."))
    screen = simulate_screen(0, replace(DESIGN, tuning="saturating"))
    assert "nonlinear" not in fit(screen, Config()).diagnostics_.model
    # Settings of a training are a request for one.
    with pytest.raises(pytest.fail.Exception, match="It trained"):
        fit(screen, Config(steps=200))
