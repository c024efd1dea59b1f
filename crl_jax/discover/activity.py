"""Which interventions do anything."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, ndtri

from crl_jax.discover.moments import Moments
from crl_jax.discover.targets import Changes
from crl_jax.metrics import area_under_curve

# The chance that any intervention which does nothing is taken for one that does something.
_FALSE_ALARM = 0.01
_FAINTEST_AUC = 0.54
_FAINTEST_DISTANCE = 0.03


def separation(seen: Moments, held: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Tell each intervention from the control, by its best one-node change in the training rows.

    Args:
        seen: Of the training rows.
        held: The held-out rows (rows, k) of each environment.

    Returns:
        Each one's area under the ROC curve, and that area's distance from chance in standard
        errors, both (interventions,).
    """
    white, whitener = seen.whitened(), seen.whitener()
    changes = Changes(white)
    old = changes.candidates[changes.gains.argmax(0), np.arange(len(held) - 1)]
    new = np.linalg.solve(white.cov[1:], old[..., None])[..., 0]
    new /= np.sqrt((new * old).sum(1))[:, None]
    centre = (new * white.mean[1:]).sum(1)
    whitened = ((h - seen.mean[0]) @ whitener.T for h in held)
    control, *others = ((h @ old.T) ** 2 - (h @ new.T - centre) ** 2 for h in whitened)
    areas = np.array([area_under_curve(own[:, e], control[:, e]) for e, own in enumerate(others)])
    m, n = np.array([len(own) for own in others]), len(control)
    return areas, (areas - 0.5) / np.sqrt((m + n + 1) / (12 * m * n))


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
