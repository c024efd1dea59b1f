"""Checks of a fit that need no truth. Each is measured on rows that training never saw."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, ndtri

from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.moments import Moments

# The chance that any intervention which does nothing is taken for one that does something.
_FALSE_ALARM = 0.01
_FAINTEST_AUC = 0.54
_FAINTEST_DISTANCE = 0.03


def separation(log_odds: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Tell each intervention from the control by its log-odds (rows, interventions) per group.

    Returns:
        Each one's area under the ROC curve, and that area's distance from chance in standard
        errors, both (interventions,).
    """
    areas, errors = [], []
    for e, odds in enumerate(log_odds[1:]):
        control, own = np.sort(log_odds[0][:, e]), odds[:, e]
        below = sum(np.searchsorted(control, own, side).mean() for side in ("left", "right"))
        areas.append(below / 2 / len(control))
        errors.append(((len(own) + len(control) + 1) / (12 * len(own) * len(control))) ** 0.5)
    return np.array(areas), (np.array(areas) - 0.5) / errors


def separable(areas: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return (interventions,): true where `separation` is beyond chance and not negligible."""
    return (areas > _FAINTEST_AUC) & (distances > -ndtri(_FALSE_ALARM / 2 / len(areas)))


def differs(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return (interventions,): true where Hotelling's test tells a group from the first.

    The features (rows, q) must have been chosen without the labels. Then all rows can be used,
    which matters where few are held out.
    """
    moments = Moments.of(groups)
    found = []
    for n, mean, cov in zip(*(part[1:] for part in moments), strict=True):
        total, share = n + moments.size[0], n * moments.size[0] / (n + moments.size[0])
        q = int(min(len(mean), total // 4))
        pooled = (n * cov + moments.size[0] * moments.cov[0])[:q, :q] / (total - 2)
        gap = (mean - moments.mean[0])[:q]
        distance = gap @ np.linalg.solve(pooled + 1e-9 * np.eye(q), gap)
        statistic = share * distance * (total - q - 1) / (q * (total - 2))
        rare = fdtrc(q, total - q - 1, statistic) < _FALSE_ALARM / 10 / (len(groups) - 1)
        found.append(rare and distance - q / share > _FAINTEST_DISTANCE)
    return np.array(found)


def noise_terms(mechanisms: Mechanisms, groups: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each environment's noise terms (rows, k), which the model says are standard normal."""
    equations = [mechanisms.equations([e - 1] if e else []) for e in range(len(groups))]
    return [h @ noise.T - offset for h, (noise, offset) in zip(groups, equations, strict=True)]


def _squared_mean(total: np.ndarray, squares: np.ndarray, n: int) -> np.ndarray:
    """Estimate a squared mean without bias, from the sum and the sum of squares of n values."""
    return (total**2 - squares) / (n * (n - 1))


def misfit(noise: np.ndarray) -> float:
    """Estimate the divergence per dimension of `noise` (rows, k) from the standard normal.

    It uses means and covariances, so it is large when an intervention moves several mechanisms.
    """
    n, k = noise.shape
    x = np.clip(noise, -6, 6)
    square, eye = x**2, np.eye(k)
    mean = _squared_mean(x.sum(0), square.sum(0), n)
    products = x.T @ x
    cov = _squared_mean(products - n * eye, square.T @ square + eye * (n - 2 * products), n)
    return float((mean.sum() / 2 + cov.sum() / 4) / k)


def non_gaussianity(noise: np.ndarray) -> float:
    """Estimate the negentropy per dimension of `noise` (rows, k), from third and fourth moments.

    Moments of pairs are included, since a fold shows as one term's spread depending on another.
    """
    n, k = noise.shape
    x = np.clip((noise - noise.mean(0)) / (noise.std(0) + 1e-12), -4, 4)
    even, own = (
        (x**2 - 1) / 2**0.5,
        np.array([(x**3 - 3 * x) / 6**0.5, (x**4 - 6 * x**2 + 3) / 24**0.5]),
    )
    total = _squared_mean(own.sum(1), (own**2).sum(1), n).sum()
    for other, weight in ((x, 1.0), (even, 0.5)):
        pairs = _squared_mean(even.T @ other, (even**2).T @ other**2, n)
        total += weight * (pairs.sum() - pairs.trace())
    return float(total / 2 / k)


def missing_dimensions(residual: np.ndarray, rows_per_latent: float) -> int:
    """Count the directions that stand out of a decoder's `residual` (rows, features).

    Noise and the decoder's own error spread over all directions. A latent that the representation
    has no room for does not.
    """
    n, p = residual.shape
    values = np.linalg.eigvalsh(residual.T @ residual / n)[::-1][: min(n, p)]
    floor = np.median(values) * (1 + (p / n) ** 0.5) ** 2
    # The decoder's own error reaches 0.2% of the variance in one direction, and more with few
    # features or few training rows.
    share = max(0.003, min(0.3 / p, 0.012), min(3 / rows_per_latent, 0.05))
    return int((values > max(share * p, 3 * floor)).sum())
