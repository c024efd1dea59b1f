"""How firmly the data supports each edge."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from crl_jax.discover import graph
from crl_jax.discover.align import Regimes
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Read, Structure
from crl_jax.infer.moments import Moments
from crl_jax.metrics import match

_BUNDLES = _RESAMPLES = 20


def stability_of_tested_edges(
    structure: Structure, groups: Sequence[np.ndarray], seed: int
) -> np.ndarray:
    """Return (d, d): the share of bootstrap resamples in which the test keeps each edge.

    Args:
        groups: The representation (rows, k) of each environment. The latents and their order are
            held fixed.
    """
    return share_of_kept_edges(structure, bootstrap(groups, seed))


def bootstrap(groups: Sequence[np.ndarray], seed: int) -> Iterator[Moments]:
    """Yield the moments of resamples of `groups`, each (rows, k). Rows are drawn in bundles."""
    rng = np.random.default_rng(seed)
    parts = [
        Moments.of([rows[b::_BUNDLES] for b in range(min(_BUNDLES, len(rows)))]) for rows in groups
    ]
    for _ in range(_RESAMPLES):
        draws = (rng.multinomial(n := len(part.size), np.full(n, 1 / n), 1) for part in parts)
        pooled = (part.pool(draw) for part, draw in zip(parts, draws, strict=True))
        yield Moments(*map(np.concatenate, zip(*pooled, strict=True)))


def share_of_kept_edges(structure: Structure, resamples: Iterable[Moments]) -> np.ndarray:
    """Return (d, d): the share of the representation's `resamples` that keep each edge."""
    k, d, kept = len(structure.origin), structure.d, []
    allowed = graph.forward_pairs(structure.order, k)
    for drawn in resamples:
        moments = drawn.transform(structure.unmixing, structure.origin)
        regimes = Regimes.of(moments.whitened(), structure.targets)
        latents = np.linalg.inv(moments.whitener())
        scores = graph.score_edges(latents, regimes, allowed, structure.thresholds)
        edges = scores[:d, :d] > structure.thresholds
        kept.append(graph.ancestors(edges) if structure.identified == "order" else edges)
    clear = ~structure.crosstalk.blurred
    return np.mean(kept, axis=0) * np.outer(clear, clear)


def stability_of_given_edges(
    structure: Structure, reading: Reading, read: Read, seed: int
) -> np.ndarray:
    """Return (d, d): the share of bootstrap resamples in which `read` keeps each edge."""
    rng, probe = np.random.default_rng(seed), reading.groups[0][:1000]
    latents, kept = structure.latents(probe), np.zeros(structure.adjacency.shape)
    for _ in range(_RESAMPLES):
        drawn = [rows.take(rng.integers(len(rows), size=len(rows)), 0) for rows in reading.groups]
        again = read(reading.of_rows(drawn))
        ours, theirs = match(latents, again.latents(probe))
        kept[np.ix_(ours, ours)] += again.adjacency[np.ix_(theirs, theirs)] != 0
    return kept / _RESAMPLES
