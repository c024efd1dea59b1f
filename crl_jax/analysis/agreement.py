"""Do the interventions on one latent change the same features?

Factors hold only a part of each shift, and two shifts may be alike in that part alone. A cause's
shift is also much like its effect's, and differs only by the cause's own features.
"""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis.grouping import ALIKE, Grouping, Shifts
from crl_jax.analysis.profiles import Profiles, overlap
from crl_jax.infer.moments import unit

# Features that saturate turn the shifts of one latent apart, but not as far as this cosine.
_UNLIKE = 0.5
# From this cosine, two that the factors hold apart act on one latent.
_SAME = 0.85
# What one profile must lack of another, in squared change and in features. A guide's own transcript
# is not enough, nor are the few features that can move only one way.
_OWN_SHARE, _OWN_FEATURES = 0.08, 6
_MOST_FELLOWS = 20


def _have_own(pair: Profiles) -> np.ndarray:
    """Return (2,): true for each of a `pair` (2, features) with features the other lacks."""
    alone, features = overlap(pair)
    fewest = np.maximum(_OWN_FEATURES, _OWN_SHARE * pair.clear.sum(1))
    return (alone > _OWN_SHARE) & (features > fewest)


def beyond_the_rest(profiles: Profiles, j: int) -> bool:
    """Tell whether `j` of `profiles` (some, features) has features that the others all lack."""
    own = np.arange(len(profiles.values)) == j
    rest = np.linalg.lstsq(profiles.values.T * ~own, profiles.values[j])[0]
    return bool(_have_own(profiles.mixed(np.array([own, rest]), 0 * rest))[0])


class Acting(NamedTuple):
    """The `profiles` (acting, features) of the interventions that are true in `which`.

    Attributes:
        shared: (acting,), the share of each one's variance that comes of the control.
    """

    which: np.ndarray
    profiles: Profiles
    shared: np.ndarray

    def _pair(self, e: int, others: list[int], weights: np.ndarray) -> tuple[Profiles, float]:
        """Return `e` and the weighted sum of `others`, and the control's part in their product."""
        places = (self.which.cumsum() - 1)[[e, *others]]
        some, shared = self.profiles.take(places), self.shared[places]
        mixing = np.array([np.arange(len(places)) == 0, np.append(0, weights)], float)
        control = mixing @ np.sqrt(some.variance * shared[:, None])
        return some.mixed(mixing, shared), float(control[0] @ control[1])

    def cosine(self, e: int, others: list[int], weights: np.ndarray) -> tuple[float, float]:
        """Return that of `e` with the sum of `others`, corrected for error, and its error."""
        (values, variance), shared = self._pair(e, others, weights)
        # A squared length is taken to be no less than its own standard error.
        least = np.sqrt(2 * (variance**2).sum(1))
        lengths = np.sqrt(np.maximum((values**2 - variance).sum(1), least).prod())
        error = np.sqrt((variance * values[::-1] ** 2).sum(1).max()) / lengths
        return float((values[0] @ values[1] - shared) / lengths), float(error)

    def suits(self, e: int, group: list[int], shifts: Shifts, home: bool, free: bool) -> bool:
        """Tell whether `e` acts as the `group` does.

        Args:
            home: The factors put it there.
            free: It may start a group instead.
        """
        if not (others := group[:_MOST_FELLOWS]):
            return True
        own = unit(self.profiles.values[(self.which.cumsum() - 1)[[e, *others]]])
        weights = own[1:] @ own[0] * np.sqrt(shifts.energy[others].clip(0)) / shifts.errors[others]
        cosine, error = self.cosine(e, others, weights)
        if cosine < (min(_UNLIKE, ALIKE - 2 * error) if home else _SAME):
            return False
        return (home and not free) or not _have_own(self._pair(e, others, weights)[0]).any()


def agreeing(
    acting: Acting,
    founders: np.ndarray,
    fixed: bool,
    found: Grouping,
    shifts: Shifts,
    still: np.ndarray,
) -> Grouping:
    """Go over the groups by their profiles, the clearest intervention first.

    Args:
        founders: (interventions,), true for those that may start a group.
        fixed: The number of groups was given, so one that is unlike its fellows is only taken out.
        still: (interventions,), true for those that were not placed by their mean.
    """
    targets, homes = found.targets.copy(), np.arange(d := len(found.directions))
    groups: list[list[int]] = [[] for _ in range(d)]
    directions, places = unit(acting.profiles.values), acting.which.cumsum() - 1
    ranked = np.argsort(-shifts.energy / shifts.errors, kind="stable")
    for e in ranked[((targets >= 0) & ~still & acting.which)[ranked]].tolist():
        home, free = homes[targets[e]], founders[e] and not fixed
        near = [directions[places[own[0]]] @ directions[places[e]] if own else 0 for own in groups]
        free &= sum(map(bool, groups)) < shifts.vectors.shape[1]

        choices = np.argsort(-np.abs(near), kind="stable").tolist()
        choices = [j for j in choices if j == home or (abs(near[j]) > _UNLIKE and not fixed)]
        choices.sort(key=lambda j: not groups[j])
        suits = (j for j in choices if acting.suits(e, groups[j], shifts, j == home, free))
        if (chosen := next(suits, -1)) < 0 and free:
            chosen, groups = len(groups), [*groups, []]
        if chosen >= 0:
            groups[chosen].append(e)
            # The first of its group takes the others along.
            homes[targets[e]] = home if groups[home] else chosen
        targets[e] = chosen
    return found.regrouped(targets, shifts, founders & ~still)
