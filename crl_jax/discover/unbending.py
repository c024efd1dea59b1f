"""The few directions of noisy scores of which the others are curves.

A latent that bends the features gives several factors: itself, its square, and so on. Its square
can be told from it, but not the reverse, and that is what picks the latent among them.
"""

import numpy as np

from crl_jax.discover.curvature import unexplained

_MOST_SCORES, _ROUNDS = 32, 200
# A score that varies less than this, in units of its noise, is too faint to start a latent.
_FAINTEST = 2.0
# The squared third moments that a direction must explain, to be worth a dimension. The search has
# local optima, so several are tried.
_PRICES = (0.2, 0.3, 0.45, 0.7, 1.0, 1.5)


def _levelled(h: np.ndarray) -> np.ndarray:
    """Standardise (rows, k) and level it off, so that no row dominates a power."""
    return 4 * np.tanh((h - h.mean(0)) / h.std(0) / 4)


def _parents(control: np.ndarray, price: float, rng: np.random.Generator) -> np.ndarray:
    """Return (k, m): the directions of `control` (rows, k) whose products best explain the rest."""
    variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(control, rowvar=False)))
    k = int(np.clip((variance > _FAINTEST).sum(), 1, _MOST_SCORES))
    whitener = axes[:, -k:] / np.sqrt(variance[-k:].clip(1e-6))
    y = _levelled(control @ whitener)
    third, one = np.array([(y * y[:, [i]]).T @ y for i in range(k)]) / len(y), np.eye(k)
    # Gradient ascent on a projection whose eigenvalues may lie anywhere between 0 and 1.
    turn = np.linalg.qr(rng.standard_normal((k, k)))[0]
    inside, price = turn * rng.uniform(0.3, 0.7, k) @ turn.T, price + k**2 / len(y) / 4
    for _ in range(_ROUNDS):
        pairs, outside = inside @ third, np.tensordot(one - inside, third, 1)
        slope = 2 * (outside @ pairs).sum(0) - np.tensordot(pairs, pairs, ([1, 2], [2, 1]))
        weights, turn = np.linalg.eigh(inside + 0.05 * (slope + slope.T) - 0.1 * price * one)
        inside = turn * weights.clip(0, 1) @ turn.T
    return whitener @ turn[:, weights >= min(0.5, weights[-1])]


def _curved_share(h: np.ndarray, basis: np.ndarray) -> float:
    """Return the share of the signal of `h` (rows, k) that only curves of `h @ basis` explain."""
    y = _levelled(h @ basis)
    i, j = np.triu_indices(y.shape[1])
    terms = np.hstack([h @ basis, y[:, i] * y[:, j], y**3])
    curved = np.trace(unexplained(h, h @ basis) - unexplained(h, terms))
    return float(max(curved, 0) / max(np.maximum(h.var(0) - 1, 0).sum(), 1e-9))


def unbend(control: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, float]:
    """Find the directions from which to start a nonlinear model. It may miss unbent latents.

    Args:
        control, h: (rows, k), the control's scores and those of all environments. Their noise is
            standard normal.

    Returns:
        A basis (k, m), the clearest first, and the share of the signal that lies in its curves.
    """
    rng = np.random.default_rng(0)
    bases = [_parents(control, price, rng)[:, ::-1] for price in _PRICES]
    shares = [_curved_share(h, basis) for basis in bases]
    return bases[int(np.argmax(shares))], max(shares)
