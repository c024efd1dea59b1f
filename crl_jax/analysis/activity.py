"""Which interventions do anything."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from crl_jax.analysis.changes import Changes
from crl_jax.analysis.effects import combined
from crl_jax.infer.moments import Moments
from crl_jax.metrics import area_under_curve
from crl_jax.support.either import each, library


def separation(seen: Moments, held: Any, rows: np.ndarray) -> tuple[Any, Any]:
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
    new = library(old).linalg.solve(white.cov[1:], old[..., None])[..., 0]
    new /= (new * old).sum(1)[:, None] ** 0.5

    def area(own: Any, old: Any, new: Any, centre: Any) -> Any:
        def odds(h: Any) -> Any:
            h = h - seen.mean[0]
            return (h @ (old @ whitener)) ** 2 - (h @ (new @ whitener) - centre) ** 2

        return area_under_curve(odds(own), odds(held[0]))

    areas = each(area, held[1:], old, new, (new * white.mean[1:]).sum(1))
    m, n = rows[1:], rows[0]
    return areas, (areas - 0.5) / np.sqrt((m + n + 1) / (12 * m * n))


def p_values(distances: np.ndarray, probed: np.ndarray | None) -> np.ndarray:
    """Return (interventions,) of no effect, from `separation` and any tests before training."""
    return combined([ndtr(-distances)] + ([] if probed is None else [probed]))
