"""Combinations that were never run, and what to run next."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

from crl_jax import CausalRepresentation
from crl_jax.analysis.shrinkage import shrunk
from crl_jax.bench.multiplexed import World
from crl_jax.bench.suites import SCREEN
from crl_jax.cli import main
from crl_jax.report.page import render_report

pytestmark = pytest.mark.filterwarnings("ignore:Together")
DESIGN = replace(SCREEN, d=3, guides=1, idle=1, dim_x=200, batches=1, density=0.2, weight=(0.6, 1))


@pytest.fixture(scope="module")
def screen():
    world, env = World.of(jax.random.key(1), DESIGN), np.arange(5).repeat(1500)
    x = world.rows(0, np.eye(5)[env, 1:])[0]
    # The ends of the strongest edge: to hit its effect cuts off what its cause passes on.
    ends = np.unravel_index(np.abs(world.adjacency).argmax(), (3, 3))
    pair = [int((world.targets == j).argmax()) + 1 for j in ends]
    rows = [world.rows(1, np.tile(np.isin(range(1, 5), own), (4000, 1)))[0] for own in (pair, [])]
    return (
        CausalRepresentation(normalize="counts", random_state=0).fit(x, env),
        world,
        pair,
        *rows,
        x,
        env,
    )


def fold_change(rows, control):
    return np.log2(rows.sum(0) / rows.sum() / (control.sum(0) / control.sum()))


def test_the_graph_predicts_a_double_better_than_the_sum(screen):
    model, _, pair, rows, control, *_ = screen
    found, true = model.predict_change(pair), fold_change(rows, control)
    assert list(found) == ["change", "low", "high", "sum_of_parts"]
    missed, by_sum = (
        ((found[name] - true) ** 2).sum() / (true @ true) for name in found.columns[::3]
    )
    assert missed < 0.05 and missed < by_sum / 3
    assert 0.8 < ((found.low < true) & (true < found.high)).mean() < 0.99
    np.testing.assert_allclose(
        found.sum_of_parts, sum(model.predict_change([e]).change for e in pair)
    )
    assert not model.predict_change([]).to_numpy().any()


def test_samples_agree_with_the_prediction(screen):
    model, _, pair, *_ = screen
    rows, control = (model.sample(6000, own, 0).mean(0) for own in (pair, []))
    gap = np.log2(rows / control) - model.predict_change(pair).change
    assert np.abs(gap).mean() < 0.04


def test_an_idle_part_is_not_dropped_without_a_word(screen):
    model, world, pair, *_ = screen
    idle = int(world.targets.argmin()) + 1
    for call in (model.predict_change, lambda own: model.sample(5, own)):
        with pytest.warns(UserWarning, match=f"No effect was found for {idle}"):
            call([pair[0], idle])
    for asked, message in (("A", "must be a list"), ([9], "Unknown"), ({1: 0.5}, "only 0 or 1")):
        with pytest.raises(ValueError, match=message):
            model.predict_change(asked)


def test_a_goal_is_traced_to_its_pair(screen):
    model, _, pair, rows, *_ = screen
    found = model.suggest(rows[:500])
    assert set(found.interventions[0]) == set(pair) and found.high[0] < found.low[1]
    assert found.distance.is_monotonic_increasing and "By the graph" in found.why[0]
    assert sorted(map(len, found.interventions)) == [1, 1, 1, 2, 2, 2]
    assert len(model.suggest(rows[:500], size=1)) == 3
    with pytest.raises(ValueError, match="Pass goal="):
        model.suggest(size=3)


def test_advice_goes_to_the_intervention_with_few_rows(screen):
    _, world, pair, _, _, x, env = screen
    keep = (env != pair[1]) | (np.arange(len(env)) % 30 == 0)
    model = CausalRepresentation(normalize="counts", random_state=0).fit(x[keep], env[keep])
    found = model.suggest()
    assert found.interventions[0] == (pair[1],) and found.rows[0] > 1000
    assert (int(world.targets.argmin()) + 1,) not in found.interventions[:3].tolist()
    page = render_report(model, x[keep], env[keep], model.transform(x[keep]))
    assert "What to run next" in page


def test_the_command_suggests(screen, tmp_path, capsys):
    model, _, pair, rows, control, *_ = screen
    model.save(path := tmp_path / "model")
    np.savez(
        goal := tmp_path / "goal.npz",
        X=np.vstack([rows[:300], control[:300]]),
        env=np.repeat([7, 0], 300),
    )
    assert main(["suggest", str(path)]) == 0 and capsys.readouterr().out.startswith("1. ")
    command = ["suggest", str(path), f"--goal={goal}", f"--out={tmp_path / 'next.csv'}"]
    assert main(command) == 2 and "--label" in capsys.readouterr().err
    assert main([*command, "--label=7"]) == 0
    assert pd.read_csv(tmp_path / "next.csv").interventions[0] == "+".join(map(str, sorted(pair)))
    assert main(["suggest", str(path), "--label=7"]) == 2


@pytest.fixture(scope="module")
def effects():
    """Singles in a control of pure noise, which gives no graph. G is never without H."""
    rng = np.random.default_rng(0)
    singles = dict(zip("ABCDEFGH", rng.normal(0, 0.5, (8, 150)), strict=True))
    singles["F"] = singles["E"] + rng.normal(0, 0.1, 150)

    def fit(labels):
        parts = [[singles[p] for p in label.split("+") if p in singles] for label in labels]
        means = [np.sum(own, 0) * (0.6 if own[1:] else 1) + np.zeros(150) for own in parts]
        x = np.repeat(means, 300, 0) + rng.normal(size=(300 * len(labels), 150))
        return CausalRepresentation(control="none", separator="+", random_state=0).fit(
            x, np.repeat(labels, 300)
        )

    return singles, fit


def test_without_a_graph_effects_add_and_far_ones_are_flagged(effects):
    singles, fit = effects
    model = fit(["none", *"ABCDEF", "G+H"])
    assert model.diagnostics_.claims["graph"] == "failed"
    with pytest.warns(UserWarning, match="beyond all rows"):
        found, rows = model.predict_change(["E", "F"]), model.sample(3000, ["E", "F"], 0)
    assert found.attrs["beyond"] and not model.predict_change(["A", "B"]).attrs["beyond"]
    np.testing.assert_array_equal(found.change, found.sum_of_parts)
    assert np.abs(found.change - singles["E"] - singles["F"]).mean() < 0.15
    assert np.abs(rows.mean(0) - model.sample(3000, [], 0).mean(0) - found.change).mean() < 0.03
    first = model.suggest().iloc[0]
    assert first.interventions == ("G",) and "never seen without 'H'" in first.why


def test_how_effects_add_is_learned_from_the_doubles_that_were_seen(effects):
    singles, fit = effects
    model = fit(["none", *"ABCDE", "A+B", "B+C", "C+D", "D+E", "A+E"])
    found, true = model.predict_change(["A", "C"]), 0.6 * (singles["A"] + singles["C"])
    error, by_sum = (np.linalg.norm(found[name] - true) for name in ("change", "sum_of_parts"))
    assert error < by_sum / 3 and ((found.low < true) & (true < found.high)).mean() > 0.8
    assert found.attrs["held_out_error"] < found.attrs["held_out_error_of_sum"] / 2
    seen, predicted = model.predict_change(["A+B"]), model.predict_change(["A", "B"])
    assert np.abs(seen.change - 0.6 * (singles["A"] + singles["B"])).mean() < 0.1
    np.testing.assert_array_equal(seen.sum_of_parts, predicted.sum_of_parts)
    assert (seen.change != predicted.change).all()
    assert "with the sum of the parts" in " ".join(model.diagnostics_.reasons)


@pytest.mark.parametrize("seed", range(3))
def test_shrinkage_spares_large_values_and_knows_its_error(seed):
    rng = np.random.default_rng(seed)
    true = rng.normal(0, 10, 2000) * (rng.random(2000) < 0.1)
    mean, variance = shrunk(true + rng.normal(size=2000), np.ones(2000), np.ones(2000))
    error = ((mean - true) ** 2).mean()
    assert error < 0.3 and 0.8 < variance.mean() / error < 1.6
