"""In which directions a fit's noise terms depart from what its model says of them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from crl_jax.discover.graph import forward_pairs
from crl_jax.discover.structure import Structure
from crl_jax.support.either import library, total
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


class Sums(NamedTuple):
    """For each latent, over the rows that spare it.

    Attributes:
        grams: (d, terms + d, terms + d), of the terms of the `basis`, and then the noise terms.
        shapes: (d, 2), of the third and fourth Hermite polynomials of its noise term.
    """

    basis: Basis
    grams: Any
    shapes: Any


def sum_rows(nodes: Any, noise: Any, hits: np.ndarray) -> Sums:
    """`nodes` and `noise` are (rows, k) by environment, and `hits` is (interventions, d)."""
    xp, d = library(nodes), hits.shape[1]
    pooled = xp.concatenate(nodes)
    basis = Basis.of(pooled, min(_PRODUCTS, len(pooled) // _ROWS_A_TERM))

    def of_one(z: Any, own: Any, spared: Any) -> tuple[Any, Any]:
        # Escapers come last, and have no nodes.
        own = own[: len(z), :d].T
        terms, x = xp.vstack([basis.expand(z), own]), own.clip(-_FARTHEST, _FARTHEST)
        x = x - x.sum(1, keepdims=True) / max(len(z), 1)
        x = x / ((x * x).sum(1, keepdims=True) / max(len(z), 1)).clip(1e-24) ** 0.5
        square, counts = x * x, spared[:, None] & (len(z) > 1)
        hermite = (square * x).sum(1) / 6**0.5, (square * square - 3).sum(1) / 24**0.5
        return counts[..., None] * (terms @ terms.T), counts * xp.stack(hermite, 1)

    return Sums(basis, *total(of_one, nodes, noise, ~np.pad(hits, ((1, 0), (0, 0)))))


def find_departures(sums: Sums, structure: Structure) -> Departures:
    """Test each latent where it is spared."""
    (basis, grams, shapes), d, k = sums, structure.d, len(structure.origin)
    size, grams = len(basis.uses), np.asarray(grams, float)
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
