"""Does an edge keep its weight where its cause is intervened on? One that is not causal fades."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from crl_jax.support.either import each, library
from crl_jax.support.spacing import spaced
from crl_jax.verdict.measures.basis import Basis, solve, squares

MOST_ROWS, _PRODUCTS, _ROWS_A_TERM = 2000, 100, 30


class Drift(NamedTuple):
    """All are (d,), by child.

    Attributes:
        gain: The nats a row that a line of its own, wherever a parent is hit, gains beyond chance.
        freedom, rows: Of that regression.
    """

    gain: np.ndarray
    freedom: np.ndarray
    rows: np.ndarray


def sum_rows(groups: Any) -> tuple[Basis, Any]:
    """Return the basis, and its terms' products (groups, terms, terms) in `groups` of (rows, k)."""
    every = library(groups).concatenate(groups)
    basis = Basis.of(every, min(_PRODUCTS, len(every) // _ROWS_A_TERM))
    return basis, each(lambda z: (terms := basis.expand(z)) @ terms.T, groups)


def measure(nodes: Sequence[np.ndarray], hits: np.ndarray, edges: np.ndarray) -> Drift:
    """Test the `edges` (d, d). Curves are allowed for, since they bend a line just as well.

    Args:
        nodes: (rows, k) in each environment: the latents, then the context.
        hits: (interventions, d).
    """
    patterns, which = np.unique(np.pad(hits, ((1, 0), (0, 0))), axis=0, return_inverse=True)
    pooled = (np.concatenate(list(compress(nodes, which == i))) for i in range(len(patterns)))
    return of_sums(*sum_rows([spaced(z, MOST_ROWS) for z in pooled]), patterns, edges)


def of_sums(basis: Basis, grams: np.ndarray, patterns: np.ndarray, edges: np.ndarray) -> Drift:
    """Finish the test. `patterns` (groups, d) are the hits in each group of `sum_rows`."""
    d, k = len(edges), len(basis.centre)
    found = Drift(np.zeros(d), np.zeros(d), np.ones(d))
    for j in np.flatnonzero(edges.any(0)).tolist():
        kept, causes = ~patterns[:, j], np.flatnonzero(edges[:, j])
        lines = [(kept & patterns[:, i], t) for i in causes for t in (0, 1 + i)]
        if not (lines := [(where, term) for where, term in lines if where.any()]):
            continue
        side = np.array([grams[where, term].sum(0) for where, term in lines])
        corner = [[grams[a & b, s, t].sum() for a, s in lines] for b, t in lines]
        gram = np.block([[grams[kept].sum(0), side.T], [side, np.array(corner)]])
        curves = basis.terms_of(np.append(edges[:, j], np.ones(k - d, bool)))
        both = np.append(curves, grams.shape[1] + np.arange(len(lines)))
        before, after = (
            squares(gram, 1 + j, t, solve(gram, t, gram[t, 1 + j])) / max(gram[0, 0] - len(t), 1)
            for t in (curves, both)
        )
        found.gain[j], found.freedom[j] = np.log(before / after) / 2, len(lines)
        found.rows[j] = gram[0, 0]
    return found
