"""Orders and paths of a graph, on the host."""

import numpy as np
from scipy.sparse import csgraph


def forward_pairs(order: list[int], k: int) -> np.ndarray:
    """Return (k, k): true where `order` allows an edge. Context latents may cause any node."""
    d, rank = len(order), np.argsort(order)
    allowed = np.zeros((k, k), bool)
    allowed[:d, :d] = rank[:, None] < rank
    allowed[d:, :d] = True
    return allowed


def ancestors(edges: np.ndarray) -> np.ndarray:
    """Return (d, d): true where a directed path of `edges` (d, d) leads from i to j."""
    steps = csgraph.floyd_warshall(np.ascontiguousarray(edges != 0), unweighted=True)
    return np.isfinite(steps) & (steps > 0)


def strongest_dag(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return (d, d): the edges above `threshold`, strongest first, less any that close a cycle."""
    edges, reach = np.zeros(scores.shape, bool), np.eye(len(scores), dtype=bool)
    for flat in np.argsort(-scores, axis=None)[: (scores > threshold).sum()]:
        i, j = divmod(int(flat), len(scores))
        if not reach[j, i]:
            edges[i, j] = True
            reach |= reach[:, i, None] & reach[j]
    return edges
