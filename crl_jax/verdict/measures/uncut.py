"""Latents that may only have been shifted, and so kept their causes.

The noise of such a latent passes for a latent without causes, whose variance happens to stay.
"""

import numpy as np

from crl_jax.discover.graph import ancestors

# Of the logarithm of a variance: a sound encoder's least error, and the spread of a real change.
_ERROR, _USUAL_CHANGE = 0.03, 0.35


def _may_hide_causes(edges: np.ndarray) -> np.ndarray:
    """Return (d,): a hidden cause of a root would be a parent of each of its children."""
    below = ancestors(edges) | np.eye(len(edges), dtype=bool)
    shared = (edges[:, None] <= edges).all(-1)
    return ~edges.any(0) & (shared & ~below).any(1)


def measure(
    variances: np.ndarray, rows: np.ndarray, hits: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Return (d,): the log-odds that each latent's variance stays, if it could have causes.

    Args:
        variances: (environments, k), of the nodes, in rows that are worth `rows` (environments,).
        hits, edges: (interventions, d) and (d, d).
    """
    odds, hits = np.full(len(edges), -np.inf), np.pad(hits, ((1, 0), (0, 0)))
    for j in np.flatnonzero(_may_hide_causes(edges) & hits.any(0)).tolist():
        own = hits[:, j] & (rows > 1)
        logs = np.log(variances[:, j] + 1e-12)
        change = logs[own] - np.average(logs, weights=rows * ~own)
        # The encoder was fitted to the same rows, which about doubles their sampling error.
        error = 2 * (2 / rows[own] + 2 / rows[~own].sum()) + _ERROR**2
        moved = error + _USUAL_CHANGE**2
        odds[j] = 0.5 * (np.log(moved / error) + change**2 * (1 / moved - 1 / error)).sum()
    return odds
