"""Regressions on curves of the nodes, by which the checks look for what a model misses."""

from itertools import combinations, islice, product
from typing import Any, NamedTuple

import numpy as np

from crl_jax.support.either import library

# In standard deviations over all environments. Beyond, the terms level off and a line goes on.
_REACH = 2.5
# The nodes in a term and its total degree, the most needed first.
_KINDS = (
    (1, 2), (1, 3), (1, 4), (2, 2), (1, 5), (1, 6), (2, 3), (1, 7), (1, 8), (3, 3), (2, 4), (3, 4),
    (2, 5), (4, 4), (3, 5), (2, 6),
)  # fmt: skip
# In rows. It keeps a term small that few rows inform.
_RIDGE = 0.05


class Basis(NamedTuple):
    """A constant, the k nodes, and products of Chebyshev polynomials of the nodes levelled off.

    Attributes:
        centre, scale: (k,).
        degrees: (products, k), which follow from the sizes alone.
    """

    centre: Any
    scale: Any
    degrees: np.ndarray

    @classmethod
    def of(cls, z: Any, most: int) -> "Basis":
        """Choose up to `most` products for `z` (rows, k). Every node gets the same kinds."""
        k, rows = z.shape[1], list[np.ndarray]()
        eye = np.eye(k, dtype=int)
        for nodes, total in _KINDS:
            splits = [s for s in product(range(1, total + 1), repeat=nodes) if sum(s) == total]
            terms = (s @ eye[list(own)] for own in combinations(range(k), nodes) for s in splits)
            if len(rows) + len(more := list(islice(terms, most + 1))) <= most:
                rows += more
        return cls(z.mean(0), _REACH * z.std(0), np.array(rows, int).reshape(-1, k))

    @property
    def uses(self) -> np.ndarray:
        """(terms, k): true where a term depends on a node."""
        k = len(self.centre)
        return np.vstack([np.zeros(k), np.eye(k), self.degrees]) > 0

    def terms_of(self, parents: np.ndarray, curved: bool = True) -> np.ndarray:
        """Return the numbers of the terms that depend on none but `parents`, a mask (k,)."""
        terms = np.flatnonzero(~self.uses[:, ~parents].any(1))
        return terms if curved else terms[terms <= len(parents)]

    def expand(self, z: Any) -> Any:
        """Map (rows, k) to (terms, rows)."""
        xp = library(z)
        level = xp.tanh((z - self.centre) / self.scale).T.copy()
        powers = [xp.ones_like(level), level]
        while len(powers) <= self.degrees.max(initial=0):
            powers.append(2 * level * powers[-1] - powers[-2])
        table, products = xp.stack(powers), xp.ones((len(self.degrees), len(z)), level.dtype)
        factors = np.count_nonzero(self.degrees, 1).max(initial=0)
        for nodes in np.argsort(-self.degrees, 1).T[:factors]:
            products *= table[self.degrees[np.arange(len(nodes)), nodes], nodes]
        return xp.vstack([powers[0][0], z.T, products])


def solve(gram: np.ndarray, terms: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve the normal equations of `terms`, given the sums of products `gram` of all."""
    own = gram[np.ix_(terms, terms)] + _RIDGE * np.eye(len(terms))
    return np.linalg.solve(own, right)


def squares(gram: np.ndarray, column: int, terms: np.ndarray, weights: np.ndarray) -> float:
    """Return the sum of squares that `weights` of `terms` leave of another `column`."""
    own = gram[np.ix_(terms, terms)] @ weights - 2 * gram[terms, column]
    return max(float(gram[column, column] + weights @ own), 1e-12)
