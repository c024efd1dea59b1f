"""A fitted model on new batches, new labels and fewer features."""

import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy_screen import CONTROL, ScreenDesign, simulate_screen

from crl_jax import CausalRepresentation, load, metrics
from crl_jax.cli import main

GENES = np.array([f"gene_{j}" for j in range(300)])
THERE = GENES[np.arange(300) % 10 > 0]


@pytest.fixture(scope="module")
def lanes():
    """A model of two lanes without two guides, and the third lane with all."""
    cells = simulate_screen(0, ScreenDesign(d=3, guides=2, idle=2, genes=300, cells=900))
    table, lane = (
        pd.DataFrame(cells.counts.toarray(), columns=GENES),
        pd.DataFrame({"lane": cells.batch}),
    )
    unseen = [next(g for g, own in cells.targets.items() if own == j) for j in (0, None)]
    new, model = (
        cells.batch == "lane_2",
        CausalRepresentation(control=CONTROL, normalize="counts", random_state=0),
    )
    old = ~new & ~np.isin(cells.guide, unseen)
    model.fit(table[old], cells.guide[old], covariates=lane[old])
    return model, table, lane, cells, new, unseen


@pytest.fixture(scope="module")
def adapted(lanes):
    model, table, lane, cells, new, _ = lanes
    with pytest.warns(UserWarning, match="30 absent.*reliability falls"):
        return model.adapt(table[THERE][new], cells.guide[new], covariates=lane[new])


def test_a_new_lane_without_some_genes_is_read_as_the_old_ones(lanes, adapted):
    model, table, lane, cells, new, _ = lanes
    z, control = adapted.transform(table[THERE], covariates=lane), cells.guide == CONTROL
    for rows in (new, ~new):
        assert np.abs(z[rows & control].mean(0)).max() < 0.1
        assert metrics.mcc(cells.z[rows & control], z[rows & control]) > 0.92
    whole = model.transform(table[~new], covariates=lane[~new])
    before, after = (np.array(list(m.diagnostics_.reliability.values())) for m in (model, adapted))
    kept = np.corrcoef(whole.T, z[~new].T).diagonal(3)
    assert (after < before).all() and np.abs(after / before - kept).max() < 0.01
    with pytest.raises(ValueError, match="lane_2.*Call adapt"):
        model.transform(table[new], covariates=lane[new])


def test_it_takes_and_gives_these_features_only(lanes, adapted, tmp_path):
    _, table, lane, _, _, unseen = lanes
    x, lane = table[THERE][:50], lane[:50]
    z = adapted.transform(x, covariates=lane)
    assert list(adapted.feature_names_in_) == list(adapted.loadings_.index) == list(THERE)
    assert list(adapted.predict_change(unseen[:1]).index) == list(THERE)
    assert adapted.sample(5, unseen[:1]).shape[1] == adapted.inverse_transform(z).shape[1] == 270
    function = adapted.transform_function()
    traced = jax.jit(lambda x, c: function(x, c))(x.to_numpy(), function.encode_covariates(lane))
    np.testing.assert_allclose(traced, z, atol=2e-3)
    adapted.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(adapted))):
        np.testing.assert_array_equal(copy.transform(table[:50], covariates=lane), z)
        pd.testing.assert_frame_equal(
            copy.predict_change(unseen[:1]), adapted.predict_change(unseen[:1])
        )


def test_new_labels_are_scored_against_the_old_latents(lanes, adapted):
    model, table, lane, cells, new, (acting, idle) = lanes
    (fellow,) = (g for g, j in cells.targets.items() if j == 0 and g != acting)
    assert adapted.targets_[acting] == model.targets_[fellow] and adapted.targets_[idle] is None
    assert adapted.effects_.q_value[acting] < 1e-6 and adapted.effects_.q_value[idle] > 0.05
    pd.testing.assert_frame_equal(adapted.effects_.loc[model.environments_], model.effects_)
    assert acting not in model.environments_ and adapted.latent_names_ == model.latent_names_
    own = new & (cells.guide == acting)
    chance = adapted.responded(table[own], cells.guide[own], covariates=lane[own])
    assert (
        metrics.area_under_curve(chance[cells.responded[own]], chance[~cells.responded[own]]) > 0.85
    )
    seen = model.differential(table[~new], cells.guide[~new], covariates=lane[~new])
    seen = seen.query("intervention == @acting").set_index("feature").change
    assert adapted.predict_change([acting]).change.corr(seen) > 0.9


def test_dead_features_count_as_missing(model, table):
    x, env = table
    dead, whole = x.assign(f3=0.0, f7=np.nan), model.transform(x)
    with pytest.warns(UserWarning, match="one value in every row.*'f3', 'f7'"):
        z = model.transform(dead)
    # A few rows are taken as they come.
    with pytest.warns(UserWarning, match="far outside"):
        filled = np.vstack([model.transform(dead.fillna(0)[i : i + 9]) for i in range(0, 90, 9)])
    assert np.abs(z - whole).mean() < min(0.15, np.abs(filled - whole[:90]).mean() / 2)
    with pytest.warns(UserWarning, match="2 dead"):
        again = model.adapt(dead, env)
    with warnings.catch_warnings(action="error"):
        assert np.abs(again.transform(dead) - whole).mean() < 0.15
    with pytest.raises(ValueError, match="too few"):
        model.adapt(x[["f0", "f1"]], env)


def test_without_covariates_the_new_rows_are_one_batch(model, table):
    x, env = table
    moved = x + 0.5 * x.std() * np.random.default_rng(0).normal(size=12)
    assert np.abs(model.adapt(moved, env).transform(moved) - model.transform(x)).max() < 0.01
    lane = pd.DataFrame({"lane": ["a"] * len(x) + ["b"] * len(x)})
    both = model.adapt(rows := np.vstack([x, moved]), np.tile(env, 2), covariates=lane)
    first, second = np.split(both.transform(rows, covariates=lane), 2)
    assert np.abs(first - second).max() < 0.01
    with pytest.raises(ValueError, match="has 0 control rows.*'untreated'"):
        model.adapt(moved[env != "untreated"], env[env != "untreated"])
    with pytest.raises(ValueError, match="pass env="):
        model.adapt(moved)


def test_the_command_adapts_where_the_file_has_controls(lanes, adapted, tmp_path, capsys):
    model, table, lane, cells, new, _ = lanes
    model.save(tmp_path / "model")
    rows = table[new].join(lane).assign(env=cells.guide[new])

    def run(frame):
        frame.to_parquet(tmp_path / "new.parquet", index=False)
        paths = [str(tmp_path / name) for name in ("model", "new.parquet")]
        return main(["transform", *paths, f"--out={tmp_path / 'z.csv'}"]), capsys.readouterr().err

    fewer = rows[[*THERE, "lane", "env"]]
    for frame, lack in ((rows, "'lane_2', which was not seen"), (fewer, "no column 'gene_0'")):
        code, error = run(frame.query("env != @CONTROL"))
        assert code == 2 and lack in error and "rows of the control, 'control'" in error
    code, said = run(fewer)
    assert code == 0 and "Adapting" in said and "30 absent" in said
    z = adapted.transform(fewer, covariates=lane[new])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "z.csv").iloc[:, 1:], z, atol=1e-3)
