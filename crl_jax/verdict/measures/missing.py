"""Does the representation have room for all that varies?"""

from typing import Any

from crl_jax.support.either import library

# In units of the noise. A fainter direction is mostly that, or the decoder's error.
_ABOVE_NOISE = 2.2


def measure(residual: Any, rows_per_latent: float, noise: float | None = None) -> Any:
    """Count the directions that stand out of a decoder's `residual` (rows, features).

    Noise and the decoder's own error spread over all directions. A latent that the representation
    has no room for does not. `noise` is the variance of each feature's, if that is known.
    """
    (n, p), xp = residual.shape, library(residual)
    values = xp.linalg.eigvalsh(residual.T @ residual / n)[::-1][: min(n, p)]
    if noise is not None:
        return (values > _ABOVE_NOISE * noise * (1 + (p / n) ** 0.5) ** 2).sum()
    floor = xp.median(values) * (1 + (p / n) ** 0.5) ** 2
    # The decoder's own error reaches 0.2% of the variance in one direction, and more with few
    # features or few training rows.
    share = max(0.003, min(0.3 / p, 0.012), min(3 / rows_per_latent, 0.05))
    return (values > (3 * floor).clip(share * p)).sum()
