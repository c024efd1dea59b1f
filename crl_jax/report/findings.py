"""What was found, for the top of the page."""

from typing import NamedTuple

import numpy as np

from crl_jax.report.features import Feature
from crl_jax.report.interventions import Intervention

_MOST_GROUPS, _MOST_FEATURES = 6, 4


class Group(NamedTuple):
    """A latent, how many interventions move it, and the features that they raise and lower most.

    Attributes:
        one_way: They all move it the same way.
    """

    latent: int
    members: int
    one_way: bool
    up: list[str]
    down: list[str]


def groups(found: list[Intervention], features: list[dict[str, list[Feature]]]) -> list[Group]:
    """Return the latents of the strongest interventions, which come first in `found`."""
    leading = dict.fromkeys(one.target for one in found if one.target is not None)

    def group(j: int) -> Group:
        shifts = np.array([one.shift[j] for one in found if j in one.targets])
        up, down = (
            [one.name for one in features[j][way][:_MOST_FEATURES] if one.length > 0.15]
            if features
            else []
            for way in ("Up", "Down")
        )
        return Group(j, len(shifts), bool((shifts > 0).all()), up, down)

    return [group(j) for j in list(leading)[:_MOST_GROUPS]]
