"""A noisy table's factors, and the tests on them. Each step is one pass over the rows."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from crl_jax.analysis import effects
from crl_jax.analysis.curvature import straighten
from crl_jax.analysis.factors import find_factors, further_axes
from crl_jax.analysis.precision import Precision, power
from crl_jax.discover.programmes import Tests
from crl_jax.fitting.effect_tests import bundles_of, counting_noise, covariance, find_effects
from crl_jax.fitting.profiles import Measured
from crl_jax.fitting.task import Task
from crl_jax.infer.moments import Moments, unit
from crl_jax.support.spacing import drawn, spaced

_PROBE_ROWS, _PROBE_VALUES = 8000, 8_000_000
_MOST_ROWS, _CURVE_ROWS = 60_000, 20_000
# Below this share of noise the features serve the networks better than the factors do.
LITTLE_NOISE = 0.15
# Above the first, or in counts, the networks never see the features.
MOSTLY_NOISE, _ONLY_NOISE = 0.75, 0.95
# For a graph from covariances, the least share of signal in the control along a latent.
LEAST_SIGNAL = 0.4
# A squared shift, over that signal's variance.
_FAR = 7.0


class Scores(NamedTuple):
    """A linear map of the prepared rows.

    Attributes:
        weights: (features, k), from the rows to the scores.
        loadings: (k, features), the way back.
        groups: The scores (rows, k) of each environment.
        noise: (environments, k, k), their noise's covariance at each one's depth.
    """

    weights: np.ndarray
    loadings: np.ndarray
    groups: list[np.ndarray]
    noise: np.ndarray


@dataclass(frozen=True)
class Factoring:
    """The factors of the prepared rows.

    Attributes:
        wide: All of them, scaled as the networks expect their inputs.
        linear: Those that are no bend of others. Their noise in the control is standard normal.
        moments: Of `linear`, as they would be at the control's depth.
        worth: (environments,), of a row, in independent ones.
        bent: The share of the signal that lies in the bends.
        far: Most interventions lead far beyond what the control varies by.
        measured: The changes of the features, if any intervention acts.
    """

    wide: Scores
    linear: Scores
    moments: Moments
    tests: Tests
    worth: np.ndarray
    bent: float
    far: bool
    measured: Measured | None


def probed_rows(rows: np.ndarray, features: int) -> np.ndarray:
    """Return those of the sorted `rows` in which noise is looked for."""
    return drawn(rows, min(_PROBE_ROWS, _PROBE_VALUES // features))


def noise_share(task: Task) -> float:
    """That of all rows, or of the control if that has nothing else for networks to learn from."""

    def among(rows: np.ndarray) -> float:
        return noise_share_of(*covariance(task.feed, probed_rows(rows, task.shape[0])))

    if (every := among(task.all_rows())) > MOSTLY_NOISE:
        return every
    return control if (control := among(task.environments.rows[0])) > _ONLY_NOISE else every


def noise_share_of(cov: np.ndarray, rows: int) -> float:
    """Return the share of noise in the features that vary with others, given their covariance."""
    own = np.minimum(find_factors(cov, rows, rounds=2).noise / cov.diagonal().clip(1e-12), 1)
    # Columns of pure noise beside clean ones do not make a table noisy.
    shared = (1 - own) ** 2 + 1e-4
    return float(own @ shared / shared.sum())


def _scores(
    task: Task, cov: np.ndarray, weights: np.ndarray, h: np.ndarray, scale: float
) -> Scores:
    """`h` is all rows times `weights`, and has standard normal noise. It is divided by `scale`."""
    rows, eye = task.all_rows(), np.eye(h.shape[1])
    noise = np.broadcast_to(eye, (task.interventions + 1, *eye.shape))
    if counting := counting_noise(task.feed, weights):
        noise = noise + np.tensordot(
            counting.mixes(task.environments.rows), counting.covariances(), 1
        )
    weights = (weights / scale).astype(np.float32)
    loadings = np.linalg.lstsq(weights.T @ cov @ weights, weights.T @ cov)[0].astype(np.float32)
    groups = [h[np.searchsorted(rows, own)] / np.float32(scale) for own in task.environments.rows]
    return Scores(weights, loadings, groups, power(noise, 1) / scale**2)


def _reach(control: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, bool]:
    """Compare `shifts` (some, k) with what the `control` (rows, k) varies by along each.

    Return (some,), true where that is hardly anything, and whether most lead far beyond it.
    """
    variance, lengths = (control @ unit(shifts).T).var(0), (shifts**2).sum(1)
    far = lengths > _FAR * (variance - 1)
    return variance * (1 - LEAST_SIGNAL) < 1, bool(far.sum() > len(far) / 2)


def factor(task: Task) -> Factoring:
    cov, n = covariance(task.feed, drawn(task.all_rows(), _MOST_ROWS))
    factors, wanted = find_factors(cov, n), (task.n_latents or 0) + (task.n_context or 0)
    count = max(factors.count, wanted)
    known, sd = factors.axes[:, :count].astype(np.float32), np.sqrt(factors.noise, dtype=np.float32)
    tested = find_effects(
        task.feed, bundles_of(task.feed, task.environments), replace(factors, count=count)
    )
    p_values, varies, rows, h, bundles, beside = tested
    if task.multiplexed and (screened := task.multiplexed.p_values(task.labels[1:])) is not None:
        p_values = screened
    shifts, errors = beside.shifts()
    along, along_errors = effects.Tally.of(bundles, rows, h).shifts()
    acts = effects.q_values(p_values) < effects.LEVEL
    measured = Measured.of(task, acts, noisy=True) if acts.any() else None
    acting = measured.acting(np.ones(len(acts))) if measured else None
    places = [np.searchsorted(rows, own) for own in task.environments.rows]
    apart = acts.copy()
    apart[acts], far = _reach(h[places[0]], along[acts])
    near = np.sort(np.concatenate(list(compress(places, [True, *~(acts if far else apart)]))))
    some, close = (spaced(x, _CURVE_ROWS).astype(float) for x in (h, h[near]))
    basis, bent = straighten(some, close, wanted)
    weights = known / sd[:, None]
    if task.n_latents is not None and task.n_context is not None:
        basis = basis[:, :wanted]
    else:
        # The labels choose the further axes, so the tests must be over by now.
        clear = shifts * (shifts**2 > 2 * np.log(20 * len(known)) * errors**2)
        variance, sure = factors.variance[:count], effects.certain(p_values)
        axes = further_axes(known, clear[sure], (along**2 - along_errors**2)[sure], variance)
        if further := axes.shape[1] - count:
            weights, basis = (axes / sd[:, None]).astype("f4"), block_diag(basis, np.eye(further))
            h = np.concatenate([x @ weights for _, x in task.feed.stream(rows)])

    wide = _scores(task, cov, weights, h, float(h.var(0).mean() ** 0.5))
    linear = _scores(task, cov, weights @ basis, h := h @ basis.astype(np.float32), 1.0)
    independent = Precision(effects.row_worth(h, *bundles.environments.places(rows)))
    precision = independent.with_noise(linear.noise, linear.groups[0])
    size = task.environments.sizes * precision.worth
    errors = 1 / size[1:] + 1 / size[0] + bundles.leverage / precision.worth[0]
    moments, tests = precision.moments(linear.groups), Tests(p_values, varies, errors, acting)
    return Factoring(wide, linear, moments, tests, independent.worth, bent, far, measured)
