"""Each gradient that the read-out writes by hand, against autodiff of an independent value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from worlds import compiled, mixed_latents

from crl_jax.discover import Moments, align, crosstalk, optimize, sharpen, targets

TARGETS = np.array([0, 1, 0, -1, 2])  # Three nodes, beside one context latent.


@pytest.fixture(scope="module")
def white():
    return Moments.of(mixed_latents(0, n=300, d=4, targets=(0, 1, 0, -1, 2))[2]).whitened()


@pytest.fixture(scope="module")
def changes(white):
    return targets.Changes(white)


def objective_of(module, call, monkeypatch):
    """Return the function that `call` hands to the optimiser, and where it starts."""
    handed = []

    def descend(objective, start, steps=0):
        handed.append((objective, start))
        return start, 0.0

    monkeypatch.setattr(module, "descend", descend)
    call()
    return handed[0]


def check(objective, start, reference):
    point = start + 0.2 * np.random.default_rng(0).normal(size=start.shape)
    with jax.enable_x64():
        expected = compiled(jax.value_and_grad(reference))(point)
    for found, wanted in zip(objective(point), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-9)


def form(left, matrix, right):
    return jnp.einsum("...i,...ij,...j->...", left, matrix, right)


def explained(white, directions, which):
    """The divergence from the control that a change along each direction accounts for."""
    w = directions / jnp.linalg.norm(directions, axis=-1, keepdims=True)
    mean, cov = white.mean[1:][which], white.cov[1:][which]
    second = form(w, cov, w) + (w * mean).sum(-1) ** 2
    return 0.5 * (second + jnp.log(form(w, np.linalg.inv(cov), w)) - 1)


def test_each_interventions_own_direction(white, monkeypatch):
    scale = 1 / (white.divergence()[1:] + 1e-2)
    found = objective_of(targets, lambda: targets.Changes(white), monkeypatch)
    check(*found, lambda w: -(explained(white, w, slice(None)) * scale).sum())


def test_a_shared_direction(white, changes, monkeypatch):
    best = changes.gains[:, [0, 2]].max(0)
    found = objective_of(targets, lambda: changes.shared([0, 2]), monkeypatch)
    check(*found, lambda w: -(explained(white, w[:, None], [0, 2]) / best).sum())


def test_the_directions_set_free(white, changes, monkeypatch):
    active, nodes = np.flatnonzero(TARGETS >= 0), TARGETS[TARGETS >= 0]
    totals = np.bincount(nodes, changes.divergence[active])[nodes] + 1e-2
    call = lambda: crosstalk.find_overlap(changes, TARGETS, np.eye(4))  # noqa: E731
    found = objective_of(crosstalk, call, monkeypatch)
    check(*found, lambda w: -(explained(white, w[nodes], active) / totals).sum())


def test_the_noise_terms(white, monkeypatch):
    kept, total = align.Regimes.kept_of(white, TARGETS), white.size.sum()
    active = np.flatnonzero(TARGETS >= 0)

    def reference(noise):
        loadings = jnp.linalg.inv(noise).T[TARGETS[active]]
        sharpness = form(loadings, np.linalg.inv(white.cov[1 + active]), loadings)
        cost = kept.size @ form(noise, kept.cov, noise) - white.size[1 + active] @ jnp.log(
            sharpness
        )
        return 0.5 * cost / total - jnp.linalg.slogdet(noise)[1]

    call = lambda: align.align_noise(white, TARGETS, [np.eye(3, 4)])  # noqa: E731
    check(*objective_of(align, call, monkeypatch), reference)


def test_the_latents_under_a_graph(white, monkeypatch):
    kept, cut = regimes = align.Regimes.of(white, TARGETS)
    parents = [np.array(own, int) for own in ([3], [0, 3], [0, 1], [])]
    support = np.array([np.isin(np.arange(4), own) for own in parents]).T
    mix = np.linalg.inv(np.eye(4) - align.regress(kept.cov, parents).T)

    def reference(point):
        rows = mix @ point
        cost = cut.size @ jnp.log(form(rows[:3], cut.cov, rows[:3]))
        for j, own in enumerate(parents):
            # A residual variance is a ratio of determinants.
            family, cov = np.append(own, j), rows @ kept.cov[j] @ rows.T
            whole, rest = (jnp.linalg.slogdet(cov[np.ix_(s, s)])[1] for s in (family, own))
            cost += kept.size[j] * (whole - rest)
        return 0.5 * cost / white.size.sum() - jnp.linalg.slogdet(rows)[1]

    check(
        *objective_of(align, lambda: align.refit(np.eye(4), regimes, support), monkeypatch),
        reference,
    )


def test_the_optimiser_rescales_gradient_and_point_alike(monkeypatch):
    handed, minimize = [], optimize.minimize
    monkeypatch.setattr(
        optimize, "minimize", lambda f, *a, **k: handed.append(f) or minimize(f, *a, **k)
    )
    point, _ = optimize.descend(lambda x: (((x - 2) ** 2).sum(), 2 * (x - 2)), np.ones((2, 2)))
    np.testing.assert_allclose(point, 2, atol=1e-5)
    check(handed[0], np.zeros(4), lambda x: ((1 + optimize._UNIT * x - 2) ** 2).sum())


def test_the_loadings_under_a_graph(monkeypatch):
    rng, nodes, edges = np.random.default_rng(0), np.array([0, 1, 0, 2]), np.tri(3, k=-1) > 0
    own = (nodes == np.arange(3)[:, None]) * np.array([1.0, 0.5, 0.5, 1.0])
    mean, half, clean = rng.normal(size=(4, 3)), rng.normal(size=(4, 3, 3)), 0.8 * np.eye(3)
    cov = half + half.swapaxes(1, 2)

    def reference(point):
        loadings = point[:9].reshape(3, 3)
        ties = jnp.linalg.solve(jnp.eye(3) - jnp.zeros((3, 3)).at[edges].set(point[9:]).T, loadings)
        total = 0.5 * ((loadings.T @ loadings - clean) ** 2).sum()
        for e, node in enumerate(nodes):
            hit, cut = loadings[node], jnp.outer(loadings[node], ties[node])
            fits = (mean[e], hit), ((cov[e] + cut + cut.T).ravel(), jnp.outer(hit, hit).ravel())
            left = [y @ y - (y @ x) ** 2 / (x @ x) for y, x in fits]
            unfitted = mean[e] @ mean[e] / 2 + (cov[e] ** 2).sum() / 4
            total += own[node, e] * (left[0] / 2 + left[1] / 4 - unfitted)
        return total

    changes = sharpen._Changes(own, mean, cov, np.eye(3))
    call = lambda: sharpen._refit(changes, np.eye(3), 0.5 * edges, clean)  # noqa: E731
    check(*objective_of(sharpen, call, monkeypatch), reference)
