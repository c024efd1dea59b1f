"""In which directions a fit's noise terms depart from what its model says of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from crl_jax.discover.graph import forward_pairs
from crl_jax.discover.structure import Structure
from crl_jax.verdict.measures.basis import Basis, solve, squares

_PRODUCTS, _ROWS_A_TERM = 90, 100
# In nats a row, what a sound encoder's own error gives: at the average node, and at any one.
_TYPICAL, _LARGEST = 0.003, 0.012
_LEVEL = 0.01
# In standard deviations. A few far rows are no reason for another law.
_FARTHEST = 4.0


class Departures(NamedTuple):
    """The nats a row (d,) that a curved mechanism and another law would gain, beyond chance.

    Attributes:
        clear: Chance alone would seldom give so much, in the curves and in the laws.
    """

    curves: np.ndarray
    laws: np.ndarray
    clear: tuple[bool, bool]

    def exceed(self, leeway: float = 1) -> bool:
        """Tell whether either is more than chance, and than `leeway` times an encoder's error."""
        gains = self.curves / leeway, self.laws / leeway
        large = (one.mean() > _TYPICAL or one.max() > _LARGEST for one in gains)
        return any(a and b for a, b in zip(large, self.clear, strict=True))


def find_departures(
    nodes: Sequence[np.ndarray], noise: Sequence[np.ndarray], structure: Structure
) -> Departures:
    """Test each latent where it is spared, given `nodes` and `noise` (rows, k) by environment."""
    d, k, pooled = structure.d, len(structure.origin), np.concatenate(nodes)
    basis = Basis.of(pooled, min(_PRODUCTS, len(pooled) // _ROWS_A_TERM))
    spared, size = ~np.pad(structure.target_matrix, ((1, 0), (0, 0))), len(basis.uses)
    grams, shapes = np.zeros((d, size + d, size + d)), np.zeros((d, 2))
    for z, own, where in zip(nodes, noise, spared, strict=True):
        terms, x = (
            np.hstack([basis.expand(z), own[: len(z), :d]]),
            own[: len(z), :d].clip(-_FARTHEST, _FARTHEST),
        )
        if len(z) < 2:
            continue
        grams[where] += terms.T @ terms
        x, square = x - x.mean(0), x.var(0)
        hermite = (x**3 / square**1.5).sum(0) / 6**0.5, (x**4 / square**2 - 3).sum(0) / 24**0.5
        shapes[where] += np.transpose(hermite)[where]
    rows, gains, freedom = grams[:, 0, 0], np.zeros(d), np.zeros(d)
    for j, parents in enumerate(forward_pairs(structure.order, k).T[:d]):
        line, curves = (basis.terms_of(parents, curved) for curved in (False, True))
        before, after = (
            squares(grams[j], size + j, t, solve(grams[j], t, grams[j, t, size + j]))
            for t in (line, curves)
        )
        gains[j], freedom[j] = rows[j] * np.log(before / after), len(curves) - len(line)
    laws = (shapes**2).sum(1) / rows
    clear = gains.sum() > chdtri(max(freedom.sum(), 1), _LEVEL), laws.sum() > chdtri(2 * d, _LEVEL)
    return Departures((gains - freedom) / rows / 2, (laws - 2) / rows / 2, clear)
