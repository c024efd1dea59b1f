"""95% intervals on the size of each intervention's effect, and on the share that responds."""

import numpy as np

from crl_jax.analysis.differential import REACH
from crl_jax.infer.moments import Moments, apply, outer

_GRID = np.linspace(-5, 5, 81)


def _of_effects(white: Moments, effect: np.ndarray) -> np.ndarray:
    (n0, n), mean, cov = np.split(white.size, [1]), white.mean[1:], white.cov[1:]
    k, error, shift = mean.shape[1], 1 / n + 1 / n0, (mean**2).sum(1)
    change = cov - np.eye(k)
    # The control's covariance is the unit, and has an error of its own.
    variance = 4 * ((apply(cov, mean) * mean).sum(1) / n + shift / n0)
    variance += 2 * (change**2).sum((1, 2)) / n + 2 * ((change + outer(mean)) ** 2).sum((1, 2)) / n0
    # `effect` leaves out a faint change of covariance, which the upper end must allow.
    unbiased = 2 * white.divergence()[1:] - k * (k + 3) / 2 * error
    reach, square = REACH * np.sqrt(variance), np.maximum(unbiased, 0)
    low = np.minimum(np.sqrt((square - reach).clip(0)), effect)
    return np.array([low, np.maximum(np.sqrt(square + reach), effect)])


def _of_shares(white: Moments, shares: np.ndarray) -> np.ndarray:
    """Take the responders for a Gaussian along their shift, whose mean and spread are unknown."""
    share = np.nan_to_num(shares).clip(0.03, 0.97)[:, None]
    apart = np.linalg.norm(white.mean[1:], axis=1, keepdims=True) / share
    information = 0.0
    for centre, weight in ((apart, share), (0 * apart, 1 - share)):
        own = _GRID + centre - apart
        odds = (own + apart) ** 2 / 2 - own**2 / 2
        chance = share / (share + (1 - share) * np.exp(-odds.clip(-50, 50)))
        slopes = [(chance - share) / share / (1 - share), chance * own, chance * (own**2 - 1)]
        density = weight * np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
        information = information + np.einsum("ieg,jeg,eg->eij", slopes, slopes, density)
    variance = np.linalg.inv(information + 1e-9 * np.eye(3))[:, 0, 0] / white.size[1:]
    return (shares + REACH * np.outer([-1, 1], np.sqrt(variance))).clip(0, 1)


def intervals(moments: Moments, effect: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return (interventions, 4): the ends for `effect`, then for `shares`, which may hold NaN."""
    white = moments.whitened()
    return np.vstack([_of_effects(white, effect), _of_shares(white, shares)]).T
