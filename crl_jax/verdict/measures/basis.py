"""Regressions on curves of the nodes, by which the checks look for what a model misses."""

from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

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
        degrees: (products, k).
    """

    centre: np.ndarray
    scale: np.ndarray
    degrees: np.ndarray

    @classmethod
    def of(cls, z: np.ndarray, most: int) -> "Basis":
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

    def expand(self, z: np.ndarray) -> np.ndarray:
        """Map (rows, k) to (rows, terms)."""
        level = np.tanh((z - self.centre) / self.scale).T.copy()
        powers = [np.ones_like(level), level]
        while len(powers) <= self.degrees.max(initial=0):
            powers.append(2 * level * powers[-1] - powers[-2])
        products = np.ones((len(self.degrees), len(z)))
        for row, degrees in zip(products, self.degrees, strict=True):
            for node in np.flatnonzero(degrees):
                row *= powers[degrees[node]][node]
        return np.vstack([np.ones(len(z)), z.T, products]).T


def solve(gram: np.ndarray, terms: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve the normal equations of `terms`, given the sums of products `gram` of all."""
    own = gram[np.ix_(terms, terms)] + _RIDGE * np.eye(len(terms))
    return cho_solve(cho_factor(own, check_finite=False), right, check_finite=False)


def squares(gram: np.ndarray, column: int, terms: np.ndarray, weights: np.ndarray) -> float:
    """Return the sum of squares that `weights` of `terms` leave of another `column`."""
    own = gram[np.ix_(terms, terms)] @ weights - 2 * gram[terms, column]
    return max(float(gram[column, column] + weights @ own), 1e-12)
