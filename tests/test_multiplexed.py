"""Rows with several interventions, or with doses."""

import json
from dataclasses import replace

import anndata
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crl_jax import CausalRepresentation, load, metrics
from crl_jax.analysis.doses import Dose
from crl_jax.analysis.regression import Regression
from crl_jax.bench.multiplexed import World, random_guides
from crl_jax.bench.suites import SCREEN
from crl_jax.cli import main
from crl_jax.data.assignments import Assignments

DESIGN = replace(SCREEN, d=3, guides=4, idle=18, dim_x=200, batches=1, density=0.2)
NAMES = [f"g{j:02}" for j in range(DESIGN.interventions)]
# A linear map of the factors, which is quick.
QUICK = {"normalize": "counts", "mechanisms": "linear", "max_targets": 1, "random_state": 0}


@pytest.fixture(scope="module")
def world():
    return World.of(jax.random.key(0), DESIGN)


def screen(world, each, rows=6000):
    guides = pd.DataFrame(random_guides(0, rows, len(NAMES), each).toarray(), columns=NAMES)
    return world.rows(0, guides.to_numpy())[0], guides


def mcc(world, model):
    x, z, _ = world.rows(9, np.zeros((2000, len(NAMES))))
    return metrics.mcc(z, model.transform(x))


@pytest.fixture(scope="module")
def pairs(world):
    x, guides = screen(world, 2)
    return CausalRepresentation(**QUICK).fit(x, env=guides), x, guides


@pytest.mark.parametrize("each", [2, 8])
def test_each_effect_is_estimated_given_the_others(world, pairs, each):
    x, guides = screen(world, each)
    model = pairs[0] if each == 2 else CausalRepresentation(**QUICK).fit(x, env=guides)
    assert ("taken to add" in model.diagnostics_.model) == (each == 8)
    assert model.environments_ == NAMES and (model.effects_.rows == guides.sum()).all()
    np.testing.assert_array_equal(model.effects_.q_value < 0.05, world.targets >= 0)
    assert len({*zip(model.targets_.values(), world.targets, strict=True)}) == 4
    assert mcc(world, model) > 0.9
    table = model.differential(x, guides).set_index("intervention")
    idle = table.loc[np.array(NAMES)[world.targets < 0]]
    assert 0.92 < ((idle.low < 0) & (idle.high > 0)).mean() < 0.985
    assert (idle.q_value < 0.05).sum() < 0.05 * (table.q_value < 0.05).sum()


def test_the_model_of_a_table_is_stored_whole(world, pairs, tmp_path):
    model, x, guides = pairs
    model.save(tmp_path / "model")
    copy, both = load(tmp_path / "model"), [NAMES[(world.targets == j).argmax()] for j in (0, 1)]
    pd.testing.assert_frame_equal(copy.effects_, model.effects_)
    pd.testing.assert_frame_equal(copy.predict_change(both), model.predict_change(both))
    np.testing.assert_array_equal(copy.log_odds(x[:9]), model.log_odds(x[:9]))
    chance, hit = copy.responded(x, guides), guides.to_numpy() @ (world.targets >= 0) > 0
    assert not chance[~hit].any() and 0.7 < chance[hit].mean() < 0.9


@pytest.mark.filterwarnings("ignore::FutureWarning:mudata")
@pytest.mark.parametrize("form", ["sparse", "obsm", "mudata", "labels"])
def test_every_form_of_a_table_gives_the_same_fit(pairs, form):
    model, x, guides = pairs
    cells, guides = anndata.AnnData(x), guides.rename(index=str)
    data, env, more = x, sparse.csr_matrix(guides.to_numpy()), {}
    if form == "obsm":
        cells.obsm["guides"], data, env = guides, cells, "guides"
    elif form == "mudata":
        both = {"rna": cells, "gdo": anndata.AnnData(guides[::-1])}
        data, env = pytest.importorskip("mudata").MuData(both), "gdo"
    elif form == "labels":
        env = ["|".join([*guides.columns[row > 0], "NT"]) for row in guides.to_numpy()]
        more = {"separator": "|", "control": "NT"}
    other = CausalRepresentation(**QUICK | more).fit(data, env=env)
    np.testing.assert_allclose(other.effects_, model.effects_, atol=1e-4)
    np.testing.assert_allclose(other.transform(data), model.transform(x), atol=1e-3)


def test_a_table_with_one_to_a_row_is_its_labels(world):
    env = np.arange(4000) % 8
    x = world.rows(0, np.eye(31)[env, 1:])[0]
    labels = np.array(["control", *NAMES])[env]
    by_labels = CausalRepresentation(control="control", **QUICK).fit(x, labels)
    table = pd.get_dummies(labels)
    for control, own in ((None, table.drop(columns="control")), ("control", table)):
        found = CausalRepresentation(control=control, **QUICK).fit(x, env=own)
        pd.testing.assert_frame_equal(found.effects_, by_labels.effects_)
    with pytest.raises(ValueError, match="Say which label is the control"):
        CausalRepresentation(**QUICK).fit(x, env=table)


def test_a_passenger_that_follows_a_guide_does_not_act(world):
    x, guides = screen(world, 2)
    rng, driver = np.random.default_rng(0), NAMES[(world.targets >= 0).argmax()]
    guides["rider"] = np.where(guides[driver], 0.8, 0.01) > rng.random(len(x))
    guides["rare"] = np.arange(len(x)) < 5
    model = CausalRepresentation(**QUICK).fit(x, env=guides)
    assert model.effects_.q_value["rider"] > 0.05 > model.effects_.q_value[driver]
    assert model.diagnostics_.set_aside == {"rare": 5}


def test_guides_that_only_come_together_are_one_intervention(world, pairs):
    model, x, guides = pairs
    name = NAMES[(world.targets >= 0).argmax()]
    guides = guides.assign(twin=guides[name])
    merged = CausalRepresentation(**QUICK).fit(x, env=guides)
    np.testing.assert_allclose(
        merged.effects_.loc[f"{name}+twin"], model.effects_.loc[name], atol=1e-3
    )
    np.testing.assert_allclose(
        merged.responded(x, guides), model.responded(x, guides.iloc[:, :-1]), atol=0.01
    )
    assert {(name,), ("twin",)} <= set(merged.suggest().interventions)
    with pytest.raises(ValueError, match="never seen alone"):
        merged.predict_change(["twin"])


def test_a_control_that_acts_becomes_an_intervention(world, pairs):
    _, x, guides = pairs
    acting, idle = (
        np.array(NAMES)[own].tolist() for own in (world.targets >= 0, world.targets < 0)
    )
    model = CausalRepresentation(control=[*idle[:6], acting[0]], **QUICK)
    with pytest.warns(UserWarning, match=f"Left out of the control.*{acting[0]}"):
        assert model.fit(x, env=guides).targets_[acting[0]] is not None
    assert set(model.environments_).isdisjoint(idle[:6])


def test_the_command_draws_the_curve_of_a_dose(world, tmp_path):
    rng, chosen = np.random.default_rng(0), [(world.targets == j).argmax() for j in range(3)]
    doses = rng.choice([0.3, 1, 3, 10, 30], (4000, 1)) * np.eye(4)[np.arange(4000) % 4, 1:]
    amounts = np.zeros((4000, len(NAMES)))
    amounts[:, chosen] = doses / (doses + [1, 3, 10])
    table = pd.DataFrame(world.rows(0, amounts)[0]).add_prefix("f")
    table[["drug_a", "drug_<b>", "drug_c"]] = doses
    table.to_csv(data := tmp_path / "wells.csv", index=False)
    flags = ["--normalize=counts", "--interventions=drug_*", "--no_figures", "--n_restarts=1"]
    assert main(["fit", str(data), *flags, "--mechanisms=linear", f"--out={tmp_path}"]) == 0
    assert len(json.loads((tmp_path / "summary.json").read_text())["features"]) == 200
    page = (tmp_path / "report.html").read_text()
    assert page.count('alt="The response to the dose') == 3 and "drug_<b>" not in page
    found = pd.read_csv(tmp_path / "doses.csv").pivot(index="dose", columns="intervention")[
        "fitted"
    ]
    for name, half in {"drug_a": 1, "drug_<b>": 3, "drug_c": 10}.items():
        np.testing.assert_allclose(
            found[name], found.index / (found.index + half) * (30 + half) / 30, atol=0.15
        )
    model = load(path := tmp_path / "model.safetensors")
    full, less = (model.predict_change({"drug_c": dose}).change for dose in (30, 3))
    np.testing.assert_allclose(less, found["drug_c"][3] * full, atol=1e-5)
    assert main(["transform", str(path), str(data), f"--out={tmp_path / 'z.csv'}"]) == 0
    assert (tmp_path / "z.csv").read_text() == (tmp_path / "latents.csv").read_text()


@pytest.mark.filterwarnings("ignore::FutureWarning:mudata")
@pytest.mark.parametrize("name", ["cells.h5ad", "cells.h5mu"])
def test_the_command_reads_a_stored_table(pairs, name, tmp_path):
    model, x, guides = pairs
    cells, guides = anndata.AnnData(sparse.csr_matrix(x)), guides.rename(index=str)
    if name.endswith("mu"):
        both = {"rna": cells, "guides": anndata.AnnData(guides[::-1])}
        cells = pytest.importorskip("mudata").MuData(both)
    else:
        cells.obsm["guides"] = guides
    cells.write(data := tmp_path / name)
    flags = ["--normalize=counts", "--mechanisms=linear", "--max_targets=1", "--n_restarts=1"]
    assert (
        main(["fit", str(data), "--env=guides", *flags, "--no_figures", f"--out={tmp_path}"]) == 0
    )
    stored = tmp_path / "model.safetensors"
    np.testing.assert_allclose(load(stored).effects_, model.effects_, atol=1e-3)
    assert main(["transform", str(stored), str(data), f"--out={tmp_path / 'z.csv'}"]) == 0
    assert pd.read_csv(tmp_path / "z.csv")["environment"][0] == "+".join(
        guides.columns[guides.iloc[0] > 0]
    )


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda t: t.replace(1, -1), "holds -1 in row 0.*not its logarithm"),
        (lambda t: t.replace(1, np.nan), "holds nan in row 0"),
        (lambda t: t.astype(str), "0, 1 or a dose"),
        (lambda t: t.to_numpy()[1:], "rows but env has 5999"),
        (lambda t: t.rename(columns={"g00": "g01"}), "same name"),
        (lambda t: 0 * t, "no intervention"),
        (lambda t: sparse.csr_array((len(t), 20_001)), "takes 1 to 20,000"),
    ],
)
def test_bad_tables_are_refused(pairs, change, message):
    with pytest.raises(ValueError, match=message):
        CausalRepresentation(**QUICK).fit(pairs[1], env=change(pairs[2]))


@pytest.mark.parametrize("seed", range(4))
def test_an_estimate_is_that_of_least_squares_with_the_chosen_ones(seed):
    rng, amounts = np.random.default_rng(seed), random_guides(seed, 400, 12, 3)
    design, y, chosen = rng.normal(size=(400, 2)), rng.normal(size=(400, 3)), np.arange(12) % 3 == 0
    rows = np.flatnonzero(rng.random(400) < 0.8)
    found = Regression(amounts, sparse.csr_array(design), rows, chosen)
    for e, estimate in enumerate(found.fit(y[rows])[0]):
        others = amounts.toarray()[:, chosen & (np.arange(12) != e)]
        terms = np.column_stack([amounts.toarray()[:, e], others, design, np.ones(400)])[rows]
        np.testing.assert_allclose(estimate, np.linalg.lstsq(terms, y[rows])[0][0], atol=1e-9)
        assert found.variance[e] == pytest.approx(np.linalg.inv(terms.T @ terms)[0, 0])
    assert not found.is_open and Regression(amounts, None, rows, chosen | True).is_open


@pytest.mark.parametrize("seed", range(4))
def test_a_curve_is_recovered(seed):
    rng = np.random.default_rng(seed)
    doses, half, slope = rng.lognormal(0, 1.5, 3000), rng.lognormal(), rng.uniform(0.7, 3)
    true = 1 / (1 + (half / doses) ** slope)
    found = Dose.fit("a", doses, 3 * true + rng.normal(size=3000))
    assert np.abs(found.amount(doses) - true / true.max()).mean() < 0.04


def test_a_pattern_for_the_control_takes_in_no_guide_beside_it():
    found = Assignments.of(["NT1+A", "NT1+NT2", "A + B", "NT2"], "NT*", "+", 4)
    assert found.labels().tolist() == ["A", "NT1", "A+B", "NT2"]
