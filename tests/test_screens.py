"""A simulated pooled screen through the estimator, with the defaults."""

import pickle
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy_screen import CONTROL, ScreenDesign, fit, score, simulate_screen
from scipy import sparse

from crl_jax import CausalRepresentation, load

SMALL = ScreenDesign(d=3, degree=0.7, guides=2, idle=2, cells=300, controls=1200, genes=300)


def counts_model(**arguments):
    defaults = {"control": CONTROL, "normalize": "counts", "random_state": 0}
    return CausalRepresentation(**defaults | arguments)


def annotated(screen):
    obs = pd.DataFrame({"guide": screen.guide, "lane": screen.batch}, dtype="category")
    genes = pd.DataFrame(index=[f"gene_{j}" for j in range(screen.counts.shape[1])])
    layers = {"counts": sparse.csr_matrix(screen.counts)}
    return anndata.AnnData(layers["counts"].log1p(), obs.rename(index=str), genes, layers=layers)


@pytest.fixture(scope="module")
def screen():
    return simulate_screen(700, SMALL)


@pytest.fixture(scope="module")
def cells(screen):
    return annotated(screen)


@pytest.fixture(scope="module")
def model(cells):
    return counts_model().fit(cells, env="guide", covariates=["lane"], layer="counts")


@pytest.mark.parametrize("depth, mcc, shd, auroc", [(3000, 0.95, 1, 0.89), (800, 0.9, 2, 0.85)])
def test_the_screen_is_recovered(depth, mcc, shd, auroc):
    screen = simulate_screen(701, ScreenDesign(depth=depth))
    found = score(fit(screen, 0), screen)
    assert found["latents"] == 6 and found["targets"] >= 0.95 and found["false_discoveries"] == 0
    assert found["mcc"] >= mcc and found["shd"] <= shd and found["responders"] >= auroc
    assert found["model"].startswith("A linear model")


def test_the_tables_agree_with_one_another(model, screen):
    effects, acts = model.effects_, [screen.targets[g] is not None for g in model.environments_]
    assert list(effects) == [
        "rows",
        "effect",
        "q_value",
        "responding",
        "low",
        "high",
        "responding_low",
        "responding_high",
    ]
    assert effects.rows.tolist() == [(screen.guide == guide).sum() for guide in effects.index]
    assert (effects.q_value < 0.05).tolist() == model.target_matrix_.any(1).tolist() == acts
    assert effects.effect[acts].min() > 1 > effects.effect.drop(effects.index[acts]).max()
    assert effects.responding[acts].mean() == pytest.approx(1 - SMALL.escape, abs=0.06)
    for j, name in enumerate(model.latent_names_):
        assert {model.targets_[guide] for guide in name.split("+")} == {j}
    assert list(model.loadings_) == list(model.diagnostics_.reliability) == model.latent_names_


def test_a_latent_is_standard_in_the_control_and_raised_by_its_guides(model, cells):
    z = model.transform(cells)
    control = z[cells.obs.guide == CONTROL]
    np.testing.assert_allclose([control.mean(0), control.std(0)], [[0] * 3, [1] * 3], atol=0.01)
    moved = np.array([z[cells.obs.guide == guide].mean(0) for guide in model.environments_])
    assert ((moved * model.target_matrix_).sum(0) > 0).all()


def test_responded_is_a_calibrated_probability(model, cells, screen):
    chance = model.responded(cells)
    acts = np.isin(screen.guide, [guide for guide, j in screen.targets.items() if j is not None])
    assert not chance[~acts].any()
    for low, high in ((0, 0.3), (0.3, 0.8), (0.8, 1)):
        rows = acts & (low <= chance) & (chance <= high)
        assert screen.responded[rows].mean() == pytest.approx(chance[rows].mean(), abs=0.08)


def test_without_escapers_every_cell_responds():
    screen = simulate_screen(702, replace(SMALL, escape=0))
    model = fit(screen, 0)
    expected = np.where(model.target_matrix_.any(1), 1, np.nan)
    np.testing.assert_array_equal(model.effects_.responding, expected)


def test_a_weak_guide_is_found_given_many_cells():
    design = replace(SMALL, d=1, guides=1, cells=8000, controls=8000, genes=100, idle=1)
    screen = simulate_screen(703, design)
    # A tenth of its cells are left to the guide that acts, and half of the control joins them.
    rng, guide = np.random.default_rng(0), screen.guide.astype(object)
    (acting,) = (name for name, j in screen.targets.items() if j is not None)
    kept = (guide != acting) | (rng.random(len(guide)) < 0.1)
    guide[(guide == CONTROL) & (rng.random(len(guide)) < 0.5)] = acting
    model = counts_model().fit(screen.counts[kept], guide[kept], covariates=screen.batch[kept])
    assert model.effects_.query("q_value < 0.05").index.tolist() == [acting]
    assert model.effects_.effect[acting] < 0.5 and model.targets_[acting] == 0


def test_idle_guides_are_not_discovered():
    screen = simulate_screen(704, replace(SMALL, idle=150, cells=65, genes=150))
    idle = [guide for guide, j in screen.targets.items() if j is None]
    assert (fit(screen, 0).effects_.q_value[idle] < 0.05).sum() <= 1


def test_samples_are_labelled_counts_with_the_means_of_the_data(model, cells, screen):
    guide = model.effects_.effect.idxmax()
    for chosen, label in ((None, CONTROL), ([guide], guide)):
        drawn, real = model.sample(4000, chosen, 0), screen.counts[screen.guide == label]
        assert list(drawn) == list(cells.var_names) and (drawn % 1 == 0).all(axis=None)
        assert drawn.sum(axis=1).mean() == pytest.approx(real.sum(1).mean(), rel=0.06)
        assert np.corrcoef(np.log(drawn.mean()), np.log(real.mean(0) + 1e-3))[0, 1] > 0.99
    # Within a batch, since the guide's mix of batches is not the control's.
    lane, labels = screen.batch == "lane_0", (guide, CONTROL)
    real = [screen.counts[lane & (screen.guide == label)].mean(0) for label in labels]
    drawn = [model.sample(4000, [label], 1).mean() for label in labels]
    assert np.corrcoef([np.log((a + 0.5) / (b + 0.5)) for a, b in (real, drawn)])[0, 1] > 0.85


def test_arrays_and_a_backed_file_give_the_same_fit(model, cells, screen, tmp_path):
    anndata.AnnData(cells.layers["counts"], cells.obs, cells.var).write_h5ad(tmp_path / "a.h5ad")
    backed, z = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r"), model.transform(cells)
    again = counts_model().fit_transform(backed, env="guide", covariates="lane")
    dense = counts_model().fit_transform(
        screen.counts.toarray(), screen.guide, covariates=cells.obs[["lane"]]
    )
    np.testing.assert_allclose(again, z, atol=1e-3)
    np.testing.assert_allclose(dense, z, atol=1e-2)


def test_annotations_survive_a_file(model, cells, tmp_path):
    model.annotate(copy := cells.copy())
    copy.write_h5ad(tmp_path / "a.h5ad")
    stored = anndata.read_h5ad(tmp_path / "a.h5ad")
    np.testing.assert_array_equal(stored.obsm["X_crl"], model.transform(cells))
    np.testing.assert_array_equal(stored.obs.crl_responded, model.responded(cells))
    np.testing.assert_array_equal(stored.varm["crl_loadings"], model.loadings_)
    assert stored.uns["crl"]["claims"] == model.diagnostics_.claims


def test_a_saved_or_pickled_model_is_whole(model, cells, tmp_path):
    model.save(tmp_path / "model")
    for again in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert again.diagnostics_ == model.diagnostics_
        assert again.effects_.equals(model.effects_) and again.loadings_.equals(model.loadings_)
        assert again.sample(5, random_state=0).equals(model.sample(5, random_state=0))
        for name in ("transform", "responded", "log_odds"):
            np.testing.assert_array_equal(getattr(again, name)(cells), getattr(model, name)(cells))


def test_controls_pool_and_small_groups_are_set_aside(model, cells):
    guide = cells.obs.guide.to_numpy(object).copy()
    controls = np.flatnonzero(guide == CONTROL)
    guide[controls[:500]], guide[controls[-7:]] = "NT2", "rare"
    pooled = counts_model(control=[CONTROL, "NT2"])
    pooled.fit(cells, env=guide, covariates="lane", layer="counts")
    assert pooled.targets_ == model.targets_ and pooled.diagnostics_.set_aside == {"rare": 7}
    assert any("'rare'" in reason for reason in pooled.diagnostics_.reasons)
    assert np.isnan(pooled.responded(cells, guide)).tolist() == (guide == "rare").tolist()


def test_too_few_latents_are_not_called_ok(cells):
    model = counts_model(n_latents=2).fit(cells, env="guide", covariates="lane", layer="counts")
    assert len(model.latent_names_) == 2 and model.diagnostics_.claims["targets"] != "ok"


def test_a_batch_is_an_effect_unless_it_is_a_covariate(model, cells, screen):
    idle = [guide for guide, j in screen.targets.items() if j is None]
    unadjusted = counts_model(n_latents=3, n_context=12).fit(cells, env="guide", layer="counts")
    assert unadjusted.effects_.q_value[idle].min() < 0.05 < model.effects_.q_value[idle].min()


def test_a_guide_alone_in_its_batch_is_named(cells):
    lanes = np.where(cells.obs.guide == "guide_0002", "own", cells.obs.lane)
    with pytest.warns(UserWarning, match="Confounded with the covariate 'lane': 'guide_0002'\\."):
        model = counts_model().fit(
            cells, env="guide", covariates=pd.DataFrame({"lane": lanes}), layer="counts"
        )
    assert model.diagnostics_.claims["effects"] == "doubtful"


def test_an_unseen_or_missing_batch_is_refused(model, cells, screen):
    with pytest.raises(ValueError, match="'lane_9'"):
        model.transform(cells[:3], covariates=pd.DataFrame({"lane": ["lane_9"] * 3}))
    with pytest.raises(ValueError, match="'lane'"):
        model.transform(screen.counts)


def test_logged_values_are_refused_as_counts(model, cells):
    with pytest.raises(ValueError, match="already logged.*layer='counts'"):
        counts_model().fit(cells, env="guide")
    with pytest.raises(ValueError, match="already logged"):
        model.transform(cells, layer="X")


def test_fractional_counts_and_logged_values_still_fit(model, cells, screen):
    split = screen.counts.copy()
    split.data *= np.random.default_rng(0).uniform(0.8, 1, split.nnz).astype(np.float32)
    logged = np.log1p(1e4 * screen.counts.toarray() / screen.counts.sum(1)[:, None])
    for x, normalize in ((split, "counts"), (logged, None)):
        other = counts_model(normalize=normalize).fit(x, screen.guide, covariates=screen.batch)
        assert other.targets_ == model.targets_


def test_the_informative_genes_are_picked_from_many(model, screen):
    rng, n = np.random.default_rng(0), len(screen.guide)
    idle = sparse.random_array((n, 30_000), density=0.01, random_state=rng, dtype=np.float32)
    idle = idle.tocsr().ceil()
    wide = sparse.hstack([idle[:, :9000], screen.counts, idle[:, 9000:]], format="csr")
    other = fit(screen := screen._replace(counts=wide), 0)
    assert other.targets_ == model.targets_ and len(other.loadings_) == 30_300
    top = other.loadings_.abs().idxmax()
    assert top.between(9000, 9299).all()
    found = score(other, screen)
    assert found["mcc"] > 0.92 and found["responders"] > 0.9 and found["false_discoveries"] == 0


def test_a_gene_that_one_guide_switches_on_is_found_among_rare_ones(screen):
    rng, guide = np.random.default_rng(0), screen.guide.astype(object)
    own = np.flatnonzero(guide == CONTROL)[:50]
    rare = rng.poisson(0.01, (len(guide), 500))
    guide[own], rare[own, 7] = "activator", rng.poisson(10, 50)
    x = np.hstack([rare, screen.counts.toarray()])
    model = counts_model().fit(x, guide, covariates=screen.batch)
    assert model.effects_.q_value["activator"] < 1e-6
    assert model.loadings_["activator"].idxmax() == 7


def test_a_graph_that_cannot_be_claimed_leaves_the_rest():
    screen = simulate_screen(705, replace(SMALL, depth=25, shift=(4, 5), density=1.0))
    model = fit(screen, 0)
    found = model.diagnostics_
    assert found.claims["effects"] == "ok" and found.claims["graph"] == "failed"
    assert found.verdict == "doubtful" and found.identified == "span"
    assert found.reasons[0].startswith("No graph is claimed") and not model.adjacency_.any()
    acts = [screen.targets[guide] is not None for guide in model.environments_]
    assert (model.effects_.q_value < 0.05).tolist() == acts
