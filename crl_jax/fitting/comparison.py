"""The one test that compares two candidates: how well each tells the labels of held-out rows."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.task import MOST_WIDENED
from crl_jax.support.spacing import spaced

# In standard errors of the paired difference.
CLEAR = 2.0
# In nats a row, what fewer dimensions may lose at the labels beyond that.
SPARE = 0.01
Logits = Sequence[np.ndarray]


def _scores(logits: Logits, counted: np.ndarray) -> list[np.ndarray]:
    """Return the log-chances (rows,) of the labels, in each environment that is `counted`."""
    own = np.flatnonzero(counted).tolist()
    return [logits[e][:, e] - logsumexp(logits[e][:, counted], axis=1) for e in own]


def _gain(rival: Logits, best: Logits, counted: np.ndarray) -> tuple[float, float]:
    gains = list(map(np.subtract, _scores(rival, counted), _scores(best, counted)))
    variance = sum(part.var() / len(part) for part in gains)
    return float(np.mean([part.mean() for part in gains])), float(variance**0.5 / len(gains))


def paired_gain(rival: Attempt, best: Attempt) -> tuple[float, float]:
    """Return by how many nats `rival` tells held-out rows' labels better, and the standard error.

    Unlike a density, the chance of a label does not depend on a representation's size or units.
    """
    counted = np.ones(len(best.logits), bool)
    for clamped in (rival.evidence.clamped, best.evidence.clamped):
        # Such a node is told from the control by how far it is stretched, and not by its fit.
        if clamped is not None:
            counted[1:] &= ~spaced(clamped, MOST_WIDENED)
    return _gain(rival.logits, best.logits, counted)


def clearly_loses(lean: Logits, roomy: Logits) -> bool:
    """Tell whether the dimensions that `lean` lacks hold a latent, however faint."""
    gain, error = _gain(roomy, lean, np.ones(len(lean), bool))
    return gain > SPARE + CLEAR * error


def held_out_loss(attempt: Attempt) -> float:
    """Return a loss by which restarts are ranked. They have one size and one model."""
    found, scores = attempt.evidence, _scores(attempt.logits, np.ones(len(attempt.logits), bool))
    misfit, error = found.dimensions * found.total_misfit, (found.reconstruction or 0) + 1e-3
    return float(misfit + 0.5 * np.log(error) - np.mean([part.mean() for part in scores]))
