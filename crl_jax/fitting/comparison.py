"""The one test that compares two candidates: how well each tells the labels of held-out rows."""

import numpy as np
from scipy.special import logsumexp

from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.task import MOST_WIDENED
from crl_jax.support.spacing import spaced

# In standard errors of the paired difference.
CLEAR = 2.0
# In nats a row, what fewer dimensions may lose at the labels beyond that.
SPARE = 0.01


def paired_gain(rival: Attempt, best: Attempt) -> tuple[float, float]:
    """Return by how many nats `rival` tells held-out rows' labels better, and the standard error.

    Unlike a density, the chance of a label does not depend on a representation's size or units.
    """
    counted = np.ones(len(best.logits), bool)
    for clamped in (rival.evidence.clamped, best.evidence.clamped):
        # Such a node is told from the control by how far it is stretched, and not by its fit.
        if clamped is not None:
            counted[1:] &= ~spaced(clamped, MOST_WIDENED)

    def score(attempt: Attempt, e: int) -> np.ndarray:
        return attempt.logits[e][:, e] - logsumexp(attempt.logits[e][:, counted], axis=1)

    gains = [score(rival, e) - score(best, e) for e in np.flatnonzero(counted).tolist()]
    variance = sum(part.var() / len(part) for part in gains)
    return float(np.mean([part.mean() for part in gains])), float(variance**0.5 / len(gains))


def loses_a_latent(lean: Attempt, roomy: Attempt) -> bool:
    """Tell whether `lean` has fewer latents, and clearly misses what the others tell."""
    if lean.structure.d >= roomy.structure.d:
        return False
    gain, error = paired_gain(roomy, lean)
    return gain > SPARE + CLEAR * error
