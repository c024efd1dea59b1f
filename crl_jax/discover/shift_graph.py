"""The graph from mean shifts. It needs no variance in the control, nor interventions that cut."""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis.containment import Containment, Regression
from crl_jax.analysis.effects import LEVEL
from crl_jax.analysis.profiles import Profiles, overlap
from crl_jax.discover.graph import ancestors
from crl_jax.support.spacing import spaced

# In nats: what an edge must gain in the search, and the most that one feature may add in a test.
_PRICE, _MOST_EACH, _FITTED_WEIGHT = 4.0, 3.0, 2.0
# The search tries so many further effects of a cause at a time.
_TRIED = 6
_PROBED = 40
# Past this share of the features, a latent's own are not few.
DENSE, FEATURES_A_LATENT, FEWEST_FEATURES = 0.55, 4, 20
# A cause has so many features of its own, and leaves at most this share of its effect's alone.
# That share is well below the cause's own, or else the two only have something in common.
_OWN_FEATURES, _MOST_LEFT, _LOPSIDED = 4.5, 0.3, 0.6
# In standard errors over the features: what an edge must gain over its reverse, and its weight.
_DIRECTED, _WEIGHT = 1.3, 2.5
# Where features saturate, what a path passes on is off by about this share.
SATURATION = 0.12
# Of the features that many latents claim as their own, the share that follows one pattern.
_ONE_PATTERN, _FEWEST_COMMON, _MOSTLY = 0.7, 10, 0.85


class ShiftGraph(NamedTuple):
    """Arrays are (d, d), where [i, j] is of the edge i -> j.

    Attributes:
        weights, errors: Of the pairs that were tested, in the units of the shifts.
        directed: True at an edge.
        related: True at a pair whose shifts share a part, but which cannot be directed.
        dense: (d,), true for a latent whose own features are not few. Nothing is said of it.
    """

    weights: np.ndarray
    errors: np.ndarray
    directed: np.ndarray
    related: np.ndarray
    dense: np.ndarray

    def directed_by(self, before: np.ndarray) -> "ShiftGraph":
        """Direct the related pairs whose first is known to come `before` (d, d) the second."""
        known = self.related & before
        return self._replace(directed=self.directed | known, related=self.related & ~known)


def _toggled(model: Containment, cause: int, effects: np.ndarray) -> np.ndarray:
    """Return (d,): what `cause` gains if one of its `effects` (d,) is dropped, or one is added."""
    now, d = model.regress(np.array([cause]), effects[None]), len(effects)
    promise = np.where(effects | (np.arange(d) == cause), -1, model.promise(now)[0])
    tried = np.union1d(np.flatnonzero(effects), np.argsort(-promise)[: min(_TRIED, d - 1)])
    tried, gains = tried[tried != cause], np.full(d, -np.inf)
    sets = effects ^ np.eye(d, dtype=bool)[tried]
    scores = model.regress(np.full(len(sets), cause), sets).scores - now.scores
    gains[tried] = scores.sum(1) + _PRICE * np.where(effects[tried], 1, -1)
    return gains


def _climb(model: Containment, edges: np.ndarray) -> np.ndarray:
    """Add, drop and turn `edges` (d, d), each time the one that gains most."""
    edges, d = edges.copy(), len(edges)
    gains = np.array([_toggled(model, i, edges[i]) for i in range(d)])
    for _ in range(8 * d):
        paths = ancestors(edges)
        indirect = edges.astype(int) @ paths > 0
        turns = np.where(edges & ~indirect, gains + gains.T, 0)
        moves = np.stack([np.where(paths.T, 0, gains), turns])
        if moves.max() < 0.1:
            break
        turned, i, j = np.unravel_index(moves.argmax(), moves.shape)
        for cause, effect in [(i, j), (j, i)][: 1 + turned]:
            edges[cause, effect] ^= True
            gains[cause] = _toggled(model, int(cause), edges[cause])
    return edges


def _search(model: Containment, start: np.ndarray) -> np.ndarray:
    """Return the better of the edges (d, d) that are reached from none, and from `start`."""
    ends = [_climb(model, own) for own in (start & False, start)[: 1 + start.any()]]
    causes = np.arange(len(start))
    return max(ends, key=lambda own: model.regress(causes, own).scores.sum() - _PRICE * own.sum())


def _common(fit: Regression) -> np.ndarray:
    """Return (features,): those of one change that many latents share, such as stress."""
    z, d = fit.residual / np.sqrt(fit.noise), len(fit.own)
    if (shared := (np.abs(z) > 3).sum(0) >= max(3, d / 3)).sum() >= _FEWEST_COMMON:
        left, values, _ = np.linalg.svd(fit.own[:, shared], full_matrices=False)
        # A single strong latent would make a pattern by itself.
        if values[0] ** 2 > _ONE_PATTERN * values @ values and (left[:, 0] ** 2).max() < 0.6:
            along = left[:, 0] @ fit.residual
            return (along**2 > 4 * left[:, 0] ** 2 @ fit.noise) & ((np.abs(z) > 1.5).sum(0) >= 3)
    return np.zeros(z.shape[1], bool)


def _in_all(shifts: Profiles) -> np.ndarray:
    """Return (features,): those that nearly every latent moves the same way, unless one is them."""
    z = shifts.values / np.sqrt(shifts.variance)
    alike = np.abs((np.sign(z) * (np.abs(z) > 2)).sum(0)) >= max(4, 0.8 * len(z))
    squares = shifts.values**2 * shifts.clear
    some_effect = squares @ alike > _MOSTLY * squares.sum(1)
    return alike & (alike.sum() >= _FEWEST_COMMON) & ~some_effect.any()


def _discoveries(gains: np.ndarray, pairs: int) -> np.ndarray:
    """Choose among log Bayes factors at the false discovery rate, by Wang and Ramdas's e-BH."""
    ranked = -np.sort(-gains)
    passes = ranked >= np.log(pairs / LEVEL / np.arange(1, len(gains) + 1))
    return gains >= ranked[passes].min(initial=np.inf)


def _gains(model: Containment, edges: np.ndarray) -> tuple[Regression, np.ndarray, np.ndarray]:
    """Fit `edges` (d, d). Also return (edges, features): gains over no edge, and a turned one."""
    (i, j), eye = np.nonzero(edges), np.eye(len(edges), dtype=bool)
    whole = model.regress(np.arange(len(edges)), edges)
    gains = whole.scores[i] - model.regress(i, edges[i] & ~eye[j]).scores
    return whole, gains, gains + whole.scores[j] - model.regress(j, edges[j] | eye[i]).scores


def _contains(pair: Profiles) -> bool:
    alone, features = overlap(pair)
    return bool(features[0] > _OWN_FEATURES and alone[1] < min(_MOST_LEFT, _LOPSIDED * alone[0]))


def kept(shifts: Profiles, found: ShiftGraph) -> np.ndarray:
    """Return (d, d): true where a search on other `shifts` would neither drop nor turn a claim."""
    edges, holds = found.weights != 0, np.zeros(found.weights.shape, bool)
    whole, gains, lead = _gains(Containment(shifts), edges)
    holds[edges] = (gains.sum(1) > _PRICE) & ((lead.sum(1) > 0) | found.related[edges])
    return holds & (whole.weights * found.weights > 0)


def tested(shifts: Profiles, chance: np.ndarray, edges: np.ndarray) -> ShiftGraph:
    """Test each of `edges` (d, d) against its absence, and against its reverse.

    Args:
        shifts: (d, features), what a unit of each latent changes, through its effects too.
        chance: (d,), by how much each one's interventions move any latent's mean by chance.
    """
    model, eye = Containment(shifts), np.eye(d := len(edges))
    whole, gains, lead = _gains(model, edges)
    paths = np.linalg.inv(eye - np.abs(whole.weights)) - eye - np.abs(whole.weights)
    errors = np.sqrt(whole.errors**2 + chance[:, None] ** 2 + (SATURATION * paths) ** 2)
    (clear, directed), dense = np.zeros((2, d, d), bool), whole.density > DENSE
    evidence = gains.clip(-_MOST_EACH, _MOST_EACH).sum(1) - _FITTED_WEIGHT
    # The search tried every pair, so all of them count.
    clear[edges] = _discoveries(evidence, d * (d - 1))
    directed[edges] = lead.sum(1) > _DIRECTED * np.sqrt((lead**2).sum(1))
    for i, j in np.argwhere(directed).tolist():
        directed[i, j] = _contains(model.pair(whole, i, j))
    clear &= (np.abs(whole.weights) > _WEIGHT * errors) & ~dense & ~dense[:, None]
    return ShiftGraph(whole.weights, errors, clear & directed, clear & ~directed, dense)


def hinted(shifts: Profiles, chance: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return (d, d): the weight, in standard errors, that each pair would have beside `edges`."""
    model, d = Containment(shifts), len(edges)
    promise = np.where(
        edges | np.eye(d, dtype=bool), -1, model.promise(model.regress(np.arange(d), edges))
    )
    found, causes = np.zeros((d, d)), np.arange(d)
    for effects in np.argsort(-promise)[:, : min(_TRIED, d - 1)].T:
        fit = model.regress(causes, edges | np.eye(d, dtype=bool)[effects])
        found[causes, effects] = (np.abs(fit.weights) / np.hypot(fit.errors, chance[:, None]))[
            causes, effects
        ]
    return found * (promise >= 0) * ~ancestors(edges).T


def are_distinct(profiles: Profiles) -> bool:
    """Tell whether `profiles` (some, features) are clear and sparse, and so tell latents apart."""
    some = profiles.take(spaced(np.arange(len(profiles.values)), _PROBED))
    clear = np.median(some.clear.sum(1)) >= FEWEST_FEATURES
    return bool(clear and Containment(some).alone.density.min() <= DENSE)


def searched(shifts: Profiles, start: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the edges (d, d) to test, and the features (features,) to test them on.

    None means that no latent changes few features. Some latent has no effect, so one would.
    `start` (d, d) has the edges that covariances show.
    """
    model, d = Containment(shifts), len(shifts.values)
    if model.alone.density.min() > DENSE:
        return None
    edges = _search(model, start)
    whole, sure = model.regress(np.arange(d), edges), edges.copy()
    # Edges that are barely contained may stand in for a common change, and so hide it.
    for i, j in np.argwhere(edges).tolist():
        sure[i, j] = overlap(model.pair(whole, i, j)).alone[1] < _MOST_LEFT / 2
    if (common := _in_all(shifts) | _common(model.regress(np.arange(d), sure))).any():
        edges = _search(Containment(shifts.take((slice(None), ~common))), start)
    return edges, ~common
