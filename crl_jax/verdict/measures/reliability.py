"""Does measurement noise leak into the latents?"""

from typing import Any

import numpy as np
from scipy.optimize import nnls

from crl_jax.support.either import each, library


def unseen_noise(residual: Any) -> Any:
    """Roll each column of `residual` (rows, features), for noise that the encoder has not met."""
    n, p = residual.shape
    turns = np.random.default_rng(0).integers(n, size=p)
    return each(lambda column, turn: library(column).roll(column, turn), residual.T, turns).T


def jitter(moved: Any) -> Any:
    """Return (d,): the mean square of how far fresh noise has `moved` (rows, d) the latents."""
    return (moved.clip(-3, 3) ** 2).mean(0)


def measure(jitters: np.ndarray, signal: np.ndarray | None) -> np.ndarray:
    """Estimate each latent's correlation (d,) with what it would be without measurement noise.

    Args:
        jitters: (d,), from `jitter`.
        signal: (d,), the share of each that the decoder's tangents allow, if known.
    """
    reliability = 1 / np.sqrt(1 + jitters)
    if signal is None:
        return reliability
    # An encoder trained on real noise comes close to the least error possible. One that is far
    # more sensitive has never met any: the residual is the decoder's own error.
    return max(reliability, 1 - 3 * (1 - np.sqrt(signal)), key=np.mean).clip(0)


def limit(directions: np.ndarray) -> np.ndarray:
    """Return (d,): the most reliability of latents that act along these unit `directions` (d, k).

    Whitened data has the variance 1 along each, which the latents that overlap there must share.
    """
    overlap = (directions @ directions.T) ** 2
    return np.sqrt(nnls(overlap, np.ones(len(overlap)))[0].clip(0, 1))
