"""Regression within environments, which cannot mistake an intervention for a covariate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse


def codes_of(groups: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
    """Return (rows,): the group of each row, or -1."""
    codes = np.full(n_rows, -1)
    codes[np.concatenate(groups)] = np.arange(len(groups)).repeat([len(rows) for rows in groups])
    return codes


def add_by_code(sums: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    """Add each of `values` (rows, m) to the row of `sums` (groups, m) that its code names."""
    present, places = np.unique(codes, return_inverse=True)
    ones = np.ones(len(codes), values.dtype)
    sums[present] += sparse.csr_array((ones, (places, np.arange(len(codes))))) @ values


def add_by_member(sums: np.ndarray, members: Any, values: np.ndarray) -> None:
    """As `add_by_code`, where the sparse `members` (rows, groups) may have a row in several."""
    present = np.unique(members.indices)
    sums[present] += members[:, present].T.tocsr().astype(values.dtype) @ values


def members_of(groups: Sequence[np.ndarray], n_rows: int) -> sparse.csr_array:
    """Return (groups, rows), with 1 where a row is in a group."""
    rows, ends = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    return sparse.csr_array((np.ones(len(rows)), rows, ends), (len(groups), n_rows))


def sum_groups(groups: Sequence[np.ndarray], design: Any) -> np.ndarray:
    """Return (groups, q): the sums of a sparse `design` (rows, q) over each group's rows."""
    return (members_of(groups, design.shape[0]) @ design).toarray()


class Within:
    """A `design` (rows, q), centred within each of `groups`. The first is the control.

    Attributes:
        means: (environments, q).
        leverage: (interventions,), what removing the covariates adds to the variance of a
            difference from the control's mean, in units of one row's.
        hidden: (interventions, q), the part of each one's difference from the control that varies
            within no environment, and so cannot be removed.
    """

    def __init__(self, design: Any, groups: Sequence[np.ndarray]) -> None:
        sums, used = sum_groups(groups, design), design[np.concatenate(groups)]
        self.means = sums / np.array([len(rows) for rows in groups])[:, None]
        values, vectors = np.linalg.eigh((used.T @ used).toarray() - self.means.T @ sums)
        varies = values > 1e-9 * used.shape[0]
        self._inverse = vectors[:, varies] / values[varies] @ vectors[:, varies].T
        self.gaps = self.means[1:] - self.means[0]
        self.leverage = (self.gaps @ self._inverse * self.gaps).sum(1)
        self.hidden = self.gaps @ vectors[:, ~varies] @ vectors[:, ~varies].T

    def centred(self, products: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Centre the design's `products` (q, m) with features of these `sums` (environments, m)."""
        return products - self.means.T @ sums

    def coefficients(self, products: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return (q, m): the regression of such features on the design."""
        return self._inverse @ self.centred(products, sums)
