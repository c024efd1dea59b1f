"""One graph from the evidence of covariances and that of shifts, and the latents that go with it.

Covariances show the part of an edge that interventions cut, and shifts show all of it. Every graph
gives the scores the same density, so another one only restates the latents.
"""

from dataclasses import replace

import numpy as np

from crl_jax.discover.graph import ancestors, strongest_dag
from crl_jax.discover.shift_graph import SATURATION, ShiftGraph
from crl_jax.discover.structure import Structure

# In standard errors, a weight that the shifts rule out, and one that they can see.
_REFUTED, _SEEN = 3.0, 2.5
# Where a latent's own change is fainter than this in the scores, to isolate it would give noise.
_UNRESOLVED = 0.03


def unread(weights: np.ndarray, shifts: ShiftGraph) -> np.ndarray:
    """Return (d, d): true for the covariances' `weights` that the shifts could not have seen."""
    faint = np.abs(weights) < _SEEN * shifts.errors
    return (weights != 0) & (faint | shifts.dense | shifts.dense[:, None])


def joined(
    found: Structure, errors: np.ndarray, shifts: ShiftGraph, overrule: bool
) -> np.ndarray | None:
    """Return the edges (d, d) of both, or None if the graph that was `found` stands.

    Args:
        errors: (d, d), of its weights.
        shifts: They have been tested on its edges too.
        overrule: They may replace a whole graph: the features are many, and nearly linear.
    """
    weights, against = found.adjacency, shifts.directed & ancestors(found.adjacency).T
    bound = np.sqrt(shifts.errors**2 + errors**2 + (SATURATION * shifts.weights) ** 2)
    differs = np.abs(shifts.weights - weights) > _REFUTED * bound
    seen = np.abs(shifts.weights) > _SEEN * shifts.errors
    changes = (shifts.directed & (differs | (weights == 0))) | (differs & ~seen & (weights != 0))
    whole, some = not shifts.dense.any(), shifts.directed.any()
    takes_over = {
        "span": some,
        "order": some and whole and not against.any(),
        "graph": whole and overrule and changes.any(),
    }
    if not takes_over[found.identified]:
        return None
    # An intervention that cuts only in part leaves its effects an edge from each further ancestor.
    kept = unread(weights, shifts) & ~ancestors(shifts.directed)
    kept |= (weights != 0) & seen
    return strongest_dag(2.0 * shifts.directed + kept, 0)


def restated(
    found: Structure, effects: np.ndarray, weights: np.ndarray, control: np.ndarray
) -> tuple[Structure, np.ndarray]:
    """Give `found` the latents among which the graph has these `weights` (d, d).

    Args:
        effects: (d, d), how far an intervention that moves latent i by 1 moves latent j now.
        control: (k, k), the covariance of the control's scores.

    Returns:
        The structure, and (d, d) what takes a weight to the units of its latents.
    """
    eye, touched = np.eye(d := found.d), (weights != 0) | (found.adjacency != 0)
    # A latent that no path joins to another stays as it is.
    linked = ancestors(touched | touched.T) + eye
    own = (eye - weights) @ (effects * linked)
    mixing = eye + np.linalg.solve(own.T @ own + _UNRESOLVED**2 * eye, own.T @ (eye - own)).T
    unmixing = mixing @ found.unmixing[:d]
    sd = np.sqrt((unmixing @ control * unmixing).sum(1))
    mixing, units = mixing / sd[:, None], sd[:, None] / sd
    again = replace(
        found,
        unmixing=np.vstack([mixing @ found.unmixing[:d], found.unmixing[d:]]),
        loadings=np.linalg.solve(mixing.T, found.loadings),
        adjacency=weights * units + 0.0,
        order=np.argsort(ancestors(weights).sum(0), kind="stable").tolist(),
        identified="graph",
        effects=None,
    )
    return again, units
