import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crl_jax import CausalRepresentation, load
from crl_jax.cli import main
from crl_jax.data.cleaning import clean
from crl_jax.data.environments import index_environments
from crl_jax.data.source import Source
from crl_jax.metrics import mcc

ENV = np.arange(3000) % 4


def rows(seed, p=20):
    """Three factors, shifted by the environment, with a little noise."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(len(ENV), 3)) + 2 * (ENV[:, None] == [1, 2, 3])
    return z @ rng.normal(size=(3, p)) + 0.02 * rng.normal(size=(len(ENV), p)), rng


def cleaned(x, env=ENV, normalize=None, design=None):
    source = Source(x)
    source.design = design
    return clean(source, index_environments(env, 0, len(env)), normalize)


def is_clean(found):
    return not (found.outliers or found.repeated or found.shared)


@pytest.mark.parametrize("seed", range(6))
def test_exactly_the_wild_rows_and_cells_are_found_and_mended(seed):
    x, rng = rows(seed)
    x = x * 10.0 ** rng.integers(-3, 4, 20) + rng.normal(0, 100, 20)
    chosen, columns = rng.choice(len(x), 40, replace=False), rng.integers(0, 20, 30)
    y = x.copy()
    y[chosen[30:]] = rng.choice([-1e9, 1e12, 1e30])
    y[chosen[:30], columns] += (
        rng.choice([-1, 1], 30) * rng.uniform(30, 999, 30) * x.std(0)[columns]
    )
    kept, fences, found = cleaned(y)
    assert set(found.outliers) == {(r, None) for r in chosen[30:]} | set(
        zip(chosen[:30], columns, strict=True)
    )
    assert set(np.concatenate(kept.rows)) == set(range(len(x))) - set(chosen[30:])
    error = (fences.mend(y) - x) / x.std(0)
    assert np.median(np.abs(error[chosen[:30], columns])) < 0.1
    assert not np.delete(error, chosen, 0).any()


@pytest.mark.parametrize("where", [ENV == 2, np.arange(3000) % 3 == 0])
def test_a_code_for_missing_is_wild_however_often_it_stands(where):
    x, _ = rows(0)
    x[where, 4] = -9999
    assert cleaned(x)[2].wild_cells.tolist() == [[i, 4] for i in np.flatnonzero(where)]


@pytest.mark.parametrize(
    "shape",
    [np.sign, np.tanh, np.round, lambda x: np.exp(x / 8), lambda x: np.maximum(x - 4, 0) + 0.0],
)
def test_odd_but_honest_columns_are_left_alone(shape):
    x, _ = rows(1)
    assert is_clean(cleaned(np.hstack([shape(x[:, :10]), x[:, 10:]]))[2])


def test_far_values_that_an_intervention_or_a_batch_makes_are_no_outliers():
    x, rng = rows(2)
    env, batch = np.where(np.arange(3000) < 40, 9, ENV), rng.random(3000) < 0.03
    x[env == 9, :5] += 500
    assert is_clean(cleaned(x, env)[2])
    x[batch] += 300
    assert len(cleaned(x, env)[2].wild_rows) == batch.sum()
    assert is_clean(cleaned(x, env, design=sparse.csr_array(1.0 * batch[:, None]))[2])


@pytest.mark.parametrize("where", [ENV == 2, ENV > 0])
@pytest.mark.parametrize("spread", [0, 5])
def test_rare_responders_are_no_outliers(where, spread):
    x, rng = rows(3)
    on = where & (rng.random(3000) < 0.08)
    x[on, :6] = rng.normal(200, spread, (on.sum(), 6))
    x[4] = -9999
    assert cleaned(x)[2].outliers == [(4, None)]


def test_a_burst_of_garbage_in_one_intervention_is_no_effect():
    x, rng = rows(3)
    burst = np.flatnonzero(ENV == 2)[100:112]
    x[burst] = rng.normal(0, 1e4, (12, 20))
    assert cleaned(x)[2].wild_rows.tolist() == burst.tolist()


def test_rare_responders_are_found_and_a_wild_row_has_no_latents():
    rng, env = np.random.default_rng(0), np.arange(8000) % 5
    z = rng.normal(size=(8000, 3)) + 2 * (env[:, None] == [1, 2, 3])
    x = z @ rng.normal(size=(3, 40)) + 2 * rng.normal(size=(8000, 40))
    on = (env == 4) & (rng.random(8000) < 0.08)
    x[on, :6] += 100
    model = CausalRepresentation(mechanisms="linear", random_state=0).fit(x, env)
    assert not model.diagnostics_.outliers and model.effects_.q_value[4] < 1e-6
    np.testing.assert_allclose(model.effects_.responding, [1, 1, 1, 0.08], atol=0.02)
    np.testing.assert_array_equal((model.responded(x, env) > 0.5)[env == 4], on[env == 4])
    x[1] = 1e6
    for method in (model.transform, model.log_odds, lambda x: model.responded(x, env[:3])):
        with pytest.warns(UserWarning, match="NaN"):
            assert np.isnan(method(x[:3])).reshape(3, -1).all(1).tolist() == [False, True, False]


def test_skewed_values_are_judged_as_they_are_fitted():
    x = np.exp(8 + rows(3)[0] / 4)
    x[7, 3] = -9999
    _, fences, found = cleaned(x, normalize="log")
    assert found.outliers == [(7, 3)] and fences.mend(x).min() > 0


def test_a_wild_image_is_set_aside():
    x = np.random.default_rng(0).random((200, 6, 6, 1), np.float32)
    x[17], x[30, 2, 2] = -9999, 1e6
    assert cleaned(x, ENV[:200])[2].outliers == [(17, None), (30, None)]
    x[1:80:4, 0, 0] += 500
    assert cleaned(x[18:], ENV[18:200])[2].outliers == [(12, None)]


@pytest.mark.parametrize("form", ["table", "counts", "images"])
def test_copies_are_counted_and_left_out(form):
    x, rng = rows(4, 36)
    if form == "counts":
        x = rng.poisson(np.exp(3 + x / 8))
    y = x.copy()
    for own in (np.flatnonzero(e == ENV) for e in (1, 2, 3)):
        y[own] = y[rng.choice(own[:36], len(own))]
    y = {"table": y, "counts": sparse.csr_array(y), "images": y.reshape(-1, 6, 6, 1)}[form]
    kept, _, found = cleaned(y, normalize="counts" if form == "counts" else None)
    assert found.repeated == dict.fromkeys([1, 2, 3], (750, 36))
    assert kept.sizes.tolist() == [750, 36, 36, 36]


@pytest.mark.parametrize("p", [1, 2, 5, 24])
@pytest.mark.parametrize("mean", [0.01, 0.3, 3])
def test_rows_that_are_equal_by_chance_are_no_copies(p, mean):
    x = np.random.default_rng(p).poisson(mean, (3000, p))
    assert is_clean(cleaned(x, normalize="counts")[2])


def test_a_group_of_copies_is_set_aside_and_copies_of_the_control_stay():
    x, _ = rows(5)
    x[ENV == 3], x[np.flatnonzero(ENV == 1)[:100]] = x[3], x[ENV == 0][:100]
    kept, _, found = cleaned(x)
    assert (kept.labels, kept.aside, kept.sizes.tolist()) == ([0, 1, 2], {3: 1}, [750] * 3)
    assert found.shared == 100


def fit(x, env, **more):
    with warnings.catch_warnings(action="ignore"):
        return CausalRepresentation(method="linear", random_state=0).fit(x, env=env, **more)


@pytest.mark.parametrize(
    "distinct, verdict, count", [(40, "doubtful", "2,130"), (20, "failed", "2,190")]
)
def test_the_verdict_counts_the_duplicates(distinct, verdict, count):
    x, _ = rows(6)
    x[ENV > 0] = x[np.arange(3000) % (4 * distinct)][ENV > 0]
    found = fit(x, ENV).diagnostics_
    assert found.claims["effects"] == verdict
    assert any(f"{count} duplicate rows in 1, 2, 3" in reason for reason in found.reasons)


def test_a_code_in_a_covariate_is_named_and_a_skewed_one_is_not():
    x, rng = rows(9)
    frame = pd.DataFrame({"depth": rng.lognormal(8, 1, 3000), "age": rng.normal(50, 9, 3000)})
    frame.loc[77, "age"] = -9999
    found = fit(x, ENV, covariates=frame).diagnostics_
    (said,) = (reason for reason in found.reasons if "outliers" in reason)
    assert "'age'" in said and "-9999 in row 77" in said and found.claims["effects"] == "doubtful"


def test_few_controls_are_named():
    (x, _), kept = rows(7), (ENV > 0) | (np.arange(len(ENV)) < 160)
    found = fit(x[kept], ENV[kept]).diagnostics_
    assert found.verdict != "ok" and any("control has only 40 rows" in r for r in found.reasons)


def test_a_dirty_table_gives_the_clean_fit_and_lists_its_outliers(data, table, model, tmp_path):
    x, env = table[0].copy(), table[1]
    x.iloc[11], x.iloc[4000, 3] = -9999, 1e4
    with pytest.warns(UserWarning, match="outliers"):
        found = CausalRepresentation(control="untreated", random_state=0).fit(x, env=env)
    said = found.diagnostics_
    assert said.verdict == model.diagnostics_.verdict == "ok"
    assert said.outliers == [(11, None), (4000, 3)]
    assert any("row 4000, column 'f3'" in reason for reason in said.reasons)
    found.save(tmp_path / "model.safetensors")
    for same in (found, load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(found))):
        assert same.diagnostics_ == said
        with pytest.warns(UserWarning, match="2 of 8,000 rows have values far outside.*are NaN"):
            z = same.transform(x)
        assert np.flatnonzero(np.isnan(z).any(1)).tolist() == [11] and np.isnan(z[11]).all()
        assert mcc(*(np.delete(one, 11, 0) for one in (data.z.reshape(-1, 3), z))) > 0.98


@pytest.mark.parametrize(
    "change",
    [
        lambda x: 1000 * x,
        lambda x: x / 1000,
        lambda x: 1.8 * x + 32,
        lambda x: np.log1p(x + 1),
        lambda x: x[:, ::-1],
        lambda x: 50 * x[:1],
    ],
)
def test_rows_in_other_units_get_a_warning(change, data, model):
    with pytest.warns(UserWarning, match="far outside"):
        model.transform(change(np.asarray(data.x_test)))


def test_rows_like_the_fitted_ones_get_none(data, model):
    with warnings.catch_warnings(action="error"):
        for x in (data.x_test, data.x_test[:1], *data.x, model.sample(200, random_state=0)):
            assert np.isfinite(model.transform(np.asarray(x))).all()


def test_the_command_reports_on_a_table_with_outliers_and_a_group_of_copies(tmp_path, capsys):
    x, _ = rows(8, 6)
    x[ENV == 3], x[10] = x[3], -9999
    pd.DataFrame(x).add_prefix("f").assign(env=ENV).to_csv(tmp_path / "data.csv", index=False)
    flags = ["--control=0", "--method=linear", f"--out={tmp_path / 'fit'}"]
    assert main(["fit", str(tmp_path / "data.csv"), *flags]) == 0
    found = json.loads((tmp_path / "fit/summary.json").read_text())
    assert (found["outliers"], found["set_aside"]) == ([[10, None]], {"3": 1})
    assert "749 duplicate rows" in capsys.readouterr().out
    assert "Set aside as outliers" in (tmp_path / "fit/report.html").read_text()
    assert len(pd.read_csv(tmp_path / "fit/latents.csv")) == len(x)
