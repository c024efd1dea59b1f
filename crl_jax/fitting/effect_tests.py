"""The tests of an effect, and the covariance from which their factors come."""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis import effects
from crl_jax.analysis.dependence import inflation
from crl_jax.analysis.factors import Factors
from crl_jax.analysis.precision import CountingNoise
from crl_jax.data.environments import Environments
from crl_jax.fitting.feed import Feed
from crl_jax.support.gram import Gram

# The features are too many to keep, so a few mixtures show whether their rows are dependent.
_MIXTURES = 8
# The least variance that a row is taken to have, as a share of the average.
_MOST_PRECISE = 0.3


class Tested(NamedTuple):
    """The result of `find_effects`.

    Attributes:
        p_values: (interventions,), that each has no effect.
        varies: (interventions,), true where one clearly changes the covariance.
        rows: The sorted numbers of all the environments' rows.
        scores: (rows, k), of the factors.
        beside: Of the features, less their part along the factors.
    """

    p_values: np.ndarray
    varies: np.ndarray
    rows: np.ndarray
    scores: np.ndarray
    bundles: effects.Bundles
    beside: effects.Tally


def counting_noise(feed: Feed, weights: np.ndarray) -> CountingNoise | None:
    """Return the noise of the prepared rows times `weights` (features, k), if they are counts."""
    if (found := feed.observation.counting_noise(feed.source)) is None:
        return None
    (levels, variance, tied), scale = found, feed.adjustment.scale if feed.adjustment else 1
    return CountingNoise(levels, variance / scale**2, tied / scale, weights)


def covariance(feed: Feed, rows: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the covariance (features, features) of the sorted, prepared `rows`, and their number.

    Shallow rows count less, or their noise would pass for factors. The variances are of all alike.
    """
    p, weights = int(np.prod(feed.observation.shape)), np.ones(feed.source.shape[0], np.float32)
    if noise := counting_noise(feed, np.zeros((p, 0))):
        own = noise.variance.mean(1)[noise.levels]
        weights /= (1 + own - own[rows].mean()).clip(_MOST_PRECISE)
    products, (sums, plain, squares) = Gram(p), np.zeros((3, p))
    for at, x in feed.stream(rows):
        x = x.reshape(len(at), p)
        products.add(x * np.sqrt(weights[at, None]))
        sums = sums + weights[at] @ x
        plain, squares = plain + x.sum(0), squares + np.einsum("ij,ij->j", x, x)
    total, n = weights[rows].sum(dtype=float), len(rows)
    cov = (products.total() - np.outer(sums, sums) / total) / total
    np.fill_diagonal(cov, np.maximum(squares / n - (plain / n) ** 2, cov.diagonal()))
    return cov, n


def bundles_of(feed: Feed, environments: Environments) -> effects.Bundles:
    return effects.Bundles(environments, feed.source.shape[0], feed.source.design)


def find_effects(feed: Feed, bundles: effects.Bundles, factors: Factors) -> Tested:
    """Test each intervention against the control, along `factors` and beside them."""
    axes, sd = factors.axes[:, : factors.count].astype("f4"), np.sqrt(factors.noise, dtype="f4")
    environments, (p, k) = bundles.environments, axes.shape
    rows = np.unique(np.concatenate(environments.rows))
    mixing = np.random.default_rng(0).standard_normal((p, _MIXTURES), np.float32)
    beside, scores, mixtures = effects.Tally(bundles, p), [], []
    for at, x in feed.stream(rows):
        x = x.reshape(len(at), p) / sd
        scores.append(x @ axes)
        x -= scores[-1] @ axes.T
        beside.add(at, x)
        mixtures.append(x @ mixing)
    beside.inflation = inflation(np.vstack(mixtures), *environments.places(rows)).mean(
        1, keepdims=True
    )
    if noise := counting_noise(feed, axes / sd[:, None]):
        beside.excess = noise.mixes(environments.rows)[1:] @ noise.variance / sd**2
    tests = effects.moment_tests(bundles, rows, h := np.vstack(scores), noise)
    if k < p:
        tests += [beside.all_features(), beside.any_feature()]
    return Tested(effects.combined(tests), effects.certain(tests[1]), rows, h, bundles, beside)
