"""The bench: methods of any kind, stored runs, scores and the table."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.decomposition import PCA, FastICA

from crl_jax import CausalRepresentation, Config, bench, metrics
from crl_jax.bench.ceiling import ceiling
from crl_jax.bench.dataset import simulated
from crl_jax.bench.fingerprints import fingerprint
from crl_jax.bench.rivals import plain_features
from crl_jax.bench.suites import NAMES, find_worlds
from crl_jax.cli import main
from crl_jax.recipes import RECIPES
from crl_jax.simulate import Design
from crl_jax.support.results import Results

LINEAR = Design(d=4, dim_x=12, n=20_000, n_test=2000, mixing="linear", new_variance=(4.0, 6.0))
SUITE = {"lin_1": LINEAR}
CALLS = []


class Oracle:
    """Knows the truth of `LINEAR` for the seed 0, and gives it back in another order."""

    def __init__(self, d, turned=False):
        self.order, self.turned = np.roll(np.arange(d), 1), turned

    def fit(self, X):
        data = simulated(LINEAR, 0)
        CALLS.append(self.turned)
        self.slopes = np.linalg.lstsq(X, data.rows.z)[0][:, self.order]
        graph = data.adjacency[np.ix_(self.order, self.order)]
        self.adjacency_ = graph.T if self.turned else graph

    def transform(self, X):
        return X @ self.slopes


@pytest.fixture(scope="module")
def table():
    methods = {"ours_$": "linear", "lscale": "lscale", "ica": lambda d: FastICA(d), "pca": PCA(2)}
    return bench.run(methods, SUITE, range(4))


def test_any_kind_of_method_gets_a_row_and_the_linear_rival_solves_a_linear_world(table):
    assert len(table) == 16 and table.groupby("method")["seed"].apply(list)["ica"] == [0, 1, 2, 3]
    means = table.groupby("method")[["mcc", "shd", "latents", "ceiling"]].mean()
    assert means["mcc"]["lscale"] > 0.99 and means["shd"]["lscale"] <= 0.5
    assert means["mcc"]["pca"] < 0.5 < means["mcc"]["ica"] < 0.9 and np.isnan(means["shd"]["ica"])
    assert means["latents"].tolist() == [4, 4, 4, 2] and (means["ceiling"] > 0.9999).all()
    assert table["verdict"].notna().tolist() == (table["method"] == "ours_$").tolist()


def test_a_graph_is_scored_after_matching_and_stored_fits_are_not_run_again(tmp_path):
    def run(**more):
        CALLS.clear()
        return bench.run({"right": Oracle} | more, SUITE, [0], out=tmp_path)

    first = run(other=lambda d: Oracle(d, turned=True))
    edges = np.count_nonzero(simulated(LINEAR, 0).adjacency)
    assert first["shd"].tolist() == [0, 2 * edges] and first["mcc"].min() > 0.9999
    assert (first["solved"].tolist(), first["wrong"].tolist()) == ([True, False], [False, True])
    pd.testing.assert_frame_equal(run(other=lambda d: Oracle(d, turned=True)), first)
    assert CALLS == []
    # The same label, for another method.
    assert run(other=lambda d: Oracle(d))["shd"].tolist() == [0, 0] and CALLS == [False]
    with Results.locked(tmp_path), pytest.raises(ValueError, match="Another process"):
        run()


def test_an_edit_to_a_class_or_a_recipe_changes_its_fingerprint():
    def made(number):
        names = {"__name__": "notebook", "RECIPES": RECIPES}
        exec(f"class Mine:\n def fit(self, X): return [{number} for _ in X]", names)
        exec(f"mine = RECIPES['hybrid'].with_term('w', lambda *_: {number}, 1.0)", names)
        return fingerprint(names["Mine"]()), fingerprint(CausalRepresentation(method=names["mine"]))

    assert made(1) == made(1) and not set(made(1)) & set(made(2))


def test_the_bench_makes_the_estimators_own_fit_of_a_screen():
    design = bench.designs("quick")["small_screen"]
    (fit,) = bench.run("hybrid", "quick", [3], worlds=["small_screen"]).itertuples()
    data, model = simulated(design, 3), CausalRepresentation(normalize="counts", random_state=3)
    model.fit(data.rows.x, data.env, covariates=data.rows.batch.astype(str))
    z = model.transform(data.test.x, covariates=data.test.batch.astype(str))
    assert fit.mcc == pytest.approx(metrics.mcc(data.test.z, z)) and fit.ceiling > fit.mcc > 0.85
    assert fit.responders > 0.85 and fit.false_discoveries == 0 == fit.wrong_targets


def test_networks_of_several_seeds_train_in_one_batch(monkeypatch):
    sizes, train = [], sys.modules["crl_jax.fitting.scheduler"].train_batch
    monkeypatch.setattr("crl_jax.fitting.batching.runs_per_device", lambda *_: 2)
    monkeypatch.setattr(
        "crl_jax.fitting.scheduler.train_batch", lambda *a: sizes.append(len(a[0])) or train(*a)
    )
    model = CausalRepresentation(method="vae", config=Config(steps=200))
    found = bench.run({"vae": model}, {"w": Design(d=2, dim_x=6, n=200, mixing="linear")}, [0, 1])
    assert sizes == [2] and found["r2"].min() > 0.5 and not hasattr(model, "adjacency_")


def test_a_method_that_refuses_scores_nothing_and_is_named():
    with pytest.warns(UserWarning, match="1 fits of 'wide' raised.*n_components"):
        (fit,) = bench.run({"wide": PCA(50)}, SUITE, [0]).itertuples()
    assert (fit.mcc, fit.solved, fit.wrong) == (0, False, True)


def test_the_ceiling_is_the_best_possible_correlation_and_rivals_get_no_batches():
    design = Design(d=3, dim_x=6, n=6000, mixing="linear", noise=1.0, batches=3)
    data = simulated(design, 0)
    x, scored = plain_features(data)
    clean = simulated(Design(**vars(design) | {"batches": 1}), 0)
    assert (scored - clean.test.x).std(0).max() < 0.08 * clean.test.x.std(0).min()
    z = clean.test.z
    best = metrics.mcc(z, clean.test.x @ np.linalg.lstsq(clean.test.x, z)[0])
    assert ceiling(data) == pytest.approx(best, abs=0.01) and best < 0.9
    few = np.arange(0, len(x), 12)
    noise = data.rows.take(few)._replace(x=np.random.default_rng(0).normal(size=(len(few), 200)))
    assert ceiling(data._replace(rows=noise, env=data.env[few], fresh=None)) < 0.12


def test_intervals_are_paired_over_seeds(table):
    both = pd.concat([table, table.assign(world="other", mcc=table["mcc"] ** 2)])
    summary = bench.summarise(both, against="ica")
    means = both.pivot_table("mcc", "seed", "method")
    wanted = stats.ttest_rel(means["pca"], means["ica"]).confidence_interval()
    assert tuple(summary.loc["pca", ["mcc_low", "mcc_high"]]) == pytest.approx(wanted)
    assert np.isnan(summary["mcc_difference"]["ica"]) and summary["fits"].tolist() == [8] * 4
    flagged = table.assign(
        wrong=table["seed"] < 2, verdict=table["verdict"].where(table["seed"] != 1, "ok")
    )
    flagged.loc[flagged["seed"] == 0, "verdict"] = "doubtful"
    assert bench.summarise(flagged)["wrong_ok"].tolist() == [0.25] * 4


def test_labels_stay_text_in_latex_markdown_and_the_figure(table, tmp_path):
    summary = bench.summarise(table.replace({"method": {"pca": "a|$\\b$<i>"}}), by="world")
    latex, text = summary.to_latex(caption="Ours"), summary.to_markdown()
    assert r"lin\_1 & ours\_\$ & 4 &" in latex and r"100\%" in latex and "nan" not in latex.lower()
    assert "_" not in latex.replace(r"\_", "") and r"\caption{Ours}" in latex
    assert r"a\|$\\b$\<i>" in text and len(text.splitlines()) == 6
    assert f"[{summary['mcc_low'].iloc[2]:+.3f}, " in text
    assert "Solved" in summary[["mcc", "solved"]].to_markdown()
    figure = bench.plot(table.replace({"method": {"pca": "$\\b$"}, "world": {"lin_1": "$\\c$"}}))
    figure.savefig(tmp_path / "figure.png")
    assert figure.legends[0].get_texts()[-1].get_text() == "$\\b$"


def test_random_troubles_are_independent_and_every_latent_is_hit():
    designs = pd.DataFrame(vars(bench.designs("random", seed)["random"]) for seed in range(1500))
    has = designs[["depth", "escape", "hits", "curves", "batches", "noise"]].fillna(0)
    has = has != [0, 0, 1, "none", 1, 0]
    assert has.mean().between(0.16, 0.34).all() and np.abs(has.corr() - np.eye(6)).max(None) < 0.09
    assert set(designs["intervention"]) == {"perfect"} and not designs["unhit"].any()
    names = [name for suite in NAMES[:-1] for name in bench.designs(suite)]
    assert len(names) == len(set(names))


def test_outside_skips_what_is_not_there(tmp_path):
    pytest.importorskip("causalchamber")
    with pytest.warns(UserWarning, match="skips real_chain .*harissa .*light_tunnel"):
        (fit,) = bench.run("lscale", "outside", [0], data=tmp_path).itertuples()
    assert (fit.world, fit.d) == ("chamber", 5) and fit.ceiling > 0.999


def test_outside_has_the_published_ceilings(real_data):
    worlds = {name: world for (_, name), world in find_worlds("outside", real_data).items()}
    for name, linear in {"real_chain": 0.92, "harissa": 0.815, "light_tunnel": 0.8}.items():
        assert ceiling(worlds[name].of_seed(0)) == pytest.approx(linear, abs=0.04)


def test_the_command_writes_every_form(tmp_path, capsys):
    flags = ["--world=small_noisy", "--method=pca,=x=test_bench:PCA", "--seeds=2"]
    assert main(["bench", *flags, "--against==x", f"--out={tmp_path}"]) == 0
    assert "| small_noisy | pca" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "fits.csv")["method"].tolist() == ["pca", "'=x"] * 2
    assert json.loads((tmp_path / "results.jsonl").read_text().splitlines()[0])["mcc"] > 0.3
    assert all((tmp_path / f"summary.{kind}").stat().st_size for kind in ("md", "tex", "png"))
    assert main(["bench", "--suite=nope"]) == 2 and "suite must be" in capsys.readouterr().err


@pytest.mark.parametrize(
    "bad, message",
    [
        ({"methods": {"a": "nope"}}, "method must be"),
        ({"methods": {"a": 3}}, "fit and transform"),
        ({"methods": [PCA]}, "a dict"),
        ({"seeds": 5}, r"range\(5\)"),
        ({"worlds": ["nope"]}, "world must be"),
        ({"data": "."}, "outside"),
        ({"suite": {"a": 1}}, "Design"),
    ],
)
def test_bad_arguments_are_named_before_any_fit(bad, message):
    with pytest.raises(ValueError, match=message):
        bench.run(**{"methods": "hybrid"} | bad)
