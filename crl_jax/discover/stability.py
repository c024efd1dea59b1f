"""How firmly the data supports each edge."""

from collections.abc import Sequence

import numpy as np

from crl_jax.discover import graph
from crl_jax.discover.align import Regimes
from crl_jax.discover.moments import Moments
from crl_jax.discover.structure import Structure


def edge_stability(structure: Structure, groups: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Return (d, d): the share of bootstrap resamples in which the edge rule keeps each edge.

    Args:
        groups: The representation (rows, k) of each environment. Rows are resampled in 20 bundles
            each, with the latents and their order held fixed.
    """
    bundles, resamples, rng = 20, 20, np.random.default_rng(seed)
    k, d = len(structure.origin), structure.d
    if structure.identified == "span":
        return np.zeros((d, d))
    parts = [Moments.of([rows[b::bundles] for b in range(bundles)]) for rows in groups]
    parts = [part.transform(structure.unmixing, structure.origin) for part in parts]
    allowed, kept = graph.forward_pairs(structure.order, k), np.zeros((d, d))
    for _ in range(resamples):
        draws = rng.multinomial(bundles, np.full(bundles, 1 / bundles), (len(parts), 1))
        pooled = (part.pool(draw) for part, draw in zip(parts, draws, strict=True))
        moments = Moments(*map(np.concatenate, zip(*pooled, strict=True)))
        regimes = Regimes.of(moments.whitened(), structure.targets)
        latents = np.linalg.inv(moments.whitener())
        scores = graph.score_edges(latents, regimes, allowed, structure.thresholds)
        edges = scores[:d, :d] > structure.thresholds
        kept += graph.ancestors(edges) if structure.identified == "order" else edges
    clear = ~structure.crosstalk.blurred
    return kept / resamples * np.outer(clear, clear)
