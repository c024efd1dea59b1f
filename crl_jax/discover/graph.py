"""The causal order and the edges, with no knowledge of how many there are."""

import numpy as np
from scipy.sparse import csgraph

from crl_jax.discover.align import Regimes

# Encoder error alone is significant in a large sample, so a score's error is at least this.
# Imperfect interventions give fainter scores, and a false edge there is mostly a true ancestor.
_SMALLEST_ERROR = {"perfect": 0.034, "imperfect": 0.026}
_LARGEST_BIAS = 0.06


def noise_effects(latents: np.ndarray, noise: np.ndarray, d: int) -> np.ndarray:
    """Return (d, d): [i, j] is the correlation of latent j with the noise of node i != j.

    It is 0 unless i is an ancestor of j, whether interventions move means or only variances.
    """
    effects = (latents @ np.linalg.inv(noise))[:d, :d].T
    return effects / np.linalg.norm(effects, axis=0) * (1 - np.eye(d))


def causal_order(effects: np.ndarray) -> list[int]:
    """Order the nodes so that the least of `effects` (d, d), squared, points backward."""
    cost = effects**2
    rest, order = list(range(len(cost))), []
    while rest:
        order.append(rest.pop(int(cost[np.ix_(rest, rest)].sum(0).argmin())))
    for _ in range(20):
        before = list(order)
        for node in before:
            order.remove(node)
            price = np.append(0, np.cumsum(cost[node, order] - cost[order, node]))
            order.insert(int(price.argmin()), node)
        if order == before:
            break
    return order


def forward_pairs(order: list[int], k: int) -> np.ndarray:
    """Return (k, k): true where `order` allows an edge. Context latents may cause any node."""
    d, rank = len(order), np.argsort(order)
    allowed = np.zeros((k, k), bool)
    allowed[:d, :d] = rank[:, None] < rank
    allowed[d:, :d] = True
    return allowed


def quantile(d: int) -> float:
    """Return the standard errors that no absent edge among `d` nodes is likely to pass."""
    return float(np.sqrt(2 * np.log(max(d * (d - 1) / 2, 20)) + 1))


def edge_thresholds(
    effects: np.ndarray, order: list[int], rows: np.ndarray, intervention: str
) -> np.ndarray:
    """Return (d,): the score above which an edge into each node is kept.

    Effects that point backward are pure error, so they measure what the encoder got wrong. That
    and the sampling error of each node's `rows` are scaled to the number of pairs tested.
    """
    d = len(order)
    backward = np.abs(effects.T[forward_pairs(order, d)])
    spread = 1.48 * np.median(backward) if d > 1 else 0.0
    bias = np.clip(spread**2 - np.median(1 / rows), 0, _LARGEST_BIAS**2)
    least = _SMALLEST_ERROR[intervention]
    # With few rows the latents are uncertain too, which the scores' own errors leave out.
    floor = np.maximum(least, 0.65 * least + 0.8 / np.sqrt(rows))
    return quantile(d) * np.maximum(floor, np.sqrt(1 / rows + bias))


def score_edges(
    latents: np.ndarray, regimes: Regimes, allowed: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Score the `allowed` (k, k) edges, dropping each node's weakest parent until all pass.

    An edge shows as a regression weight that differs between the node's own interventions and all
    other rows. Its score is that difference in standard errors, over the root of the number of
    rows, so it has no unit and does not grow with n. A dropped edge keeps its last score.
    """
    kept, cut = (part.transform(latents).cov for part in regimes)
    scores = np.zeros(allowed.shape)
    for j, threshold in enumerate(thresholds):
        parents = np.flatnonzero(allowed[:, j])
        usual, usual_error = _regression(kept[j], parents, j)
        intervened, error = _regression(cut[j], parents, j)
        weight = usual - intervened
        error = error + usual_error * regimes.cut.size[j] / regimes.kept.size[j]
        while len(parents):
            score = np.abs(weight) / np.sqrt(np.maximum(error.diagonal(), 1e-300))
            scores[parents, j] = score
            weakest = int(score.argmin())
            if score[weakest] > threshold:
                break
            gain, rest = error[weakest] / error[weakest, weakest], np.arange(len(score)) != weakest
            weight = (weight - gain * weight[weakest])[rest]
            error = (error - np.outer(gain, error[weakest]))[rest][:, rest]
            parents = parents[rest]
    return scores


def _regression(cov: np.ndarray, parents: np.ndarray, node: int) -> tuple[np.ndarray, np.ndarray]:
    precision = np.linalg.inv(cov[parents][:, parents])
    weight = precision @ cov[parents, node]
    return weight, (cov[node, node] - weight @ cov[parents, node]) * precision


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
