"""When a training ends, which rows it draws, and what effort buys."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from crl_jax import Config, train
from crl_jax.infer.plan import Problem, first_plan
from crl_jax.methods.base import Hyper
from crl_jax.schedule import QUICK, Schedule

SCHEDULE = Schedule(200, 7, 18)
PAPER = Problem(11, 99_000, (100,), 10)


def log_of(curve, done):
    curve = np.where(np.arange(18) < done, curve, np.nan)
    return {"held_out_reconstruction": curve, "held_out_contrast": 0 * curve}


def test_training_ends_sooner_the_sooner_held_out_rows_stop_gaining():
    ends = [SCHEDULE.end(log_of(-0.1 * np.arange(18).clip(max=n), 18)) for n in (0, 1, 17)]
    assert ends == [7, 14, 18]


def test_an_end_is_set_before_the_rate_falls_and_then_stays():
    rng = np.random.default_rng(0)
    for _ in range(50):
        curve = -rng.exponential(0.015, 18).cumsum()
        ends = [SCHEDULE.end(log_of(curve, done)) for done in range(19)]
        for done in np.flatnonzero(np.diff(ends)) + 1:
            assert ends[done - 1] == 18 and ends[done] == ends[-1]
            assert all(QUICK.rate(np.array(200 * done - 1), 200 * end) == 1 for end in ends)
        assert SCHEDULE.end(jax.tree.map(jnp.float32, log_of(curve, 18))) == ends[-1]
        assert QUICK.rate(np.array(200 * ends[-1]), 200 * ends[-1]) == 0


def test_steps_that_are_given_are_taken():
    assert first_plan(Config(), PAPER).schedule == (200, 10, 18)
    assert first_plan(Config(steps=1000), PAPER).schedule == (200, 5, 5)


def test_an_accelerator_gets_more_rows_and_whole_tiles_for_a_large_fit_only():
    large = Problem(21, 189_000, (200,), 20)
    usual, filled = (first_plan(Config(), large._replace(accelerator=on)) for on in (False, True))
    assert filled.schedule == usual.schedule and round(filled.rows / usual.rows) == 4
    assert (filled.hidden, filled.decoder_hidden) == (256, 384)
    assert first_plan(Config(hidden=100), large._replace(accelerator=True)).hidden == 100
    assert first_plan(Config(), PAPER._replace(accelerator=True)) == first_plan(Config(), PAPER)


def test_each_row_is_drawn_about_equally_often_whatever_the_blocks():
    class Counter:
        def init(self, key, batch):
            return {"w": jnp.zeros(1)}

        def loss(self, params, key, batch, hyper):
            return params["w"].sum(), {str(i): (batch == i).sum() for i in (0, 17, 99, 100, 136)}

    data = train.Rows(jnp.arange(137), jnp.array([0, 100]), jnp.array([100, 37]))
    key, block = (
        jax.random.key(3),
        jax.jit(train.block, static_argnames=("method", "steps", "rows")),
    )
    method, counts = Counter(), 0
    state = train.init(key, method, None)
    for _ in range(4):
        state, log = block(
            key, state, data, Hyper(), 100, method=method, steps=25, rows=20, pace=QUICK
        )
        counts += 25 * np.array([log[str(i)] for i in (0, 17, 99, 100, 136)])
    # Independent draws would be off by 4.5 and 7.4.
    np.testing.assert_allclose(counts, [20, 20, 20, 2000 / 37, 2000 / 37], atol=2.5)


@pytest.mark.parametrize("effort", [0.25, 4, 64])
def test_effort_multiplies_the_work_and_spares_what_is_given(effort):
    usual, plan = (first_plan(Config(effort=one), PAPER) for one in (None, effort))
    work = [one.steps * one.rows * one.decoder_hidden**2 for one in (usual, plan)]
    assert work[1] / work[0] == pytest.approx(effort, rel=0.06)
    assert first_plan(Config(effort=effort, hidden=50), PAPER).hidden == 50


@pytest.mark.parametrize("settings", [{"effort": 0}, {"effort": 1e9}, {"effort": 2, "steps": 100}])
def test_an_effort_that_cannot_take_effect_is_refused(settings):
    with pytest.raises(ValueError, match="effort"):
        Config(**settings)
