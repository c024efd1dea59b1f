"""How likely each entry of a graph is to be wrong, because the data can barely decide it."""

import numpy as np
from scipy.special import expit

from crl_jax.discover.graph import forward_pairs
from crl_jax.discover.structure import Structure
from crl_jax.infer.graph import quantile

_ROUNDS, _LEAST_BOUND = 30, 0.09


def strength_of_edges(z: np.ndarray, kept: np.ndarray, threshold: float) -> float:
    """Return the variance of the Gaussian in the prior of `chance_of_edges`."""
    return float(np.mean(np.append(z[kept], 2 * threshold) ** 2) / 3)


def chance_of_edges(z: np.ndarray, kept: np.ndarray, threshold: float) -> np.ndarray:
    """Return (pairs,): the chance of an edge, from scores `z` (pairs,) in standard errors.

    True edges are taken to be about as strong as the `kept` ones and one more of twice the
    `threshold`, and their share is estimated. Their prior, a Gaussian times the square, vanishes
    at 0: a negligible edge is no edge.
    """
    spread = strength_of_edges(z, kept, threshold)
    shrunk = spread / (1 + spread)
    evidence = shrunk * z**2 / 2 + np.log1p(shrunk * z**2) - 1.5 * np.log1p(spread)
    chance = kept.astype(float)
    for _ in range(_ROUNDS):
        chance = expit(evidence + np.log((1 + chance.sum()) / (1 + (1 - chance).sum())))
    return chance


def chance_of_reversal(effects: np.ndarray, order: list[int], error: float) -> np.ndarray:
    """Return (d, d): the chance that j comes before i, where `order` has it after.

    Either must move past the other and past all between them, which turns `effects` (d, d) that
    pointed forward into errors.
    """
    cost, rank = effects[np.ix_(order, order)] ** 2, np.argsort(order)
    price = np.triu(cost - cost.T)
    later = np.minimum.accumulate(price.cumsum(1)[:, ::-1], 1)[:, ::-1]
    earlier = np.minimum.accumulate(price[::-1].cumsum(0)[::-1], 0)
    chance = np.triu(expit(-np.minimum(later, earlier) / (2 * error**2)), 1)
    return chance[np.ix_(rank, rank)]


def backward(found: Structure, leeway: float) -> np.ndarray | None:
    """Return (d, d): each total effect against the causal order, over an edge's threshold."""
    if found.effects is None:
        return None
    # A threshold that the user chose says nothing of the error.
    bound = np.maximum(found.thresholds, _LEAST_BOUND) * leeway**0.5
    return np.abs(found.effects) * forward_pairs(found.order, found.d).T / bound[:, None]


def wrong_entries(found: Structure) -> np.ndarray:
    """Return (d, d): the chance that each entry is wrong, in a graph whose edges were tested."""
    d, edges = found.d, found.adjacency != 0
    bound = quantile(np.array(d * (d - 1) / 2))
    wrong, errors = np.zeros((d, d)), found.thresholds / bound
    clear = ~found.crosstalk.blurred
    tested = forward_pairs(found.order, d) & np.outer(clear, clear)
    chance = chance_of_edges((found.scores / errors)[tested], edges[tested], bound)
    wrong[tested] = np.abs(chance - edges[tested])
    if (effects := found.effects) is not None and edges.any():
        backward = effects.T[forward_pairs(found.order, d)]
        error = max(np.median(errors), np.sqrt(np.mean(backward**2)))
        turned = edges * chance_of_reversal(effects, found.order, error)
        wrong = np.maximum(wrong, turned + turned.T)
    return wrong
