"""Factor analysis: the few directions in which noisy features vary together."""

from dataclasses import dataclass

import numpy as np

from crl_jax.infer.moments import unit
from crl_jax.support.subspace import leading_axes

MOST_FACTORS = 128
# A factor that varies less than this, in units of its own noise, is mostly that noise.
_FAINTEST = 1.5
_LEAST_NOISE = 0.005
_MOST_FURTHER, _MISSED_SHARE, _BEND_SHARE = 32, 0.3, 0.15


@dataclass(frozen=True)
class Factors:
    """`x / sqrt(noise) @ axes` are the factors' scores. Their noise is standard normal.

    Attributes:
        noise: (features,), each one's own variance.
        axes: (features, m), orthonormal, the strongest first.
        variance: (m,), of each score.
        count: How many of the axes stand out of the noise.
    """

    noise: np.ndarray
    axes: np.ndarray
    variance: np.ndarray
    count: int

    @property
    def weights(self) -> np.ndarray:
        """(features, m), from the features to the scores."""
        return (self.axes / np.sqrt(self.noise)[:, None]).astype(np.float32)


def find_factors(cov: np.ndarray, rows: int, rounds: int = 12) -> Factors:
    """Fit factors and each feature's noise to the covariance (features, features) of `rows`."""
    p, total = len(cov), np.maximum(cov.diagonal(), 1e-12)
    # Noise alone reaches the Marchenko-Pastur edge.
    edge = max(_FAINTEST, 1.1 * (1 + (p / rows) ** 0.5) ** 2)
    # More factors than Ledermann's bound would leave the noise undetermined.
    most = int(np.clip(p + 0.5 - (2 * p + 0.25) ** 0.5, 1, MOST_FACTORS))
    noise = total.copy()
    if rows > 2 * p:
        # What the other features cannot predict of each is a little more than its noise.
        noise = rows / (rows - p) / np.linalg.inv(cov + np.diag(_LEAST_NOISE * total)).diagonal()
    axes = np.random.default_rng(0).standard_normal((p, min(p, MOST_FACTORS + 12)))
    for _ in range(rounds):
        scale, used = np.sqrt(noise)[:, None], noise
        variance, axes = leading_axes(lambda v, s=scale: cov @ (v / s) / s, axes, 1)  # type: ignore[misc]
        count = min(int((variance > edge).sum()), most)
        shared = noise * (axes[:, :count] ** 2 @ (variance[:count] - 1))
        noise = np.maximum(total - shared, _LEAST_NOISE * total)
    return Factors(used, axes * np.sign(axes.sum(0) + 1e-300), variance, max(count, 1))


def further_axes(
    known: np.ndarray, shifts: np.ndarray, along: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Return (features, m): the `known` axes, then those of the shifts that they miss.

    An intervention may move features that hardly vary otherwise, in too few rows to make a factor.

    Args:
        shifts: (interventions, features), what is clear of each mean shift beside the known axes.
        along: (interventions, known), each one's squared length along those.
        variance: (known,), of their scores.
    """
    rest, found = shifts - shifts @ known @ known.T, [*known.T]
    least = _MISSED_SHARE * ((along / variance).sum(1).clip(0) + (rest**2).sum(1))
    # A long shift along a strong factor bends a little, which is no direction of its own.
    least = np.maximum(least, _BEND_SHARE * along.sum(1))
    while len(rest) and len(found) < min(len(known), known.shape[1] + _MOST_FURTHER):
        missed = (rest**2).sum(1)
        if not (missed := missed * (missed > least)).any():
            break
        found.append(axis := unit(rest[missed.argmax()]))
        rest -= np.outer(rest @ axis, axis)
    return np.array(found).T
