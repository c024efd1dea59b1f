"""Empirical Bayes for many estimates, most of which are near 0 and a few far from it."""

import numpy as np

# The prior mixes normal laws of these standard deviations.
_SPREADS, _ROUNDS = np.append(0, 2.0 ** np.arange(-1, 13)), 100


def shrunk(values: np.ndarray, errors: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return (2, n): the posterior means and variances of `values` (n,) with standard `errors`.

    Args:
        scale: (n,), positive: the unit of each one's prior.
    """
    z, noise, prior = values / scale, (errors / scale) ** 2 + 1e-12, _SPREADS[:, None] ** 2
    fits = -0.5 * (z**2 / (prior + noise) + np.log(prior + noise))
    fits, shares = np.exp(fits - fits.max(0)), np.ones((len(prior), 1))
    for _ in range(_ROUNDS):
        weights = fits * shares / (fits * shares).sum(0)
        shares = weights.mean(1, keepdims=True) + 1e-12
    kept = prior / (prior + noise)
    mean = (weights * kept).sum(0) * z
    variance = (weights * (kept * noise + (kept * z) ** 2)).sum(0) - mean**2
    return np.array([mean * scale, variance.clip(0) * scale**2])
