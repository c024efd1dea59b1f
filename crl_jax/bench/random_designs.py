"""Designs whose troubles are drawn independently, among those that can be identified.

Every latent is hit, by perfect interventions whose sets of targets have full rank. The graph has no
loop and no hidden cause, and the mixing is one to one.
"""

import zlib
from typing import Any

import numpy as np

from crl_jax.simulate import Design

_MIXINGS = ("mlp", "linear", "waves", "bumps", "saturating", "multiplicative", "exponential")
# The chance of each trouble, and the values that it then takes.
TROUBLES: dict[str, tuple[float, tuple[Any, ...]]] = {
    "depth": (0.3, (1000.0, 3000.0)),
    "noise": (0.3, (0.1, 0.3, 0.5)),
    "curves": (0.25, ("additive", "mlp")),
    "noise_law": (0.25, ("skewed", "laplace", "student", "uniform")),
    "hits": (0.25, (2,)),
    "guides": (0.2, (2,)),
    "idle": (0.25, (1, 3)),
    "escape": (0.2, (0.15, 0.3)),
    "n_context": (0.25, (1, 2)),
    "batches": (0.25, (2, 4)),
    "imbalance": (0.25, (0.7,)),
    "condition": (0.15, (10.0,)),
    "density": (0.2, (0.4,)),
}


def random_design(seed: int) -> Design:
    def draw(name: str, chance: float, values: tuple[Any, ...]) -> dict[str, Any]:
        # A stream for each, so that a new trouble leaves the others as they were.
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return {name: values[rng.integers(len(values))]} if rng.random() < chance else {}

    fields = draw("d", 1, (3, 4, 5, 6)) | draw("n", 1, (1000, 2000, 4000))
    fields |= draw("degree", 1, (1.0, 1.5, 2.0)) | draw("mixing", 1, _MIXINGS)
    for name, trouble in TROUBLES.items():
        fields |= draw(name, *trouble)
    if fields["mixing"] == "mlp":
        fields.pop("density", None)
    # A curve on a weak edge is hardly one.
    if "curves" in fields:
        fields["weight"] = (0.6, 1.2)
    each = 50 if "depth" in fields else 10
    return Design(dim_x=each * (fields["d"] + fields.get("n_context", 0)), **fields)
