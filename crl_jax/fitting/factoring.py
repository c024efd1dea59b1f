"""A noisy table's factors, and the tests on them. Each step is one pass over the rows."""

from dataclasses import dataclass, replace

import numpy as np

from crl_jax.discover import effects
from crl_jax.discover.agreement import FeatureShifts
from crl_jax.discover.curvature import straighten
from crl_jax.discover.factors import Factors, find_factors, further_axes
from crl_jax.discover.noisy import Tests
from crl_jax.discover.precision import Precision
from crl_jax.fitting.effect_tests import counting_noise, covariance, find_effects
from crl_jax.fitting.task import Task
from crl_jax.support.spacing import spaced

_PROBE_ROWS, _PROBE_VALUES = 8000, 8_000_000
_MOST_ROWS, _CURVE_ROWS = 60_000, 20_000


@dataclass(frozen=True)
class Factoring:
    """Scores of the prepared rows, with standard normal noise.

    Attributes:
        factors: Of all rows, without their labels.
        weights: (features, k), from the rows to the scores.
        loadings: (k, features), the way back.
        groups: The scores (rows, k) of each environment.
        precision: Of `groups`.
        worth: (environments,), of a row, in independent ones.
        bent: The share of the signal that was dropped as the bend of other factors.
    """

    factors: Factors
    weights: np.ndarray
    loadings: np.ndarray
    groups: list[np.ndarray]
    tests: Tests
    precision: Precision
    worth: np.ndarray
    bent: float


def noise_share(task: Task) -> float:
    """Return the share of noise in the features that vary with others."""
    most = min(_PROBE_ROWS, _PROBE_VALUES // task.shape[0])
    cov, rows = covariance(task.feed, task.some_rows(most))
    own = np.minimum(find_factors(cov, rows, rounds=2).noise / cov.diagonal().clip(1e-12), 1)
    # Columns of pure noise beside clean ones do not make a table noisy.
    shared = (1 - own) ** 2 + 1e-4
    return float(own @ shared / shared.sum())


def scores_of(task: Task, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (rows, k): the sorted `rows`, prepared, times `weights` (features, k)."""
    return np.concatenate([x @ weights for _, x in task.feed.stream(rows)])


def factor(task: Task) -> Factoring:
    cov, n = covariance(task.feed, task.some_rows(_MOST_ROWS))
    factors = find_factors(cov, n)
    wanted = (task.n_latents or 0) + (task.n_context or 0)
    fixed = task.n_latents is not None and task.n_context is not None
    count = wanted if fixed else max(factors.count, wanted)
    known, sd = factors.axes[:, :count].astype(np.float32), np.sqrt(factors.noise, dtype=np.float32)

    tested = find_effects(task.feed, task.environments, replace(factors, count=count))
    (p_values, varies, rows, h, bundles, beside), axes, bent = tested, known, 0.0
    shifts, errors = beside.shifts()
    along, along_errors = effects.Tally.of(bundles, rows, h).shifts()

    if not fixed:
        # The labels choose the further axes, so the tests must be over by now.
        clear = shifts * (shifts**2 > 2 * np.log(20 * len(known)) * errors**2)
        variance, sure = factors.variance[:count], effects.certain(p_values)
        squares = (along**2 - along_errors**2)[sure]
        further = further_axes(known, clear[sure], squares, variance)[:, count:]
        basis, bent = straighten(spaced(h, _CURVE_ROWS).astype(float), wanted)
        axes = np.hstack([known @ basis, further])
    weights = (axes / sd[:, None]).astype(np.float32)
    if axes.shape[1] != count or bent:
        h = h @ basis if not further.size else scores_of(task, rows, weights)
    loadings = np.linalg.lstsq(weights.T @ cov @ weights, weights.T @ cov)[0].astype(np.float32)
    groups = [h[np.searchsorted(rows, own)] for own in task.environments.rows]
    independent = Precision(effects.row_worth(h, *bundles.environments.places(rows)))
    noise = counting_noise(task.feed, weights)
    precision = independent.with_noise(noise, task.environments.rows, groups[0])
    size = task.environments.sizes * precision.worth
    shared = float((cov.diagonal() / factors.noise).sum() / size[0])
    whole = FeatureShifts(
        shifts + along @ known.T, errors**2 + along_errors**2 @ known.T**2, shared
    )
    errors = 1 / size[1:] + 1 / size[0] + bundles.leverage / precision.worth[0]
    tests = Tests(p_values, varies, errors, whole)
    return Factoring(factors, weights, loadings, groups, tests, precision, independent.worth, bent)
