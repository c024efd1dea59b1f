"""How deeply a cell was sequenced decides neither a test nor a latent."""

import numpy as np
import pytest
from numpy_screen import CONTROL, ScreenDesign, simulate_screen
from scipy import sparse, stats

from crl_jax import CausalRepresentation
from crl_jax.observations.depth import Depths, levels_of
from experiments.real_screens import thinned

SHALLOW = ScreenDesign(d=3, degree=0.7, guides=2, idle=4, controls=2000, genes=200, depth=400)


@pytest.fixture(scope="module")
def screen():
    return simulate_screen(710, SHALLOW)


def fit(screen, counts, **arguments):
    model = CausalRepresentation(control=CONTROL, normalize="counts", random_state=0, **arguments)
    return model.fit(counts, screen.guide, covariates=screen.batch)


@pytest.fixture(scope="module")
def model(screen):
    return fit(screen, screen.counts)


@pytest.mark.parametrize("ratio", [0.25, 0.6, 1.0, 3.0])
def test_a_logarithm_has_the_mean_that_it_has_at_the_median_size(ratio):
    x, rates = np.arange(2000.0), np.geomspace(0.01, 200, 30)[:, None]
    logs = np.log1p(x / ratio) + Depths.of_no_inputs().correction(x, levels_of(np.array([ratio])))
    mean, wanted = stats.poisson.pmf(x, rates * ratio) @ logs, stats.poisson.pmf(x, rates)
    np.testing.assert_allclose(mean, wanted @ np.log1p(x), atol=0.025)


@pytest.mark.parametrize("share", [0.5, 0.25])
def test_shallow_guides_act_no_more_and_no_less(share, screen, model):
    idle = [guide for guide, j in screen.targets.items() if j is None]
    acting = model.effects_.effect.idxmax()
    rows = np.isin(screen.guide, [*idle, acting])
    found = fit(screen, thinned(screen.counts, rows, share, np.random.default_rng(0)))
    assert found.targets_ == model.targets_
    assert found.effects_.q_value[idle].min() > 0.05 and found.effects_.effect[idle].max() < 0.3
    assert found.effects_.effect[acting] == pytest.approx(model.effects_.effect[acting], rel=0.15)


def test_the_networks_take_no_shallow_guide_for_a_hit(screen, quick):
    idle = [guide for guide, j in screen.targets.items() if j is None]
    counts = thinned(screen.counts, np.isin(screen.guide, idle), 0.25, np.random.default_rng(1))
    model = quick(control=CONTROL, normalize="counts", encoder="mlp")
    found = model.fit(counts, screen.guide, covariates=screen.batch).effects_.q_value
    assert found[idle].min() > 0.05 > found.drop(idle).max()


def test_thinned_cells_keep_their_mean_latents(screen, model):
    counts = thinned(screen.counts, screen.guide != "", 0.3, np.random.default_rng(0))
    before, after = (model.transform(x, covariates=screen.batch) for x in (screen.counts, counts))
    for label in np.unique(screen.guide):
        assert np.abs((after - before)[screen.guide == label].mean(0)).max() < 0.15


def test_a_fit_finds_the_depth_of_counts_that_were_scaled(screen, model):
    found = fit(screen, sparse.diags_array(1e4 / screen.counts.sum(1)) @ screen.counts)
    np.testing.assert_allclose(found.effects_.effect, model.effects_.effect, atol=0.01)
    assert found.inverse_transform(np.zeros((1, 3))).sum() == pytest.approx(1e4, rel=0.1)


def test_counts_that_were_scaled_to_one_total_give_the_same_latents(screen, model):
    counts, batch = screen.counts[:200], screen.batch[:200]
    scaled = (sparse.diags_array(1e4 / counts.sum(1)) @ counts).astype(np.float32)
    for x in (scaled, scaled.toarray(), 7 * counts):
        np.testing.assert_allclose(
            *(model.transform(one, covariates=batch) for one in (x, counts)), atol=1e-3
        )
