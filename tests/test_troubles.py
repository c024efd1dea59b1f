"""Each trouble of the simulator, against a closed form or NumPy."""

import inspect
from dataclasses import replace
from pathlib import Path

import jax
import networkx as nx
import numpy as np
import pytest
from numpy_screen import CONTROL, ScreenDesign, simulate_screen
from scipy import stats
from worlds import compiled, truth_of

from crl_jax import bench
from crl_jax.simulate import Design, moments, random_mixing, simulate
from crl_jax.simulate.measurement import poisson_quantile

BASE = {"d": 4, "dim_x": 8, "n": 20_000, "n_test": 10, "mixing": "linear"}
SMALL = {"d": 4, "dim_x": 8, "n": 6, "n_test": 3}
RELEASED = [
    {"noise": 0.3, "n_context": 2, "mixing": "waves", "noise_law": "student"},
    {"mixing": "bumps", "intervention": "shift", "targets": (0, (1, 2), -1), "curves": "additive"},
    {"intervention": "imperfect", "hits": 2},
]
_simulate = compiled(inspect.unwrap(simulate), static_argnums=1)


def drawn(seed=0, **settings):
    return jax.device_get(_simulate(jax.random.key(seed), Design(**BASE | settings)))


def noise_of(data, e):
    """The standardised noise terms that the equations of environment `e` leave of its latents."""
    scm = data.truth.scm(e)
    return (data.z[e] - data.z[e] @ scm.adjacency - scm.mean) / scm.variance**0.5


@pytest.mark.parametrize("case", range(len(RELEASED)))
def test_a_released_design_gives_the_data_that_it_gave(case):
    """The file was written by the simulator of 09545e8."""
    data = _simulate(jax.random.key(case), Design(**SMALL | RELEASED[case]))
    with np.load(Path(__file__).parent / "fixtures" / "simulated.npz") as stored:
        for i, leaf in enumerate(jax.tree.leaves(data._replace(mixing=None))):
            np.testing.assert_allclose(leaf, stored[f"{case}_{i}"], atol=1e-5)


def test_kinds_are_dealt_to_guides_beside_idle_ones_and_a_latent_that_nothing_hits():
    kinds = "perfect", "soft", "shift", "do"
    design = Design(d=5, degree=2.0, unhit=1, guides=2, idle=3, intervention=kinds)
    truth = truth_of(0, design)
    assert sorted(truth.targets) == [-1] * 3 + [0, 0, 1, 1, 2, 2, 3, 3]
    for e, target in enumerate(truth.targets, 1):
        scm, control, scale = truth.scm(e), truth.scm(0), np.ones(5)
        if target >= 0:
            scale[target], own = (0, 0.5, 1, 0)[target], scm.variance[target]
            assert (own == control.variance[target], own == 0) == (target == 2, target == 3)
        np.testing.assert_array_equal(scm.adjacency, control.adjacency * scale)
        assert np.flatnonzero(scm.mean).tolist() == [target][: int(target >= 0)]


def test_escapers_are_controls_and_groups_have_their_sizes():
    data = drawn(escape=0.3, idle=1, imbalance=0.8, n_control=45_000)
    (x, env), z, responded = data.table(), data.rows(data.z), data.rows(data.responded)
    sizes = np.bincount(env)
    assert sizes[0] == 45_000 and sizes[1:].min() >= 4000 and np.ptp(sizes[1:]) > 2000
    assert len(np.unique(x, axis=0)) == len(x) and not responded[env == 0].any()
    np.testing.assert_allclose(x, data.mixing(z), atol=1e-4)
    for e, target in enumerate(data.truth.targets, 1):
        assert responded[env == e].mean() == pytest.approx(0.7 * (target >= 0), abs=0.03)
        for took_hold in np.unique(responded[env == e]):
            own, scm = z[(env == e) & (responded == took_hold)], data.truth.scm(e * took_hold)
            mean = np.linalg.solve(np.eye(4) - scm.adjacency.T, scm.mean)
            assert (np.abs(own.mean(0) - mean) < 4.5 * stats.sem(own)).all()


def test_feedback_closes_a_stable_loop_in_every_graph():
    design = Design(d=4, degree=0.4, feedback=0.9)
    for seed in range(30):
        graph = truth_of(seed, design).adjacency
        assert not nx.is_directed_acyclic_graph(nx.DiGraph(graph != 0)) and not graph.trace()
        assert np.abs(np.linalg.eigvals(np.abs(graph))).max() < 0.96
    effects, scm = np.linalg.inv(np.eye(4) - graph), truth_of(seed, design).scm(0)
    np.testing.assert_allclose(moments(scm)[1], effects.T * scm.variance @ effects, atol=1e-3)


@pytest.mark.parametrize("curves", ["none", "additive"])
def test_rows_with_feedback_are_equilibria(curves):
    data = drawn(feedback=0.6, curves=curves, n=4000)
    for e, z in enumerate(data.z):
        scm = data.truth.scm(e)
        given = z @ scm.adjacency if curves == "none" else scm.curves(scm.adjacency, z)
        noise = (z - given - scm.mean) / scm.variance**0.5
        np.testing.assert_allclose(noise.T @ noise / len(z), np.eye(4), atol=0.09)


def test_a_hidden_cause_and_dependent_rows_have_their_correlations():
    data = drawn(confounding=0.6, autocorrelation=0.7)
    for e in range(5):
        noise, spared = noise_of(data, e), np.arange(4) != [-1, *data.truth.targets][e]
        wanted = np.where(np.eye(4), 1, 0.36 * np.outer(spared, spared))
        for lag in (0, 1, 3):
            found = noise[lag:].T @ noise[: len(noise) - lag] / len(noise)
            np.testing.assert_allclose(found, 0.7**lag * wanted, atol=0.07)


def test_heteroscedastic_noise_follows_the_parents():
    data = drawn(heteroscedasticity=0.6)
    noise = noise_of(data, 0) / (1 + 0.6 * np.tanh(data.z[0] @ data.truth.adjacency))
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(noise_of(data, 0).ravel(), "norm").pvalue < 1e-6


@pytest.mark.parametrize("fold, function", [("abs", np.abs), ("square", lambda z: z**2 / 3)])
def test_a_fold_a_gain_and_a_condition_come_before_the_mixing(fold, function):
    plain, data = drawn(n=50), drawn(n=50, fold=fold, gain=2.0, condition=30.0)
    np.testing.assert_array_equal(plain.z, data.z)
    seen, weights = np.c_[function(data.z[0, :, 0]), data.z[0, :, 1:]], plain.mixing(np.eye(4))
    matrix, residual, *_ = np.linalg.lstsq(seen, data.x[0] @ np.linalg.pinv(weights))
    lengths = np.linalg.svd(matrix)[1]
    assert residual.max() < 1e-6 and lengths[0] / lengths[-1] == pytest.approx(30, rel=1e-3)
    assert (lengths**2).mean() == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize(
    "kind, spread, function",
    [
        ("saturating", 1, lambda u: 2 * np.tanh(u / 2)),
        ("multiplicative", 0.5, lambda u: u * np.roll(u, 1, 1)),
        ("exponential", 0.3, np.exp),
        ("peaked", 1.5, lambda u: np.exp(-(u**2) / 2)),
        ("switches", 10, lambda u: 1 / (1 + np.exp(-u))),
    ],
)
def test_a_mixing_has_its_form_and_its_sparse_loadings(kind, spread, function):
    mixing = compiled(lambda key: random_mixing(key, kind, 5, 2000, 0.2))(jax.random.key(0))
    (weights, offsets), z = jax.device_get(mixing.args[0]), np.random.default_rng(0).random((3, 5))
    assert (weights != 0).mean() == pytest.approx(0.2, abs=0.02)
    assert (weights**2).sum(0).mean() == pytest.approx(spread**2, rel=0.15)
    np.testing.assert_allclose(mixing(z), function(z @ weights + offsets), atol=1e-4)


def test_batches_add_offsets_and_are_unevenly_shared():
    data = drawn(batches=3, dim_x=400, n=1000)
    left = (data.x - data.mixing(data.z)) / data.mixing(data.z[0]).std(0)
    offsets = np.array([left[data.batch == b][0] for b in range(3)])
    np.testing.assert_allclose(left, offsets[data.batch], atol=1e-3)
    assert offsets.std() == pytest.approx(0.5, abs=0.05)
    assert stats.chi2_contingency([np.bincount(own) for own in data.batch]).pvalue < 1e-6


def test_counts_have_their_depth_their_rates_and_their_dispersion():
    data = drawn(depth=20_000.0, signal=0.3, dim_x=100, n=3000)
    x, mixed = data.x[0], np.asarray(data.mixing(data.z[0]))
    totals = np.log(x.sum(1))
    assert (np.median(totals), totals.std()) == pytest.approx((np.log(20_000), 0.4), abs=0.04)
    change = np.exp(0.3 * (mixed - mixed.mean(0)) / mixed.var(0).mean() ** 0.5)
    mean = change
    for _ in range(20):
        mean = mean * x.sum(0) / mean.sum(0)
        mean = mean * (x.sum(1) / mean.sum(1))[:, None]
    dispersion = (((x - mean) ** 2 - mean) / mean**2).mean(0)[x.mean(0) > 20]
    assert dispersion.min() > 0.8 / 30 and dispersion.max() < 1.3 / 5
    assert np.median(dispersion) == pytest.approx(1 / 17.5, rel=0.3)
    assert (x == x.round()).all()


def test_poisson_counts_are_scipys():
    rng = np.random.default_rng(0)
    chances, rates = rng.uniform(2e-6, 1 - 2e-6, (2, 50_000)), np.geomspace(1e-3, 1e4, 50_000)
    rates = np.array([rates, rng.uniform(9, 13, 50_000)])
    off = compiled(poisson_quantile)(chances, rates) - stats.poisson.ppf(chances, rates)
    assert np.abs(off).max() <= 1 and (off != 0).mean(1).max() < 1e-3


def test_glitches_come_at_their_rates_and_spare_the_test_rows():
    clean, data = drawn(), drawn(sentinels=0.01, outliers=0.02, duplicates=0.75)
    np.testing.assert_array_equal(data.x_test, clean.x_test)
    coded, moves = (data.x[0] == -9999).all(1), (data.x[0] - clean.x[0]) / clean.x[0].std(0)
    wild = np.abs(moves[~coded][np.abs(moves[~coded]) > 1e-3])
    assert (coded.mean(), wild.size / moves.size) == pytest.approx((0.01, 0.02), abs=0.003)
    assert 28 < wild.min() < wild.max() < 3200
    assert [len(np.unique(z, axis=0)) for z in data.z] == [20_000, *[5000] * 4]


def test_the_screen_is_like_the_one_in_numpy():
    def figures(x, control):
        x = x[control]
        scaled = x / x.sum(1)[:, None]
        logs = np.log1p(3000 * scaled)
        signal = np.linalg.eigvalsh(np.corrcoef(logs.T))[-11:].sum()
        return np.median(x.sum(1)), (x == 0).mean(), logs.std(0).mean(), signal

    design = replace(bench.designs("screens")["screen"], guides=1, idle=0, n=50, n_control=1000)
    ours, theirs = [], []
    for seed in range(6):
        x, env = _simulate(jax.random.key(seed), replace(design, n_test=1)).table()
        ours.append(figures(x, env == 0))
        other = simulate_screen(seed, ScreenDesign(guides=1, idle=0, cells=10, controls=1000))
        theirs.append(figures(other.counts.toarray(), other.guide == CONTROL))
    np.testing.assert_allclose(np.mean(ours, 0), np.mean(theirs, 0), rtol=0.12)


def test_every_trouble_at_once_runs_under_vmap():
    design = Design(
        **SMALL | {"n": 40}, mixing="multiplicative", density=0.5, condition=5.0, fold="abs",
        hits=2, unhit=1, guides=2, idle=1, intervention=("soft", "do", "perfect"), escape=0.2,
        curves="additive", noise_law="exponential", feedback=0.4, confounding=0.3, n_context=1,
        autocorrelation=0.5, heteroscedasticity=0.3, n_control=90, imbalance=0.5, batches=2,
        noise=0.2, depth=200.0, duplicates=0.1,
    )  # fmt: skip
    keys = jax.random.split(jax.random.key(0), 3)
    batch = compiled(jax.vmap(lambda key: inspect.unwrap(simulate)(key, design)))(keys)
    one = _simulate(keys[2], design)
    assert batch.x.shape == (3, 16, 40, 8) and np.isfinite(batch.z).all() and (batch.x >= 0).all()
    np.testing.assert_allclose(batch.z[2], one.z, atol=1e-4)
    assert (batch.x[2] == one.x).mean() > 0.99 and (batch.env[2] == one.env).all()


@pytest.mark.parametrize(
    "bad",
    [
        {"escape": 1.0},
        {"density": 0.5},
        {"signal": 1.0},
        {"condition": 0.5},
        {"unhit": 10},
        {"unhit": 1, "targets": (0,)},
        {"intervention": ()},
        {"intervention": ("do", "hard")},
        {"outliers": 0.1, "depth": 100.0},
        {"feedback": 0.4, "curves": "mlp"},
        {"fold": True},
    ],
)
def test_a_field_takes_effect_or_is_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Design(**bad)
