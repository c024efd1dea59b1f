"""Factors that are only the bend of others.

Features that saturate, or that share a total, curve the data. Factor analysis takes each bend for
a further factor, along which opposite interventions on one latent would seem to differ.
"""

import numpy as np
from scipy.linalg import eigh, null_space

from crl_jax.infer.moments import unit

_BASES = (1, 2, 3, 4, 6, 8, 12)
# Of a direction's signal, the share that curves of stronger factors must explain.
_EXPLAINED = 0.35


def _curves(base: np.ndarray) -> np.ndarray:
    """Return (rows, terms): products of `base` (rows, m), levelled off so that no row dominates."""
    y = 4 * np.tanh(base / base.std(0) / 4)
    i, j = np.triu_indices(y.shape[1])
    return np.hstack([y[:, i] * y[:, j], y[:, :4] ** 3, y[:, :2] ** 4])


def unexplained(h: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return the covariance (k, k) of what a regression on (rows, terms) leaves of (rows, k)."""
    h, terms = h - h.mean(0), terms - terms.mean(0)
    left = h - terms @ np.linalg.lstsq(terms.T @ terms, terms.T @ h, rcond=1e-12)[0]
    return left.T @ left / max(len(h) - terms.shape[1], 1)


def _bend(h: np.ndarray, m: int) -> tuple[np.ndarray, float] | None:
    """Return the direction (k,) that the first `m` of `h` (rows, k) bend most, and its variance."""
    n, curves = len(h), _curves(h[:, :m])
    terms = np.hstack([h[:, :m], curves])
    if n < 20 * terms.shape[1]:
        return None
    total = h[:, m:].T @ h[:, m:] / n
    explained = total - unexplained(h[:, m:], terms)
    signal = np.diag(np.maximum(total.diagonal() - 1, 0) + 0.3)
    shares, directions = eigh(explained, signal)
    if shares[-1] < _EXPLAINED:
        return None
    loading = np.append(np.zeros(m), explained @ directions[:, -1] / shares[-1])
    return unit(loading), float(loading @ loading * shares[-1])


def _strongest_first(h: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return basis @ np.linalg.eigh(np.atleast_2d(np.cov(h @ basis, rowvar=False)))[1][:, ::-1]


def straighten(h: np.ndarray, near: np.ndarray, least: int = 1) -> tuple[np.ndarray, float]:
    """Drop the directions of scores `h` (rows, k), with white noise, that are bends. Keep `least`.

    Args:
        near: The scores (rows, k) in which to look for bends. They leave out clusters that lie
            apart from the control, since any few clusters lie on some curve.

    Returns:
        An orthonormal basis (k, kept), the strongest first, and the bends' share of the signal.
    """
    near, whole, bent = near - near.mean(0), np.maximum(h.var(0) - 1, 0).sum(), 0.0
    basis = _strongest_first(near, np.eye(h.shape[1]))
    for m in _BASES:
        while max(m, least) < basis.shape[1] and (found := _bend(near @ basis, m)):
            basis, bent = (
                _strongest_first(near, basis @ null_space(found[0][None])),
                bent + found[1],
            )
    return _strongest_first(h, basis), bent / max(whole, 1e-9)
