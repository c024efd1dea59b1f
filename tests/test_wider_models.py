"""Worlds outside the paper's, through the estimator with its defaults."""

import json
import pickle
import warnings

import jax
import numpy as np
import numpy_screen
import pandas as pd
import pytest
from numpy_screen import ScreenDesign, simulate_screen

from crl_jax import CausalRepresentation, load, metrics
from crl_jax.bench.dataset import dataset_of
from crl_jax.cli import main
from crl_jax.report.page import render_report
from crl_jax.simulate import Design, intervene, sample_latents, simulate
from experiments import runs

SIZES = {"d": 3, "dim_x": 30, "n": 3000}


def world(seed=0, **settings):
    return simulate(jax.random.key(seed), Design(**SIZES | settings))


def score(model, data):
    return runs.score(model, dataset_of(data))


def said(model, text):
    return any(text in reason for reason in model.diagnostics_.reasons)


def check_copies(model, x, path, interventions):
    model.save(path)
    for copy in (load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.transform(x), model.transform(x))
        np.testing.assert_array_equal(copy.log_odds(x), model.log_odds(x))
        np.testing.assert_array_equal(copy.target_matrix_, model.target_matrix_)
        np.testing.assert_array_equal(*(m.sample(9, interventions, 0) for m in (copy, model)))
        assert copy.get_params() == model.get_params()


def test_data_inside_the_papers_model_stays_there(model):
    assert model.diagnostics_.model == "The networks of method='hybrid'."
    assert (model.target_matrix_.sum(1) == 1).all()
    with pytest.raises(AttributeError, match="separator"):
        _ = model.interactions_


def test_curves_are_found_drawn_and_stored(tmp_path):
    data = world(3, curves="additive", weight=(0.6, 1.2))
    x, env = data.table()
    model = CausalRepresentation(random_state=0).fit(x, env)
    found = score(model, data)
    assert found["mcc"] > 0.985 and found["shd"] == 0 and found["verdict"] == "ok"
    assert "has curved mechanisms, because" in model.diagnostics_.model and said(
        model, "no theorem"
    )
    np.testing.assert_allclose(model.edge_stability_, model.adjacency_ != 0, atol=0.1)
    for e in range(4):
        gap = model.sample(4000, [e], 0).mean(0) - data.x[e].mean(0)
        assert np.abs(gap / data.x[0].std(0)).max() < 0.15
    check_copies(model, x[:50], tmp_path / "model", [1, 2])
    page = render_report(model, x, env, model.transform(x))
    assert page.count('alt="The effect of L') == (model.adjacency_ != 0).sum() == 3


def test_held_nodes_are_fitted_and_named():
    data = world(intervention="do")
    model = CausalRepresentation(random_state=0).fit(*data.table())
    found = score(model, data)
    assert found["mcc"] > 0.98 and found["shd"] == 0
    assert found["verdict"] == "doubtful" and "do-interventions" in model.diagnostics_.reasons[0]
    assert model.transform(model.sample(200, [1], 0))[:, model.targets_[1]].std() < 0.15


def test_nodes_that_are_only_hit_together_are_named():
    data = world(targets=(0, (1, 2), (1, 2), (0, 1, 2)))
    model = CausalRepresentation(random_state=0).fit(*data.table())
    assert score(model, data)["wrong_targets"] == 0
    twins = [name for name in model.latent_names_ if name.startswith("latent_")]
    reason, claims = model.diagnostics_.reasons[0], model.diagnostics_.claims
    assert f"cannot tell apart the latents {twins[0]!r}, {twins[1]!r}" in reason
    assert "Add an intervention that hits one of them" in reason
    assert (claims["targets"], claims["latents"]) == ("ok", "doubtful")


def test_pairs_that_nearly_pass_for_single_targets_are_found():
    data = world(5, targets=(0, 1, (1, 2), (0, 1)))
    found = score(CausalRepresentation(random_state=0).fit(*data.table()), data)
    assert found["mcc"] > 0.985 and found["shd"] == found["wrong_targets"] == 0


@pytest.fixture(scope="module")
def pairs():
    """D is never seen alone, and beside C, B takes another value than it does otherwise."""
    data = world(3, d=4, dim_x=40, degree=1.0)
    control, means = data.truth.scm(0), dict(zip("ABCD", (2.0, -1.5, 1.8, -2.0), strict=True))

    def rows(label, seed):
        scm = control
        for name in set(label) & set(means):
            mean = means[name] - 1.5 * (label == "B+C" and name == "B")
            scm = intervene(scm, "ABCD".index(name), mean, 1.2)
        return np.asarray(data.mixing(sample_latents(jax.random.key(seed), scm, 3000)))

    labels = ["ctrl", "A", "B+ctrl", "C", "A+B", "B+C", "A+D", "C+D"]
    x, env = np.vstack([rows(label, e) for e, label in enumerate(labels)]), np.repeat(labels, 3000)
    model = CausalRepresentation(control="ctrl", separator="+", random_state=0).fit(x, env)
    return model, data, rows, x, env


def test_a_combination_hits_what_its_parts_hit(pairs):
    model, data, *_ = pairs
    assert metrics.mcc(data.z_test, model.transform(data.x_test)) > 0.985
    assert sorted(model.latent_names_) == list("ABCD")
    for label, hits in zip(model.environments_, model.target_matrix_, strict=True):
        assert set(np.array(model.latent_names_)[hits]) == set(label) & set("ABCD")


def test_a_combination_that_departs_from_its_parts_is_reported(pairs):
    model, _, _, x, env = pairs
    table = model.interactions_
    assert table.index[table.q_value < 0.05].tolist() == ["B+C"] and table.latent["B+C"] == "B"
    assert table.departure["B+C"] > 0.7 and table.departure[["A+B", "C+D"]].max() < 0.25
    # D is known from this very pair.
    assert np.isnan(table.departure["A+D"])
    assert said(model, "these depart from what their parts predict: 'B+C'.")
    assert "<h3>Combinations</h3>" in render_report(model, x, env, model.transform(x))


@pytest.mark.parametrize("unseen", ["A+C", "D", "B+D"])
def test_unseen_combinations_and_parts_are_predicted(pairs, unseen):
    model, _, rows, x, _ = pairs
    control, true = x[:3000].mean(0), rows(unseen, 99).mean(0)
    error = model.sample(4000, [unseen], 0).mean(0) - true
    assert (error**2).sum() < 0.02 * ((true - control) ** 2).sum()
    with pytest.raises(ValueError, match="Unknown intervention 'E'"):
        model.sample(5, [f"{unseen}+E"])


def test_a_model_of_combinations_is_stored_whole(pairs, tmp_path):
    model, _, _, x, _ = pairs
    check_copies(model, x[:50], tmp_path / "model", ["B+D"])
    pd.testing.assert_frame_equal(load(tmp_path / "model").interactions_, model.interactions_)


def test_other_methods_derive_a_combination_from_its_parts(pairs, tmp_path):
    *_, x, env = pairs
    rows = np.isin(env, ["ctrl", "A", "B+ctrl", "C", "A+B"])
    model = CausalRepresentation(method="linear", control="ctrl", separator="+", random_state=0)
    model.fit(x[rows], env[rows])
    assert model.environments_ == ["A", "A+B", "B+ctrl", "C"] and len(model.latent_names_) == 3
    hits, odds = model.target_matrix_, model.log_odds(x[:50])
    np.testing.assert_array_equal(hits[1], hits[0] | hits[2])
    np.testing.assert_allclose(odds[:, 1], odds[:, 0] + odds[:, 2])
    assert model.effects_.q_value["A+B"] < 1e-6
    check_copies(model, x[:50], tmp_path / "model", ["A+B"])


def test_the_command_takes_combinations_of_a_screen_and_known_edges(tmp_path):
    cells = simulate_screen(0, ScreenDesign(d=3, guides=1, idle=0, genes=300, batches=1))
    counts, guide = cells.counts.toarray(), cells.guide.astype(object)
    # Half of one guide's cells pose as a pair, in which the second guide then has no effect.
    guide[np.flatnonzero(guide == "guide_0001")[::2]] = "guide_0001+guide_0002"
    np.savez(tmp_path / "cells.npz", X=counts, env=guide.astype(str))
    flags = ["--control=control", "--normalize=counts", "--separator=+", f"--out={tmp_path}"]
    edge = "--required_edges=guide_0003:guide_0001"
    assert main(["fit", str(tmp_path / "cells.npz"), *flags, edge]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert len(summary["target_sets"]["guide_0001+guide_0002"]) == 2
    assert ("guide_0003", "guide_0001") in [(e["source"], e["target"]) for e in summary["edges"]]
    (found,) = pd.read_csv(tmp_path / "interactions.csv").itertuples()
    assert found.q_value < 1e-4 and found.latent == "guide_0002"
    model = load(tmp_path / "model.safetensors")
    assert model.required_edges == [("guide_0003", "guide_0001")]
    assert model.sample(20, ["guide_0002+guide_0003"]).shape == (20, 300)
    chance = model.responded(counts, guide)
    assert ((chance >= 0) & (chance <= 1)).all()


def test_counts_with_curved_mechanisms(tmp_path):
    cells = simulate_screen(0, ScreenDesign(edges="curved"))
    model = numpy_screen.fit(cells, 0)
    found = numpy_screen.score(model, cells)
    assert found["mcc"] > 0.95 and found["shd"] <= 1 and found["targets"] == 1
    assert "curved mechanisms" in found["model"] and found["verdict"] == "ok"
    model.save(tmp_path / "model")
    copy, more = load(tmp_path / "model"), {"covariates": pd.DataFrame({"batch": cells.batch})}
    z, chance = copy.transform(cells.counts, **more), np.ones(len(cells.guide))
    page = render_report(copy, cells.counts, cells.guide, z, chance)
    assert page.count('alt="The effect of L') == (model.adjacency_ != 0).sum()


def test_nonlinear_can_be_asked_of_any_method(data):
    model = CausalRepresentation(method="linear", mechanisms="nonlinear", random_state=0)
    with warnings.catch_warnings(action="error"):
        model.fit(*data.table())
    assert "curved mechanisms" in model._model.structure.density.departures
    assert np.isfinite(model.log_odds(data.x_test)).all()
