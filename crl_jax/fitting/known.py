"""Holding a graph to the edges that the user knows, and saying where the data disagree.

The data are read without them first. So a mistaken edge bends no latent, and can be told.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from crl_jax.discover import graph
from crl_jax.discover.structural import Structural
from crl_jax.discover.structure import Structure
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.task import Task
from crl_jax.infer.moments import regress
from crl_jax.verdict.finding import Dispute


def _masks(task: Task, found: Structure) -> tuple[np.ndarray, np.ndarray, list[Dispute]]:
    """Return the required and the forbidden edges (d, d) among the latents."""
    latent = dict(zip(task.labels[1:], found.targets.tolist(), strict=True))
    edges, disputes = found.adjacency != 0, []
    required, forbidden = np.zeros((2, found.d, found.d), bool)
    reach = graph.ancestors(edges)
    for kind, pairs in zip(("required", "forbidden"), task.known, strict=True):
        for cause, effect in pairs:
            i, j, why = latent[cause], latent[effect], None
            if found.identified == "span":
                why = "no graph"
            elif min(i, j) < 0 or i == j:
                why = ("no latent" if min(i, j) < 0 else "one latent") * (kind == "required")
            elif required[i, j] if kind == "forbidden" else graph.ancestors(required)[j, i]:
                why = "clash"
            elif kind == "forbidden":
                forbidden[i, j], why = True, "seen" * int(edges[i, j])
            else:
                required[i, j] = True
                why = "reversed" if reach[j, i] else "unseen" * int(not edges[i, j])
            if why:
                disputes.append(Dispute(kind, cause, effect, why))
    return required, forbidden, disputes


def settled(task: Task, found: Structure) -> np.ndarray:
    """Return (d, d): true for the entries of the graph that the user's knowledge fixes."""
    required, forbidden, _ = _masks(task, found)
    return required | required.T | forbidden


def on_edges(attempt: Attempt, edges: np.ndarray) -> Structure:
    """Fit the mechanisms again, along other `edges` (d, d)."""
    found, moments, d = attempt.structure, attempt.reading.moments, len(edges)
    own, parents = found.density, graph.forward_pairs(found.order, len(found.origin))
    parents[:d, :d] = edges
    if attempt.reader and attempt.is_flexible:
        known, latents = np.asarray(own.found.weights) != 0, own.found.numbering[:d]
        known[np.ix_(latents, latents)] = edges
        again = attempt.reader.structure(attempt.reader.flexible(own.found, known))
        kept = {name: getattr(found, name) for name in ("scores", "thresholds")}
        return replace(again.standardised(attempt.reading.groups[0]), **kept)
    kept_cov = moments.transform(found.unmixing).spared(found.target_matrix).cov
    same = (edges == (found.adjacency != 0)).all(0)
    adjacency = np.where(same, found.adjacency, regress(kept_cov, parents)[:d, :d])
    if isinstance(own, Structural):
        own = own.on_edges(parents, moments)
    else:
        own = own.estimate(moments, (np.eye(d) - adjacency).T @ found.unmixing, found.targets)
    return replace(found, adjacency=adjacency, density=own)


def constrained(
    task: Task, found: Structure, refit: Callable[[np.ndarray], Structure] | None
) -> tuple[Structure, list[Dispute]]:
    """Return `found` with the known edges, and those of them on which the data disagree.

    Args:
        refit: Fits it again along other edges (d, d).
    """
    required, forbidden, disputes = _masks(task, found)
    before = found.adjacency != 0
    # Where a required edge closes a cycle, the weakest of the data's own edges gives way.
    ranks = np.where(required, np.inf, (1 + found.scores) * (before & ~forbidden))
    edges = graph.strongest_dag(ranks, 0)
    if refit is None or (edges == before).all():
        return found, disputes
    order = sorted(found.order, key=graph.ancestors(edges).sum(0).__getitem__)
    return replace(refit(edges), order=order, stability=found.stability), disputes
