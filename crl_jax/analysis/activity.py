"""Which interventions do anything."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from crl_jax.analysis.changes import Changes
from crl_jax.analysis.effects import combined
from crl_jax.infer.moments import Moments
from crl_jax.metrics import area_under_curve


def separation(
    seen: Moments, held: Sequence[np.ndarray], rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Tell each intervention from the control, by its best one-node change in the training rows.

    Args:
        seen: Of the training rows.
        held: The held-out rows (rows, k) of each environment.
        rows: (environments,), what those are worth in independent ones.

    Returns:
        Each one's area under the ROC curve, and that area's distance from chance in standard
        errors, both (interventions,).
    """
    white, whitener = seen.whitened(), seen.whitener()
    changes = Changes(white)
    old = changes.candidates[changes.gains.argmax(0), np.arange(len(held) - 1)]
    new = np.linalg.solve(white.cov[1:], old[..., None])[..., 0]
    new /= np.sqrt((new * old).sum(1))[:, None]
    centre = (new * white.mean[1:]).sum(1)
    areas = np.empty(len(old))
    for e, own in enumerate(held[1:]):
        axes = np.array([old[e], new[e]]) @ whitener
        pairs = ((h - seen.mean[0]) @ axes.T - [0, centre[e]] for h in (own, held[0]))
        areas[e] = area_under_curve(*(y[:, 0] ** 2 - y[:, 1] ** 2 for y in pairs))
    m, n = rows[1:], rows[0]
    return areas, (areas - 0.5) / np.sqrt((m + n + 1) / (12 * m * n))


def p_values(distances: np.ndarray, probed: np.ndarray | None) -> np.ndarray:
    """Return (interventions,) of no effect, from `separation` and any tests before training."""
    return combined([ndtr(-distances)] + ([] if probed is None else [probed]))
