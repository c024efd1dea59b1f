"""The latents and the graph again, where many latents leave much error in the representation.

The first read-out inverts the representation, which magnifies its error. This one fits how each
node's noise loads on it. An intervention moves the mean along its target's loading `l`, and changes
the covariance by `l v' + v l'`, where `v` is minus the target's covariance with the representation,
plus a multiple of `l`. Error that is alike in all environments drops out of both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crl_jax.discover import graph
from crl_jax.discover.crosstalk import SEVERE_PAIR, Crosstalk
from crl_jax.discover.optimize import descend
from crl_jax.discover.reading import Reading
from crl_jax.discover.stability import bootstrap
from crl_jax.discover.structure import Structure, oriented
from crl_jax.infer.moments import Moments, apply, unit

# With fewer latents or less error, the first read-out finds fewer false edges than this one.
_FEWEST, _MOST_SIGNAL = 32, 0.9
# Per latent. Each is regressed on d numbers only, which cannot tell many parents apart.
_MOST_EDGES = 3
# Each round's share of the threshold. An edge that is left out bends the loadings until it no
# longer shows, so some rounds keep doubtful ones.
_ROUNDS = (0.6, 0.4, 1.0, 0.4, 1.0, 1.0)
# The loadings lean toward the edges that they were fitted under, which inflates their scores.
_INFLATION, _SMALLEST_ERROR = 1.45, 0.022
# Of the decoder's account of the signal, beside that of one intervention's moments.
_SIGNAL_WEIGHT = 2.0


class _Changes(NamedTuple):
    """What each intervention adds to the whitened moments that all environments share.

    Attributes:
        own: (d, interventions), what each is worth to its target, in rows.
        mean: (interventions, d), scaled to have the error of so many rows.
        cov: (interventions, d, d).
        base: (d, d), the shared covariance.
    """

    own: np.ndarray
    mean: np.ndarray
    cov: np.ndarray
    base: np.ndarray

    @property
    def targets(self) -> np.ndarray:
        return self.own.argmax(0)

    @classmethod
    def of(cls, white: Moments, targets: np.ndarray, axes: np.ndarray) -> "_Changes":
        """`axes` (d, d) are the directions of the loadings. All environments pool their rows."""
        share, acts = white.size / white.size.sum(), np.append(False, targets >= 0)
        along, mean, cov = axes[targets[acts[1:]]], white.mean[acts], white.cov[acts]
        origin, base, pooled = white.mean[0], white.cov[0], np.tensordot(share, white.cov, 1)
        for _ in range(10):
            shift, v = _along(along, mean - origin, cov - base)
            origin = share @ white.mean - (share[acts] * shift) @ along
            half = (along.T * share[acts]) @ v
            base = pooled - half - half.T
        # The wider an intervention spreads its rows along the loading, the less certain is `v`.
        # Only the root counts, since the encoder's own error does not grow with it.
        width = np.sqrt((apply(cov, along) * along).sum(1).clip(1))
        own = (targets[acts[1:]] == np.arange(len(axes))[:, None]) * white.size[acts] / width
        return cls(own, (mean - origin) * np.sqrt(width)[:, None], cov - base, base)

    def turned(self, axes: np.ndarray) -> np.ndarray:
        """Return `axes` (d, d) after a step of alternating least squares, which needs no graph."""
        shift, v = _along(axes[self.targets], self.mean, self.cov)
        gram = np.tensordot(self.own, v[:, :, None] * v[:, None], 1)
        gram += (self.own @ (shift**2 + (v**2).sum(1)))[:, None, None] * np.eye(len(axes))
        pull = self.own @ (shift[:, None] * self.mean + apply(self.cov, v))
        return unit(np.linalg.solve(gram, pull[..., None])[..., 0])


def _along(axes: np.ndarray, mean: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the best shift (interventions,) and `v` (interventions, d), for unit loadings."""
    moved = apply(cov, axes)
    return (mean * axes).sum(1), moved - 0.5 * (moved * axes).sum(1, keepdims=True) * axes


def _lengths(axes: np.ndarray, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the loadings (d, d) along `axes`, and the covariance (d, d) that they should make.

    The decoder tells in which directions the error lies, but hardly how much there is. The amount
    is that at which independent noise terms along `axes` best make up the rest.
    """
    share, vectors = np.linalg.eigh(signal)
    fits = []
    for factor in 2 ** np.arange(-1, 5.1, 0.25):
        clean = (vectors * (share / (share + factor * (1 - share)))) @ vectors.T
        seen = (axes @ clean * axes).sum(1)
        squares = np.linalg.solve((axes @ axes.T) ** 2, seen)
        fits.append((squares @ seen / (clean**2).sum(), squares, clean))
    _, squares, clean = max(fits, key=lambda fit: fit[0])
    return axes * np.sqrt(squares.clip(1e-3))[:, None], clean


def _select(
    y: np.ndarray, x: np.ndarray, bound: float, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress `y` (d,) stepwise on the rows of `x` (some, d), until all that count pass `bound`.

    Args:
        start: (some,), nonzero for the rows to begin with.

    Returns:
        The weights (some,), and the length (some,) of the part of `y` that each alone explains.
    """
    gram, cross, chosen = x @ x.T, x @ y, np.flatnonzero(start).tolist()
    for _ in range(3 * len(x)):
        precision, weights = np.linalg.inv(gram[np.ix_(chosen, chosen)]), np.zeros(len(x))
        weights[chosen] = precision @ cross[chosen]
        rest = gram.diagonal() - (gram[:, chosen] @ precision * gram[:, chosen]).sum(1)
        gains = np.abs(cross - gram @ weights) / np.sqrt(rest.clip(1e-12))
        gains[chosen] = 0
        scores = gains.copy()
        scores[chosen] = np.abs(weights[chosen]) / np.sqrt(precision.diagonal())
        if chosen and scores[chosen].min() <= bound:
            chosen.pop(int(scores[chosen].argmin()))
        elif gains.max() > bound:
            chosen.append(int(gains.argmax()))
        else:
            break
    return weights, scores


def _edges(
    changes: _Changes, loadings: np.ndarray, ties: np.ndarray, first: Structure, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the scores (d, d) of edges, whose scores must pass `bounds` (d,).

    Args:
        first: Gives the order, and the edges to start from.
        ties: (d, d), each latent's covariance with the representation. Apart from its own
            loading, it is the weighted sum of its parents'.
    """
    axes, lengths = unit(loadings), np.linalg.norm(loadings, axis=1)
    # Each entry has an error of one over the root of the rows.
    seen = -changes.own @ apply(changes.cov, axes[changes.targets]) / changes.own.sum(1)[:, None]
    (weights, scores), order = np.zeros((2, *loadings.shape)), first.order
    for rank, j in enumerate(order[1:], 1):
        both = np.vstack([seen[j], lengths[j] * ties[order[:rank]]])
        both -= np.outer(both @ axes[j], axes[j])
        weights[order[:rank], j], scores[order[:rank], j] = _select(
            both[0], both[1:], bounds[j], first.adjacency[order[:rank], j]
        )
    return weights, scores


def _refit(
    changes: _Changes, loadings: np.ndarray, weights: np.ndarray, clean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the loadings (d, d) and the nonzero `weights` (d, d) to the changes, by least squares."""
    d, edges, targets = len(loadings), weights != 0, changes.targets
    own = changes.own * d / changes.own.sum()

    def unpacked(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.zeros((d, d))
        weights[edges] = point[d * d :]
        return point[: d * d].reshape(d, d), weights

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        loadings, weights = unpacked(point)
        paths = np.linalg.inv(np.eye(d) - weights.T)
        ties, hit = paths @ loadings, loadings[targets]

        def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return (a * b).sum(1, keepdims=True)

        # Each intervention's new mean and variance have closed forms.
        square, moved = dot(hit, hit), apply(changes.cov, hit)
        shift = dot(changes.mean, hit) / square
        spread = (dot(moved, hit) / (2 * square) + dot(ties[targets], hit)) / square
        v = spread * hit - ties[targets]
        overlap, size = dot(hit, v), dot(v, v)
        misfit = 0.5 * (square * (size - shift**2) + overlap**2) - dot(moved, v)
        by_v = square * v + overlap * hit - moved
        by_hit = (shift**2 + size) * hit + overlap * v + spread * by_v
        by_hit -= shift * changes.mean + apply(changes.cov, v)
        by_ties, excess = -paths.T @ own @ by_v, loadings.T @ loadings - clean
        value = (own @ misfit).sum() + 0.25 * _SIGNAL_WEIGHT * (excess**2).sum()
        by_loadings = own @ by_hit + by_ties + _SIGNAL_WEIGHT * loadings @ excess
        return value, np.append(by_loadings, (ties @ by_ties.T)[edges])

    return unpacked(descend(objective, np.append(loadings, weights[edges]), 100)[0])


class Sharpened(NamedTuple):
    """A second read-out.

    Attributes:
        loadings, ties: (d, d), as `_edges` takes them, for the whitened representation.
    """

    structure: Structure
    loadings: np.ndarray
    ties: np.ndarray

    def stability(self, reading: Reading, seed: int) -> np.ndarray:
        """Return (d, d): the share of resamples that keep each edge, under these loadings."""
        found, kept = self.structure, []
        for drawn in bootstrap(reading.groups, seed):
            white = drawn.transform(reading.whitener, found.origin)
            changes = _Changes.of(white, found.targets, unit(self.loadings))
            kept.append(_edges(changes, self.loadings, self.ties, found, found.thresholds)[0])
        return np.mean(np.array(kept) != 0, 0)


def applies(found: Structure, reading: Reading) -> bool:
    """Tell whether `found` is a graph of many latents with much error, in the paper's model."""
    plain = found.identified == "graph" and found.hits is None and not found.given
    chosen = reading.config.edge_threshold is not None or not reading.config.refine
    if not plain or chosen or reading.signal is None or not _FEWEST <= found.d == len(found.origin):
        return False
    # Error makes many latents overlap a little. A pair that overlaps much is really confused.
    blurred = unit(found.loadings[found.crosstalk.blurred] @ reading.whitener)
    confused = (np.triu(blurred @ blurred.T, 1) ** 2 > SEVERE_PAIR).any()
    sparse = np.count_nonzero(found.adjacency) <= _MOST_EDGES * found.d
    return bool(reading.signal.diagonal().mean() < _MOST_SIGNAL and sparse and not confused)


def sharpen(found: Structure, reading: Reading) -> Sharpened:
    """Keep the targets and the order of `found`, and find its latents and edges again."""
    assert reading.signal is not None
    d, white = found.d, reading.moments.whitened()
    axes = unit(np.linalg.inv(reading.whitened(found.mechanisms.noise)).T)
    for _ in range(10):
        axes = (changes := _Changes.of(white, found.targets, axes)).turned(axes)
    latents = unit(reading.whitened(found.unmixing))
    loadings, clean = _lengths(axes * np.sign((axes * latents).sum(1))[:, None], reading.signal)
    errors = changes.own.sum(1) ** -0.5
    thresholds = graph.quantile(d) * np.maximum(_INFLATION * errors, _SMALLEST_ERROR)
    weights = 1e-6 * (found.adjacency != 0)
    loadings, weights = _refit(changes, loadings, weights, clean)
    for share in _ROUNDS:
        ties = np.linalg.solve(np.eye(d) - weights.T, loadings)
        weights, scores = _edges(changes, loadings, ties, found, share * thresholds)
        loadings, weights = _refit(changes, loadings, weights, clean)
    ties = np.linalg.solve(np.eye(d) - weights.T, loadings)

    # The latents are posterior means, and the weights are those between the true latents.
    means = np.linalg.solve(changes.base, ties.T).T
    latents = oriented(means, white, found.targets)
    spread = np.linalg.norm(np.linalg.inv(np.eye(d) - weights), axis=0)
    spread *= np.sign((latents * means).sum(1))
    unmixing = latents @ reading.whitener
    structure = replace(
        found,
        unmixing=unmixing,
        loadings=np.linalg.pinv(unmixing).T,
        crosstalk=Crosstalk.none(d, d),
        adjacency=weights * spread[:, None] / spread,
        scores=scores,
        thresholds=thresholds,
    )
    return Sharpened(structure, loadings, ties)
