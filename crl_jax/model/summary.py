"""What a fit found about each intervention and each feature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crl_jax.data.environments import Label

_MOST_MEMBERS, _LONGEST_NAME = 3, 48


class Summary(NamedTuple):
    """The first four are (interventions,).

    Attributes:
        effect: The distance from the control, in its standard deviations.
        responding: The share of the rows that respond. It is 0 without a target.
        loadings: (features, d), or None for images.
        names: Of the latents.
    """

    rows: np.ndarray
    effect: np.ndarray
    q_value: np.ndarray
    responding: np.ndarray
    loadings: np.ndarray | None
    names: list[str]


def name_latents(
    labels: Sequence[Label], targets: np.ndarray, d: int, strength: np.ndarray | None = None
) -> list[str]:
    """Name each latent after its interventions, or with `strength`, after its strongest few."""
    names: list[str] = []
    for j in range(d):
        own = np.flatnonzero(targets == j).tolist()
        name = "+".join(str(labels[e]) for e in own)
        if (
            strength is not None
            and len(own) > 1
            and (len(own) > _MOST_MEMBERS or len(name) > _LONGEST_NAME)
        ):
            first, second = sorted(own, key=lambda e: -strength[e])[:2]
            name = (
                "+".join(str(labels[e]) for e in sorted([first, second])) + f"+{len(own) - 2} more"
            )
            if len(name) > _LONGEST_NAME or len(own) == 2:
                name = f"{labels[first]}+{len(own) - 1} more"
        name = name or f"latent_{j}"
        # Tables of latents have these columns beside them.
        while name in (*names, "environment", *["barcode"] * (strength is not None)):
            name += "_"
        names.append(name)
    return names
