"""Do the interventions on one latent change the same features?

Factors hold only a part of each shift, and two shifts may be alike in that part alone.
"""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis.grouping import ALIKE, Grouping
from crl_jax.infer.moments import Moments

# Features that saturate turn the shifts of one latent apart, but not as far as this cosine.
_UNLIKE = 0.5
_MOST_FELLOWS = 20


class FeatureShifts(NamedTuple):
    """Each intervention's mean, less the control's, in units of each feature's noise.

    Attributes:
        vectors, variance: (interventions, features), the shift and its squared standard error.
        shared: The part of that variance which is the control's, summed over the features.
    """

    vectors: np.ndarray
    variance: np.ndarray
    shared: float

    def _energy(self, vector: np.ndarray, variance: np.ndarray) -> float:
        """Return a squared length without its error, but no less than its own standard error."""
        return max((vector**2 - variance).sum(), np.sqrt(2 * (variance**2).sum()))

    def differs(self, e: int, others: np.ndarray, weights: np.ndarray) -> bool:
        """Tell whether the shift `e` clearly points elsewhere than the weighted sum of `others`."""
        rest, rest_variance = weights @ self.vectors[others], weights**2 @ self.variance[others]
        rest_variance += (weights.sum() ** 2 - weights @ weights) * self.shared / len(rest)
        own, variance = self.vectors[e], self.variance[e]
        lengths = np.sqrt(self._energy(own, variance) * self._energy(rest, rest_variance))
        cosine = (own @ rest - weights.sum() * self.shared) / lengths
        error = np.sqrt(max(variance @ rest**2, rest_variance @ own**2)) / lengths
        return bool(cosine < min(_UNLIKE, ALIKE - 2 * error))


def agreeing(found: Grouping, white: Moments, shifts: FeatureShifts, moved: np.ndarray) -> Grouping:
    """Take the latent from each intervention whose shift is unlike those of its clearer fellows.

    Args:
        moved: (interventions,), true for those that were placed by their mean.
    """
    targets = found.targets.copy()
    for j, direction in enumerate(found.directions):
        members = np.flatnonzero((targets == j) & moved)
        along, rows = white.mean[1:] @ direction, white.size[1:]
        ranked = members[np.argsort(-(along**2 * rows)[members], kind="stable")]
        for place, e in enumerate(ranked[1:].tolist(), 1):
            others = ranked[:place][targets[ranked[:place]] == j][:_MOST_FELLOWS]
            if shifts.differs(e, others, np.sign(along[e]) * (along * rows)[others]):
                targets[e] = -1
    return found._replace(targets=targets)
