"""Goodness of fit: how far held-out noise terms are from standard normal ones, in nats a dimension.

The arrays are of NumPy or of JAX.
"""

from typing import Any

_SOUND_ENCODER = 0.002


def _squared_mean(total: Any, squares: Any, n: int) -> Any:
    """Estimate a squared mean without bias, from the sum and the sum of squares of n values."""
    return (total**2 - squares) / (n * (n - 1))


def misfit(noise: Any) -> Any:
    """Estimate the divergence of `noise` (rows, k), from its mean and covariance.

    It is large when an intervention moves more mechanisms than the model has it move.
    """
    (n, k), x = noise.shape, noise.clip(-6, 6)
    square, products, eye = x**2, x.T @ x, x.__array_namespace__().eye(k)
    mean = _squared_mean(x.sum(0), square.sum(0), n)
    cov = _squared_mean(products - n * eye, square.T @ square + eye * (n - 2 * products), n)
    return (mean.sum() / 2 + cov.sum() / 4) / k


def negentropy(noise: Any) -> Any:
    """Estimate that of `noise` (rows, k), from third and fourth moments.

    Moments of pairs are included, since a fold shows as one term's spread depending on another.
    """
    n, k = noise.shape
    x = ((noise - noise.mean(0)) / (noise.std(0) + 1e-12)).clip(-4, 4)
    even, own = (x**2 - 1) / 2**0.5, ((x**3 - 3 * x) / 6**0.5, (x**4 - 6 * x**2 + 3) / 24**0.5)
    total = sum(_squared_mean(one.sum(0), (one**2).sum(0), n).sum() for one in own)
    for other, weight in ((x, 1.0), (even, 0.5)):
        pairs = _squared_mean(even.T @ other, (even**2).T @ other**2, n)
        total += weight * (pairs.sum() - pairs.trace())
    return total / 2 / k


def typical(values: Any, held_rows: Any) -> float:
    """Average over environments. Those with few rows, whose values are noisy, count less."""
    return float(values @ held_rows.clip(max=500) / held_rows.clip(max=500).sum())


def growth(k: int) -> float:
    """Return how the encoder's error, and so a sound fit's misfit, grow with the dimensions."""
    return max(k / 10, 1) ** 1.3


def estimation(k: int, rows: Any, held_rows: Any) -> float:
    """Return the `typical` misfit that comes of estimating the right mechanisms from finite rows.

    An environment has an equation of its own and shares k others, of k + 1 numbers each. Each
    number costs 1 / (2 rows) nats on average. This allows for twice that.
    """
    seen = rows - held_rows
    return typical((k + 1) / k * (1 / seen + k / seen.sum()), held_rows)


def usual_misfit(k: int, rows: Any, held_rows: Any) -> float:
    """Return the most of `misfit` and `negentropy` together that a sound fit shows."""
    chance = 0.003 * (1000 / held_rows.clip(max=1000).mean()) ** 0.6
    return float(_SOUND_ENCODER * growth(k) + estimation(k, rows, held_rows) + chance)
