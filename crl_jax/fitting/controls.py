"""Is the control one? A pattern may catch a guide that acts, and the label 0 may be any label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import chdtri
from sklearn.utils.extmath import randomized_svd

from crl_jax.analysis.effects import whitener
from crl_jax.analysis.factors import Factors, find_factors
from crl_jax.data.environments import MIN_ROWS, Environments, Label
from crl_jax.data.within import codes_of
from crl_jax.fitting.effect_tests import bundles_of, covariance, find_effects
from crl_jax.fitting.feed import Feed
from crl_jax.support.spacing import spaced
from crl_jax.verdict.finding import ControlCheck

_COMPONENTS, _MOST_VALUES, _MOST_LABELS = 24, 8_000_000, 200
# Of one label: to measure its distances, and to test it.
_COMPARED_ROWS, _MOST_ROWS = 600, 5000
# A label with fewer rows cannot be tested, and does little harm.
_FEWEST_ROWS = 10
# The levels at which one label is tested again, and at which any is taken to differ.
_SUSPICION, _LEVEL = 0.01, 1e-3
# The vote of a label in line with two candidates, and the lead that settles which is the control.
_IN_LINE, _CLEAR_VOTES = 0.2, 2

Groups = dict[Label, np.ndarray]


@dataclass(frozen=True)
class _Labels:
    """Some labels' rows, and how far apart their means lie.

    Attributes:
        rows: Sorted, some of each label.
        distance: (labels, labels), in standard deviations, less what chance gives.
        alike: (labels, labels), true where chance can explain it.
    """

    feed: Feed
    groups: Groups
    rows: np.ndarray
    distance: np.ndarray
    alike: np.ndarray

    @classmethod
    def of(cls, feed: Feed, groups: Groups) -> "_Labels":
        width = int(np.prod(feed.observation.shape))
        each = int(np.clip(_MOST_VALUES // width // len(groups), MIN_ROWS, _COMPARED_ROWS))
        some = [spaced(rows, each) for rows in groups.values()]
        rows, sizes = np.sort(np.concatenate(some)), np.array([len(own) for own in some])
        x = np.concatenate([block.reshape(-1, width) for _, block in feed.stream(rows)])
        axes = randomized_svd(x - x.mean(0), min(_COMPONENTS, width), random_state=0)[2].T
        h, codes = x @ axes, codes_of(some, feed.source.shape[0])[rows]
        white, k = h @ whitener(h, codes), axes.shape[1]
        means = np.array([white[codes == code].mean(0) for code in range(len(some))])
        squares, error = cdist(means, means, "sqeuclidean"), 1 / sizes + 1 / sizes[:, None]
        distance = np.sqrt((squares - k * error).clip(0))
        return cls(feed, groups, rows, distance, squares < chdtri(k, _LEVEL) * error)

    @cached_property
    def _factors(self) -> Factors:
        return find_factors(*covariance(self.feed, self.rows))

    def p_values(self, control: list[Label], others: list[Label]) -> dict[Label, float]:
        """Test each of `others` against the pooled labels `control`."""
        rows = {label: spaced(self.groups[label], _MOST_ROWS) for label in control + others}
        controls = {label: rows.pop(label) for label in control}
        pooled = np.sort(np.concatenate(list(controls.values())))
        environments = Environments([control[0], *rows], [pooled, *rows.values()], controls)
        tested = find_effects(self.feed, bundles_of(self.feed, environments), self._factors)
        return dict(zip(others, tested.p_values, strict=True))


def _others(environments: Environments) -> Groups:
    return dict(
        spaced([*zip(environments.labels, environments.rows, strict=True)][1:], _MOST_LABELS)
    )


def _likeliest(found: _Labels, sizes: np.ndarray) -> tuple[int, float]:
    """Return which of the first labels, with `sizes` rows, is the control, and by how many votes.

    An intervention on another latent lies nearer to the control than to a label that acts. One on
    the same latent lies in line with the two, and says little.
    """
    squares, margins = found.distance**2, []
    for label in range(len(sizes)):
        rivals = np.flatnonzero(~found.alike[label, : len(sizes)])
        own, theirs, gap = squares[label], squares[rivals], squares[label, rivals, None] + 1e-9
        beside = own - (own + gap - theirs) ** 2 / (4 * gap)
        apart = (beside > np.minimum(own, theirs) / 2) & ~found.alike[label] & ~found.alike[rivals]
        votes = np.sign(theirs - own) * np.where(apart, 1, _IN_LINE)
        margins.append(votes.sum(1).min(initial=np.inf))
    # One that is like all others may only be too small to tell, so it must not win by that.
    known = np.where(np.isinf(margins), -np.inf, margins)
    best = np.lexsort((-sizes, -known))[0]
    return int(best), margins[best]


def check_pool(feed: Feed, environments: Environments) -> ControlCheck:
    """Test each of the control's labels against the others."""
    pool = {label: own for label, own in environments.controls.items() if len(own) >= _FEWEST_ROWS}
    names, sizes = list(pool), np.array([len(rows) for rows in pool.values()])
    if len(names) < 2 or sizes.sum() - sizes.min() < MIN_ROWS:
        return ControlCheck()
    found = _Labels.of(feed, pool | _others(environments))

    def differing(control: list[Label], tested: list[Label], level: float) -> list[Label]:
        if not tested or sum(len(pool[name]) for name in control) < MIN_ROWS:
            return []
        return [name for name, p in found.p_values(control, tested).items() if p < level]

    centre, votes = _likeliest(found, sizes)
    distance = found.distance[centre, : len(names)]
    ranked = np.lexsort((-sizes, np.arange(len(names)) != centre, distance))
    count = 1 + np.searchsorted(sizes[ranked].cumsum(), max(MIN_ROWS, sizes.sum() / 4))
    count = min(count, max(found.alike[centre, ranked].sum(), 1))
    core, rest = ([names[i] for i in part] for part in np.split(ranked, [count]))
    # The core was picked for being alike, so it only names the suspects. Then it is tested itself.
    suspects = differing(core, rest, _SUSPICION)
    suspects += differing([name for name in rest if name not in suspects], core, _SUSPICION)
    clear = differing(
        [name for name in names if name not in suspects], suspects, _LEVEL / len(names)
    )
    out = np.array([name in clear for name in names])
    divided = votes < _CLEAR_VOTES and max(out.mean(), out @ sizes / sizes.sum()) > 1 / 3
    return ControlCheck([name for name in names if name in clear], bool(divided))


def check_zero(feed: Feed, environments: Environments) -> ControlCheck:
    """Look for labels that agree with each other and not with the one that was assumed."""
    zero, others = environments.labels[0], _others(environments)
    if len(others) < 2:
        return ControlCheck(assumed=True)
    found, names = _Labels.of(feed, {zero: environments.rows[0]} | others), list(others)
    fellows = found.alike.sum(1) - 1
    if fellows[1:].max() <= fellows[0]:
        return ControlCheck(assumed=True)
    rival = names.pop(fellows[1:].argmax())

    def agreeing(control: Label, tested: list[Label]) -> list[Label]:
        return [name for name, p in found.p_values([control], tested).items() if p > _LEVEL]

    theirs = agreeing(rival, [zero, *names])
    if zero in theirs or len(theirs) <= len(agreeing(zero, names)):
        return ControlCheck(assumed=True)
    return ControlCheck(assumed=True, rivals=sorted([rival, *theirs]))
