"""A noisy table's factors, and the tests on them. Each step is one pass over the rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from crl_jax.discover import effects
from crl_jax.discover.curvature import straighten
from crl_jax.discover.factors import Factors, find_factors, further_axes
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
        p_values, errors: (interventions,), as in `discover.effects`.
        bent: The share of the signal that was dropped as the bend of other factors.
    """

    factors: Factors
    weights: np.ndarray
    loadings: np.ndarray
    groups: list[np.ndarray]
    p_values: np.ndarray
    errors: np.ndarray
    bent: float


def _covariance(task: Task, most: int) -> tuple[np.ndarray, int]:
    rows, p = task.some_rows(most), task.shape[0]
    products, sums = np.zeros((p, p)), np.zeros(p)
    for _, x in task.feed.stream(rows):
        products, sums = products + x.T @ x, sums + x.sum(0)
    return (products - np.outer(sums, sums) / len(rows)) / len(rows), len(rows)


def noise_share(task: Task) -> float:
    """Return the share of noise in the features that vary with others."""
    most = min(_PROBE_ROWS, _PROBE_VALUES // task.shape[0])
    cov, rows = _covariance(task, most)
    own = np.minimum(find_factors(cov, rows, rounds=2).noise / cov.diagonal().clip(1e-12), 1)
    # Columns of pure noise beside clean ones do not make a table noisy.
    shared = (1 - own) ** 2 + 1e-4
    return float(own @ shared / shared.sum())


def _test_design(task: Task) -> sparse.csr_array | None:
    """Add the size of rows of counts to the covariates, since their noise depends on it."""
    source = task.feed.source
    if (size := task.feed.observation.sizes(source)) is None:
        return source.design
    logs = np.log1p(size) - np.log1p(size).mean()
    parts = [source.design, sparse.csr_array(np.column_stack([logs, logs**2]))]
    return sparse.hstack([part for part in parts if part is not None], format="csr")


def scores_of(task: Task, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (rows, k): the sorted `rows`, prepared, times `weights` (features, k)."""
    return np.concatenate([x @ weights for _, x in task.feed.stream(rows)])


def factor(task: Task) -> Factoring:
    cov, n = _covariance(task, _MOST_ROWS)
    factors = find_factors(cov, n)
    wanted = (task.n_latents or 0) + (task.n_context or 0)
    fixed = task.n_latents is not None and task.n_context is not None
    count = wanted if fixed else max(factors.count, wanted)
    known, sd = factors.axes[:, :count].astype(np.float32), np.sqrt(factors.noise, dtype=np.float32)

    rows, parts = task.some_rows(), []
    bundles = effects.Bundles(task.environments, task.feed.source.shape[0], _test_design(task))
    beside = effects.Tally(bundles, len(known))
    for at, x in task.feed.stream(rows):
        x = x / sd
        parts.append(x @ known)
        beside.add(at, x - parts[-1] @ known.T)
    h = np.concatenate(parts)
    tests = effects.moment_tests(bundles, rows, h)
    if count < len(known):
        tests += [beside.all_features(), beside.any_feature()]
    p_values, axes, bent = effects.combined(tests), known, 0.0

    if not fixed:
        # The labels choose the further axes, so the tests must be over by now.
        shifts, errors = beside.shifts()
        clear = shifts * (shifts**2 > 2 * np.log(20 * len(known)) * errors**2)
        along = effects.Tally(bundles, count).add(rows, h).shifts()[0] ** 2
        variance, sure = factors.variance[:count], effects.certain(p_values)
        along -= np.outer(bundles.errors, variance)
        further = further_axes(known, clear[sure], along[sure], variance)[:, count:]
        basis, bent = straighten(spaced(h, _CURVE_ROWS).astype(float), wanted)
        axes = np.hstack([known @ basis, further])
    weights = (axes / sd[:, None]).astype(np.float32)
    if axes.shape[1] != count or bent:
        h = h @ basis if not further.size else scores_of(task, rows, weights)
    loadings = np.linalg.lstsq(weights.T @ cov @ weights, weights.T @ cov)[0].astype(np.float32)
    groups = [h[np.searchsorted(rows, own)] for own in task.environments.rows]
    return Factoring(factors, weights, loadings, groups, p_values, bundles.errors, bent)
