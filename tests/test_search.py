from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from crl_jax import CausalRepresentation, Config, DivergenceError
from crl_jax.fitting import scheduler, selection, sizing
from crl_jax.fitting.budget import Budget
from crl_jax.fitting.scheduler import run_alone, run_together
from crl_jax.fitting.symptoms import Symptoms
from crl_jax.metrics import mcc
from crl_jax.recipes import RECIPES
from crl_jax.simulate import Design, simulate


class Scripted:
    """Stands for an attempt and for its scores. `loss` is at the labels."""

    reader, is_flexible, trained = None, False, SimpleNamespace(history={"step": [1]})

    def __init__(self, misfit=0.001, loss=1.0, *, k=3, d=3, error=0.01, missing=0):
        self.evidence = SimpleNamespace(
            total_misfit=misfit,
            usual_misfit=0.005,
            allowance=0.0,
            suspect=misfit > 0.005,
            reconstruction=error,
            dimensions=k,
            active=np.ones(1, bool),
            clamped=None,
            leeway=1,
            wider=(),
        )
        self.architecture = self.structure = SimpleNamespace(latents=k, d=d, encoder="mlp")
        self.structure.effects = None
        self.encoded, self.missing = self, missing
        self.logits = [np.tile((1 - loss) * own, (20, 1)) for own in np.eye(2)]


@pytest.fixture
def search(monkeypatch):
    """Fit with the attempts of a script in place of training. None diverges."""

    def run(script, room=3, max_repairs=2, **changes):
        waiting, sizes, config = iter(script), [], Config(max_repairs=max_repairs)
        given = {"shape": (10,), "is_table": True, "n_context": None, "n_latents": None}
        given |= {"n_restarts": 1, "parts": None, "widens": False, "room": room, "config": config}
        given |= {"recipe": replace(RECIPES["hybrid"], widens=False), "budget": Budget.of(config)}
        task = SimpleNamespace(**given | changes, arguments={"mechanisms": "auto"})

        def train(task, k, count=1, repair=0, needed=False):
            yield from ()
            sizes.append(k)
            return list(filter(None, [next(waiting) for _ in range(count)]))

        for module in (sizing, selection):
            monkeypatch.setattr(module, "train", train)
            monkeypatch.setattr(module, "attempt_of", lambda task, encoded: encoded)
        monkeypatch.setattr(selection, "continued", lambda *_: iter(()))
        monkeypatch.setattr(
            selection, "symptoms_of", lambda _, one: Symptoms(0, 0, 0, one.evidence.suspect)
        )
        chooser = selection.Selection(task, run_alone(sizing.first_attempt(task)))
        run_alone(chooser.search())
        return script.index(run_alone(chooser.restarts())[0]), sizes

    return run


@pytest.mark.parametrize(
    ("script", "kept", "trained"),
    [
        pytest.param([(0.001, 1), (0.001, 0), (0.001, 0)], 0, 0, id="sound"),
        pytest.param([(0.02, 1), (0.002, 0), (0.001, -1)], 1, 1, id="mended at once"),
        pytest.param([(0.02, 1), (0.03, 2), (0.002, 0)], 2, 2, id="mended at last"),
        pytest.param([(0.02, 1), (0.03, 2), (0.02, 3)], 0, 2, id="never bettered"),
        pytest.param([(0.2, 1), (0.15, 0), (0.1, 0)], 0, 1, id="the data's own misfit"),
        pytest.param([(0.2, 1), (0.06, 0), (0.004, -1)], 2, 2, id="a gross fold"),
    ],
)
def test_repairs_go_on_only_while_they_can_help(search, script, kept, trained):
    assert search([Scripted(*pair) for pair in script]) == (kept, [3, 3, 4][: 1 + trained])


@pytest.mark.parametrize("error, repairs", [(0.45, 1), (0.55, 0)])
def test_data_that_is_mostly_noise_is_not_repaired(search, error, repairs):
    script = [Scripted(0.02, error=error), Scripted(0.001, 0, error=error)]
    assert len(search(script)[1]) == 1 + repairs


def test_the_decoders_error_ranks_attempts_of_one_size_only(search):
    assert search([Scripted(), Scripted(0.001, 1.02, error=0.004)], n_restarts=2)[0] == 1
    first, worse = Scripted(0.02), Scripted(0.03, 2)
    assert search([first, worse, Scripted(0.015, 1.02, k=4, error=0.004)])[0] == 0
    assert search([first, worse, Scripted(0.02, 0.98, k=4)])[0] == 0
    assert search([first, worse, Scripted(0.001, 1.0, k=4)])[0] == 2


@pytest.mark.parametrize("lean, kept", [({}, 1), ({"misfit": 0.02}, 0), ({"d": 2, "loss": 2}, 0)])
def test_spare_dimensions_stay_only_if_fewer_misfit_or_lose_a_latent(search, lean, kept):
    assert search([Scripted(k=4), Scripted(**lean), None], room=4, max_repairs=0)[0] == kept


def test_idle_dimensions_do_not_win_by_diluting_a_misfit(search):
    assert search([Scripted(0.01, 1.02, k=6), Scripted(0.02)], room=6, max_repairs=0)[0] == 1


@pytest.mark.parametrize(
    "pilot, changes, sizes",
    [
        pytest.param(Scripted(missing=2), {}, [3, 5], id="growing"),
        pytest.param(Scripted(d=2), {}, [3, 2], id="shrinking"),
        pytest.param(Scripted(k=4, d=2), {"n_context": 1}, [4, 3], id="shrinking beside context"),
    ],
)
def test_a_resize_that_diverges_leaves_the_fit_in_hand(search, pilot, changes, sizes):
    assert search([pilot, None], **changes) == (0, sizes)


def test_a_restart_that_needs_a_repair_does_not_displace_a_sound_fit(search):
    sound, folded, better = Scripted(0.004, 1.0), Scripted(0.01, 0.5), Scripted(0.004, 0.99)
    assert search([sound, folded, better], n_restarts=3)[0] == 2


def test_images_get_all_the_context_latents_asked_for(search):
    assert search([Scripted(k=43)], shape=(8, 8, 3), is_table=False, n_context=40)[1] == [43]


def test_context_that_a_table_has_no_room_for_draws_a_warning(search):
    with pytest.warns(UserWarning, match="n_context=2, but.*room for 1"):
        assert search([Scripted(k=4)], shape=(4,), n_context=2)[1] == [4]


def test_a_linear_mixing_gets_a_linear_map():
    data = simulate(jax.random.key(0), Design(d=3, dim_x=12, n=2000, mixing="linear"))
    model = CausalRepresentation(random_state=0).fit(*data.table())
    assert "The mixing is linear" in model.diagnostics_.model
    z = model.transform(data.x_test)
    assert mcc(data.z_test, z) > 0.998 and model.diagnostics_.verdict == "ok"
    np.testing.assert_allclose(
        model.transform(3 * data.x_test) - 3 * z + 2 * model.transform(0 * data.x_test),
        0,
        atol=0.02,
    )


@pytest.mark.parametrize("method", ["hybrid", "contrastive"])
def test_restarts_that_diverge_are_reported(method, data, quick, monkeypatch):
    train_batch = scheduler.train_batch

    def spoilt(runs, *shape):
        rate = runs[0].plan.hyper._replace(learning_rate=1e30)
        wild = [replace(run, plan=run.plan._replace(hyper=rate)) for run in runs]
        return train_batch([w if w.seed[1] else r for r, w in zip(runs, wild, strict=True)], *shape)

    monkeypatch.setattr(scheduler, "train_batch", spoilt)
    found = quick(method=method, n_restarts=3).fit(*data.table()).diagnostics_
    assert (found.checks["restart_agreement"], found.checks["diverged_restarts"]) == (0, 2)
    assert any("2 of 3 restarts diverged" in reason for reason in found.reasons)


def test_first_attempts_share_batches_and_so_do_the_repairs(monkeypatch):
    batches = []

    def fit(number):
        results = yield [SimpleNamespace(program="first", number=number)]
        if number % 3 == 0:
            results += yield [SimpleNamespace(program="repair", number=number)]
        if number == 4:
            raise DivergenceError
        return results

    def train_batch(runs, devices, each):
        batches.append((runs[0].program, [run.number for run in runs], each))
        return [(run.program, run.number) for run in runs]

    monkeypatch.setattr(scheduler, "train_batch", train_batch)
    monkeypatch.setattr(scheduler, "is_large", lambda *_: False)
    monkeypatch.setattr(jax, "local_device_count", lambda: 2)
    ended = {number: result for number, result, _ in run_together(map(fit, range(9)), lambda _: 2)}
    assert batches == [
        ("first", [0, 1, 2, 3], 2),
        ("first", [4, 5, 6, 7], 2),
        ("repair", [0, 3, 6], 2),
        ("first", [8], 2),
    ]
    assert ended[6] == [("first", 6), ("repair", 6)] and ended[7] == [("first", 7)]
    assert isinstance(ended[4], DivergenceError) and len(ended) == 9


def test_a_repair_mends_a_fit_that_was_cut_short():
    data = simulate(jax.random.key(0), Design(d=3, dim_x=30, n=4000, mixing="waves"))

    def score(repairs):
        config = Config(steps=200, learning_rate=0.003, max_repairs=repairs)
        sizes = {"n_latents": 3, "n_context": 0, "mechanisms": "linear", "max_targets": 1}
        model = CausalRepresentation(**sizes, config=config, random_state=0)
        return mcc(data.z_test, model.fit(*data.table()).transform(data.x_test))

    assert score(0) < 0.97 < score(1)


def test_a_repair_opens_a_fold_that_more_steps_and_another_draw_do_not(quick):
    data = simulate(jax.random.key(1), Design(d=3, dim_x=12, n=2000, mixing="waves"))
    hybrid = RECIPES["hybrid"]
    again = replace(
        hybrid,
        start=lambda given: hybrid.start(given._replace(repair=0)),
        repair=lambda plan, number: plan._replace(steps=3 * plan.steps),
    )

    def score(steps, repairs, method):
        model = quick(steps, {"max_repairs": repairs}, method=method).fit(*data.table())
        return mcc(data.z_test, model.transform(data.x_test))

    assert max(score(1600, 0, hybrid), score(400, 1, again)) < 0.9
    assert score(400, 1, hybrid) > 0.97


def test_a_table_that_no_model_suits_gets_a_bounded_search(monkeypatch):
    rng, env = np.random.default_rng(0), np.arange(3000) % 3
    z = rng.normal(size=(3000, 2)) + 2 * (env[:, None] == [1, 2])
    z[:, 0] = 2 * (rng.random(3000) < np.where(env == 1, 0.85, 0.3))
    x = np.tanh(z @ rng.normal(size=(2, 8)) / 2) + 0.02 * rng.normal(size=(3000, 8))
    trained, train = [], scheduler.train_batch
    monkeypatch.setattr(scheduler, "train_batch", lambda *a: trained.extend(a[0]) or train(*a))
    model = CausalRepresentation(config=Config(steps=200), random_state=0).fit(x, env)
    assert sum(run.plan.steps for run in trained) <= 14 * 200
    monkeypatch.setattr(Budget, "of", lambda config: Budget(1))
    trained.clear()
    assert model.fit(x, env) and sum(run.plan.steps for run in trained) == 200
    assert "limit of training" in model.diagnostics_.model
