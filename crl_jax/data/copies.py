"""Rows that repeat others, told from those that are equal by chance, as small counts can be."""

import math

import numpy as np
from scipy import sparse

from crl_jax.data.source import Source

# Rows that are equal by chance are far outnumbered by those that agree in half of their columns.
_OUTNUMBERED = 0.2


def _prints(source: Source, rows: np.ndarray) -> np.ndarray:
    """Return (rows, 2): a hash of each of two random halves of the sorted `rows`' values."""
    rng, p = np.random.default_rng(0), math.prod(source.shape[1:])
    weights = rng.integers(0, 2**64, (2, p), np.uint64) | np.uint64(1)
    weights[rng.permutation(p) % 2, np.arange(p)] = 0
    prints, every = [], len(rows) == source.shape[0]
    # Integer sums are exact, where those of floats depend on a row's place in its block.
    for _, block in source.numbered(None if every else rows, keep_sparse=True):
        if sparse.issparse(block):
            bits = sparse.csr_array((_bits(block.data), block.indices, block.indptr), block.shape)
            prints.append(bits @ weights.T)
        else:
            prints.append(np.einsum("ij,kj->ik", _bits(block.reshape(len(block), p)), weights))
    return np.concatenate(prints)


def _bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False).view(np.uint32)


def find_originals(source: Source, rows: np.ndarray) -> np.ndarray:
    """Return (rows,): for each of the sorted `rows`, the first that it is a copy of, or itself."""
    prints = _prints(source, rows)
    whole = prints.sum(1, dtype=np.uint64)
    if np.diff(np.sort(whole)).all():
        return rows
    _, first, which = np.unique(whole, return_index=True, return_inverse=True)
    lone, near = np.ones(len(first), bool), len(first)
    for half in prints[first].T:
        _, same, counts = np.unique(half, return_inverse=True, return_counts=True)
        lone, near = lone & (counts[same] == 1), min(near, len(first) - len(counts))
    originals = np.where(lone[which], rows[first][which], rows)
    copies = (originals != rows).sum()
    by_chance = len(rows) - len(first) - copies
    return originals if copies > _OUTNUMBERED * (near + by_chance) else rows
