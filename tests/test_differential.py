"""Changes of features, intervals, guides and genes, and the figures of them."""

import io
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from crl_jax import CausalRepresentation, plot
from crl_jax.analysis import differential, effects
from crl_jax.analysis.contrasts import Differences, Ratios
from crl_jax.analysis.intervals import intervals
from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import index_environments
from crl_jax.infer.moments import Moments


def counts_of(rng, rates, depth):
    size = depth * rng.lognormal(0, 0.4, len(rates))
    return rng.poisson(size[:, None] * np.exp(rates + rng.normal(0, 0.4, rates.shape))), size


def compared(x, env, frame=None, size=None, control=0):
    found = Covariates.fit(frame, len(x))
    design, owners = (found.design(frame, len(x)), found.owners) if found else (None, [])
    kind = Differences if size is None else partial(Ratios, owners=owners)

    def read(at):
        return [(at, x[at], *([] if size is None else [size[at]]))]

    groups = index_environments(env, control, len(x))
    return differential.contrasts(read, kind, groups, design, x.shape)


@pytest.mark.parametrize("depth, n", [(None, 40), (0.3, 100), (3, 40), (50, 200)])
def test_intervals_cover_and_discoveries_are_mostly_true(depth, n, monkeypatch):
    monkeypatch.setattr(differential, "_BLOCK_PAIRS", 1000)
    rng, p = np.random.default_rng(n), 200
    env = np.append(np.zeros(1000, int), np.arange(1, 31).repeat(n))
    true = rng.normal(0, 0.8, (31, p)) * (rng.random((31, p)) < 0.1) * (np.arange(31) > 0)[:, None]
    # Both covariates go with the labels.
    lane = np.where(rng.random(len(env)) < 0.4, env % 3, rng.integers(3, size=len(env)))
    stress = rng.normal(size=len(env)) + 0.7 * (env % 2)
    rates = true[env] + rng.normal(0, 0.4, (3, p))[lane] + np.outer(stress, rng.normal(0, 0.2, p))
    frame = pd.DataFrame({"lane": lane.astype(str), "stress": stress})
    if depth:
        x, size = counts_of(rng, rates + rng.normal(size=p), depth)
        found, true = compared(x, env, frame, size), true / np.log(2)
    else:
        found = compared(1e6 + rates + rng.normal(size=rates.shape), env, frame)
    covered = np.abs(found.change - true[1:]) < differential.REACH * found.error
    assert 0.93 < covered.mean() < 0.97
    seen = differential.q_values(found) < 0.05
    assert seen.sum() > 100 and (true[1:] == 0)[seen].mean() < 0.07


def test_it_finds_as_much_as_a_rank_test():
    rng, env = np.random.default_rng(0), np.append(np.zeros(1000, int), np.arange(1, 9).repeat(150))
    true = np.vstack([np.zeros(300), rng.normal(0, 0.3, (8, 300)) * (rng.random((8, 300)) < 0.3)])
    x, size = counts_of(rng, true[env] + rng.normal(0, 1.2, 300), 2)
    y = x / size[:, None]
    ranks = np.array([stats.mannwhitneyu(y[env == e], y[env == 0]).pvalue for e in range(1, 9)])
    ours, theirs = differential.q_values(compared(x, env, size=size)), differential.rates(ranks)
    assert (ours < 0.05)[true[1:] != 0].sum() >= (theirs < 0.05)[true[1:] != 0].sum() > 100


def test_labels_of_the_control_that_differ_widen_the_errors():
    rng, env = np.random.default_rng(0), np.arange(30).repeat(200)
    x = rng.normal(size=(len(env), 200)) + rng.normal(0, 0.1, (30, 200))[env]
    env, x = env[order := rng.permutation(len(env))], x[order]
    merged = compared(x, np.where(env < 10, 0, env))
    assert (differential.q_values(merged) < 0.05).sum() > 100
    assert (differential.q_values(compared(x, env, control=list(range(10)))) < 0.05).sum() <= 1


def test_a_burst_in_one_row_is_no_discovery():
    rng, env = np.random.default_rng(0), np.append(np.zeros(1000, int), np.ones(50, int))
    x = rng.poisson(0.2, (1050, 5))
    x[-1, 0], x[:, 1] = 300, 0
    found = compared(x, env, size=np.ones(1050))
    assert np.isfinite(found).all() and (differential.q_values(found) > 0.05).all()


def test_the_intervals_of_an_effect_and_of_a_share_cover():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        shift, responds = rng.uniform(2, 4), rng.random(400) < 0.6
        groups = [rng.normal(size=(n, 5)) for n in (2000, 400)]
        groups[1][:, 0] += shift * responds
        moments, extra = Moments.of(groups), 0.24 * shift**2
        found = intervals(moments, effects.sizes(moments), np.array([responds.mean()]))[0]
        true = np.sqrt((0.6 * shift) ** 2 + extra - np.log1p(extra))
        covered.append([found[0] < true < found[1], found[2] < 0.6 < found[3] < found[2] + 0.5])
    assert 0.92 < np.mean(covered, 0)[0] < 0.98 and np.mean(covered, 0)[1] > 0.92


@pytest.fixture(scope="module")
def screen():
    """A and B move programmes, B in one type of cell. C lowers its own gene, and D barely does."""
    rng, p = np.random.default_rng(0), 60
    names = ["NT1", "NT2", "NT3", "A1", "A2", "B1", "B2", "C1", "D1"]
    guide = rng.choice(names, 4500)
    frame = pd.DataFrame(
        {"kind": rng.choice(["T", "$x$"], 4500), "rep": rng.choice([*"abc"], 4500)}
    )
    gene, rates = pd.Series(guide).str[0].to_numpy(), np.zeros((4500, p))
    rates[gene == "A", 4:16], rates[(gene == "B") & (frame.kind == "T"), 20:34] = 1.0, 1.2
    rates[gene == "C", 2], rates[gene == "D", 3] = -2.0, -0.11
    x, size = counts_of(rng, rates, 8)
    x = pd.DataFrame(x, columns=[*"ABCD", *(f"$g{j}$" for j in range(4, p))])
    more, genes = {"covariates": frame, "size": 20 * p * size}, {n: n[0] for n in names[3:]}
    model = CausalRepresentation(control="NT*", normalize="counts", random_state=0)
    return model.fit(x, guide, genes=genes, **more), x, guide, more


def test_programmes_that_never_vary_in_the_control_are_all_found(screen):
    targets = screen[0].targets_
    assert (
        targets["B1"] == targets["B2"]
        and len({targets[g] for g in ("A1", "B1", "C1")} - {None}) == 3
    )


def test_the_table_has_fold_changes_by_level_and_replicate(screen):
    model, x, guide, more = screen
    table = model.differential(x, guide, **more)
    assert list(table) == ["intervention", "feature", "change", "low", "high", "q_value"]
    assert table.query("intervention == 'A1'").change[4:16].mean() == pytest.approx(1.44, abs=0.05)
    split = model.differential(x, guide, by="kind", replicates=more["covariates"].rep, **more)
    alone = split[split.only_here]
    true = alone.intervention.isin(["B1", "B2"]) & alone.feature.isin(x.columns[20:34])
    assert true.sum() == 28 and true.mean() >= 0.95 and set((alone := alone[true]).level) == {"T"}
    assert (alone.holds_in == 3).all() and (split.replicates == 3).all()


def test_new_labels_and_batches_are_compared_and_bad_arguments_refused(screen):
    model, x, guide, more = screen
    new = more | {"covariates": more["covariates"].replace("a", "z")}
    renamed = model.differential(
        x, np.char.replace(np.char.replace(guide, "A1", "E"), "3", "2"), **new
    )
    assert renamed.query("intervention == 'E'").q_value[4:16].max() < 1e-9
    for bad, cause in (
        ({"covariates": None}, "'kind' is not given"),
        ({"by": "age"}, "no covariate"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.differential(x, guide, **more | bad)
    for genes, cause in (({"A": "A1"}, "none of the interventions"), (["A"], "must map")):
        with pytest.raises(ValueError, match=cause):
            CausalRepresentation(control="NT*").fit(x, guide, genes=genes)


def test_an_effect_in_one_type_is_not_called_escape(screen):
    reasons = screen[0].diagnostics_.reasons
    assert any("'B1', 'B2' holds where 'kind' is 'T', and not" in reason for reason in reasons)
    assert not any("do not respond" in reason and "'B1'" in reason for reason in reasons)


def test_guides_are_read_by_their_genes(screen):
    model = pickle.loads(pickle.dumps(screen[0]))
    guides = model.guides_
    assert sorted(model.latent_names_) == ["A", "B", "C transcript"]
    assert guides.agreement[["A1", "A2", "B1", "B2"]].min() > 0.95 and np.isnan(guides.agreement.C1)
    assert guides.low.C1 < -2 / np.log(2) < guides.high.C1
    assert guides.q_value.D1 < 0.05 and model.effects_.q_value.D1 < 0.05


def test_the_figures_show_names_as_text(screen, model):
    fitted, x, guide, more = screen
    table = fitted.differential(x, guide, **more)
    assert fitted.loadings_.A.idxmax().startswith("$")
    figures = plot.graph(model), plot.heatmap(fitted), plot.features(fitted), plot.volcano(table)
    for figure, name in zip(
        figures, ["=1+1", "B2", fitted.loadings_.A.idxmax(), "C1"], strict=True
    ):
        figure.savefig(io.BytesIO(), format="svg")
        own = figure.findobj(lambda artist: hasattr(artist, "get_parse_math"))
        assert any(text.get_text() == name and not text.get_parse_math() for text in own)
    with pytest.raises(ValueError, match="no intervention 'Z'"):
        plot.volcano(table, ["Z"])
