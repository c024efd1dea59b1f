"""What a fit says of each feature, and of the interventions that it cannot place."""

import numpy as np
import pytest
from numpy_screen import CONTROL, ScreenDesign, simulate_screen

from crl_jax import CausalRepresentation, load
from crl_jax.report.features import top_features

ENV = np.repeat(["control", "a", "b", "idle"], [3000, 800, 800, 800])


def programmes(rng):
    """Two changes of 60 genes that overlap. Neither varies in the control, and half of all stay."""
    changes = np.zeros((3, 60))
    changes[1, :20] = 0.8 * rng.choice([-1, 1], 20)
    changes[2, 10:30] = np.append(changes[1, 10:20], np.full(10, 0.8))
    return changes[(ENV == "a") + 2 * (ENV == "b")], changes[1:]


@pytest.mark.parametrize("seed", range(2))
def test_a_programme_has_the_change_that_its_interventions_make(seed):
    rng = np.random.default_rng(seed)
    shift, changes = programmes(rng)
    lane = np.where(rng.random(len(ENV)) < 0.3 + 0.4 * (ENV == "a"), "one", "two")
    x = shift + rng.normal(size=shift.shape) + np.outer(lane == "one", rng.normal(size=60))
    model = CausalRepresentation(control="control", random_state=0).fit(x, ENV, covariates=lane)
    assert model.latent_names_ == ["a", "b"] and model.diagnostics_.identified == "span"
    z = model.transform(x, covariates=lane)
    for j, (name, top) in enumerate(zip("ab", top_features(model._model), strict=True)):
        change = model.loadings_[name] * z[name == ENV, j].mean()
        np.testing.assert_allclose(change, changes[j], atol=0.16)
        for way, sign in (("Up", 1), ("Down", -1)):
            shown = [int(one.name.split()[1]) for one in top[way]]
            assert len(shown) == min((sign * changes[j] > 0).sum(), 8)
            assert (sign * changes[j, shown] > 0).all()
    assert np.isnan(model.effects_.responding["idle"]) and model.effects_.responding["a"] > 0.9


def test_shifts_that_are_alike_in_the_factors_alone_share_no_latent():
    rng = np.random.default_rng(0)
    factor, beside = rng.normal(size=(2, 400)) / 20
    x = rng.normal(size=(len(ENV), 400)) + 2 * np.outer(rng.normal(size=len(ENV)), factor)
    x[ENV == "a"] += 3 * factor
    x[ENV == "b"] += 0.7 * factor + 1.8 * np.abs(beside).mean() * np.sign(beside)
    model = CausalRepresentation(control="control", n_latents=1, n_context=0, random_state=0)
    model.fit(x, ENV)
    assert model.targets_ == {"a": 0, "b": None, "idle": None}
    assert model.effects_.q_value["b"] < 1e-6 and model.diagnostics_.claims["targets"] != "ok"
    responded = model.responded(x, ENV)
    assert (np.isnan(responded) == (ENV == "b")).all() and not responded[ENV == "idle"].any()


def test_genes_that_the_model_does_not_read_are_decoded(monkeypatch, tmp_path):
    monkeypatch.setattr("crl_jax.observations.selection.MOST_FEATURES", 100)
    screen = simulate_screen(
        711, ScreenDesign(d=3, guides=1, idle=0, cells=800, genes=400, batches=1)
    )
    x = screen.counts.toarray()
    model = CausalRepresentation(control=CONTROL, normalize="counts", random_state=0)
    model.fit(screen.counts, screen.guide).save(tmp_path / "model")
    unread = np.delete(np.arange(400), model._model.observation.columns.kept)
    decoded = model.inverse_transform(np.eye(3))
    assert len(unread) == 300 and np.ptp(decoded, axis=0).all() and model.loadings_.all(axis=None)
    np.testing.assert_array_equal(load(tmp_path / "model").inverse_transform(np.eye(3)), decoded)

    def logs(rows):
        return np.log1p(3000 * rows / rows.sum(1, keepdims=True)).mean(0)[unread]

    for guide in model.environments_:
        real = [logs(x[screen.guide == label]) for label in (guide, CONTROL)]
        drawn = [logs(model.sample(3000, [label], 0)) for label in (guide, CONTROL)]
        real, drawn = np.subtract(*real), np.subtract(*drawn)
        assert np.corrcoef(real, drawn)[0, 1] > 0.8
        assert real @ drawn / (drawn @ drawn) == pytest.approx(1, abs=0.25)


def test_a_gene_that_the_control_lacks_is_drawn_where_it_is_switched_on():
    rng = np.random.default_rng(0)
    x = rng.poisson(5 * np.exp(programmes(rng)[0]))
    x[:, 50] = rng.poisson(8, len(x)) * (ENV == "a")
    model = CausalRepresentation(control="control", normalize="counts", random_state=0).fit(x, ENV)
    control, treated = (model.sample(2000, [label], 0)[:, 50] for label in ("control", "a"))
    assert control.mean() < 0.01 and 4 < treated.mean() < 12
