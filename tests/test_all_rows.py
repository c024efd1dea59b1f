"""The checks that use all rows, on true latents: each has a fault to find, and a null to pass."""

import numpy as np
import pytest
from test_verdict import verdict

from crl_jax.infer.goodness import misfit
from crl_jax.verdict import null
from crl_jax.verdict.evidence import AllRows
from crl_jax.verdict.measures import drift, fold, skew, spared, unexplained

HITS, CHAIN = np.eye(3, dtype=bool), np.eye(3, k=1, dtype=bool)


def chain(seed, n=2000, noise=None, curve=lambda z: z, shared=0.0):
    """Return the latents of 0 -> 1 -> 2 in the control and under an intervention on each."""
    rng, groups = np.random.default_rng(seed), []
    for hit in np.eye(4, 3, -1, bool):
        z = (noise or np.random.Generator.standard_normal)(rng, (n, 3)) + 1.5 * hit
        z += shared * rng.standard_normal((n, 1)) * ~hit
        for j in np.flatnonzero(~hit[1:]) + 1:
            z[:, j] += 0.6 * curve(z[:, j - 1])
        groups.append(z)
    return groups


def judged(**more):
    return verdict(names=list("abc"), more=more)


def with_boundary(nodes, speed=np.ones_like):
    some = fold.some_rows(nodes)
    return judged(boundary=fold.measure(nodes, some, speed(some)[..., None] ** 2 * np.eye(3), 3))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("j", range(3))
def test_a_lost_sign_is_named_even_where_the_encoder_stretches_it(seed, j):
    own = np.arange(3) == j
    folded = [np.where(own, np.abs(z) ** 0.75, z) for z in chain(seed)]
    found = with_boundary(folded, lambda h: np.where(own, np.abs(h) ** (1 / 3) / 0.75, 1))
    assert found.verdict == "doubtful"
    assert f"Along '{'abc'[j]}'" in found.reasons[0] and "latent's sign" in found.reasons[0]


@pytest.mark.parametrize(
    "noise",
    [None, lambda rng, size: rng.uniform(-2, 2, size), lambda rng, size: rng.exponential(1, size)],
)
@pytest.mark.parametrize("seed", range(3))
def test_an_edge_of_the_noise_is_no_boundary(seed, noise):
    assert with_boundary(chain(seed, noise=noise)).verdict == "ok"


def test_a_mixing_that_saturates_is_no_boundary():
    assert with_boundary(chain(0), lambda h: np.exp(h)).verdict == "ok"


def with_drift(nodes):
    return judged(all_rows=AllRows(np.zeros(4), drift.measure(nodes, HITS, CHAIN), None))


@pytest.mark.parametrize("seed", range(4))
def test_a_hidden_cause_is_told_from_a_curve(seed):
    for curve in (np.positive, np.tanh, np.abs):
        assert with_drift(chain(seed, curve=curve)).verdict == "ok"
    found = with_drift(chain(seed, shared=0.7))
    assert "hidden common cause" in found.reasons[0]
    assert (found.claims["latents"], found.claims["graph"]) == ("ok", "doubtful")


def test_one_stray_mechanism_is_named():
    noise = np.random.default_rng(0).standard_normal((4, 3000, 3))
    sound = AllRows(np.zeros(4), drift.measure(chain(0), HITS, CHAIN), None)

    def found():
        largest = np.array([spared.measure(own, 3) for own in noise])
        return judged(all_rows=sound._replace(largest=largest))

    assert found().verdict == "ok"
    noise[2, :, 1] += 0.4
    assert "Under 'y'," in found().reasons[0] and "several targets" in found().reasons[0]


def test_structure_that_the_decoder_misses_fails_a_fit_and_noise_does_not():
    rng = np.random.default_rng(0)
    signal = np.cos(rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 20)))
    noise, fading = rng.normal(0, 0.6, signal.shape), drift.measure(chain(0), HITS, CHAIN)
    for x, residual, expected in ((signal + noise, noise, "ok"), (signal, signal / 2, "failed")):
        closer = AllRows(np.zeros(4), fading, unexplained.measure(x, residual))
        assert judged(all_rows=closer, reconstruction=0.3).verdict == expected


@pytest.mark.parametrize("k", [1, 4, 10])
def test_the_null_law_of_a_misfit_has_its_level(k, monkeypatch):
    monkeypatch.setattr(null, "LEVEL", 0.05)
    draws = np.random.default_rng(k).standard_normal((600, 300, k))
    bound = null.excess(k * (k + 3) // 2) / (2 * k * 300)
    assert 0.025 < np.mean([misfit(noise) > bound for noise in draws]) < 0.09


def test_a_faint_boundary_only_explains_another_doubt():
    boundary = fold.Boundary(depth=0.6, opposite=1.2, encoded=0.7, gap=0.5, moved=0.0, latent=1)
    assert judged(boundary=boundary).verdict == "ok"
    assert (
        verdict(names="abc", more={"boundary": boundary}, may_hide_a_fold=True).verdict
        == "doubtful"
    )
    fading = drift.measure(chain(0), HITS, CHAIN)
    skewed = AllRows(np.zeros(4), fading, None, skew=skew.Skew(0.004, 0.001))
    assert judged(all_rows=skewed).verdict == "ok"
    assert judged(all_rows=skewed, boundary=boundary).verdict == "doubtful"
    assert "latent's sign" in judged(boundary=boundary, missing_dimensions=1).reasons[0]


@pytest.mark.parametrize("shaped, expected", [(1, "doubtful"), (3, "ok")])
def test_a_boundary_is_the_noise_s_own_where_every_latent_has_a_law(shaped, expected):
    boundary = fold.Boundary(depth=0.35, opposite=1.8, encoded=0.4, gap=0.1, moved=0.05, latent=1)
    assert verdict(names="abc", more={"boundary": boundary, "shaped": shaped}).verdict == expected


def test_a_tail_that_the_model_shortens_too_is_no_boundary():
    boundary = fold.Boundary(depth=0.55, opposite=1.3, encoded=0.58, gap=0.2, moved=0.1, latent=1)
    assert judged(boundary=boundary._replace(modelled=0.6)).verdict == "ok"
    assert judged(boundary=boundary._replace(modelled=0.7)).verdict == "ok"
    assert judged(boundary=boundary).verdict == "doubtful"
    stretched = boundary._replace(encoded=0.8, modelled=0.95)
    assert judged(boundary=stretched, wider=("curved mechanisms",)).verdict == "doubtful"


@pytest.mark.parametrize("seed", range(3))
def test_a_skew_that_no_single_noise_term_shows_is_found(seed):
    noise = np.random.default_rng(seed).standard_normal((4, 1500, 3))
    sound = AllRows(np.zeros(4), drift.measure(chain(0), HITS, CHAIN), None)
    assert judged(all_rows=sound._replace(skew=skew.measure(noise))).verdict == "ok"
    noise[..., 2] += 0.3 * noise[..., 0] * noise[..., 1]
    found = judged(all_rows=sound._replace(skew=skew.measure(noise)))
    assert found.verdict == "doubtful" and "latent's sign" in found.reasons[0]


def test_the_null_law_of_a_joint_skew_has_its_level(monkeypatch):
    monkeypatch.setattr(null, "LEVEL", 0.05)
    draws = np.random.default_rng(0).standard_normal((500, 2, 400, 3))
    assert 0.02 < np.mean([s.value > s.chance for s in map(skew.measure, draws)]) < 0.09
