"""What the page says of each intervention."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crl_jax.analysis.effects import LEVEL
from crl_jax.discover.extended import Extended
from crl_jax.model.generative import Model


class Intervention(NamedTuple):
    """One label's results.

    Attributes:
        rows: (some,), its row numbers.
        target: Its latent, or None. Of several, it is the strongest.
        targets: All of them.
        effect, q_value: NaN if the model was stored without them.
        shift: (d,), the mean of its rows, in standard deviations of the control.
    """

    label: str
    rows: np.ndarray
    target: int | None
    targets: list[int]
    effect: float
    q_value: float
    responding: float
    shift: np.ndarray

    @property
    def acts(self) -> bool:
        return self.target is not None if np.isnan(self.q_value) else self.q_value < LEVEL


def describe(model: Model, groups: Sequence[np.ndarray], z: np.ndarray) -> list[Intervention]:
    """Return the interventions, strongest first.

    Args:
        groups: The row numbers of each, in the model's order.
        z: (rows, d), standardised on the control.
    """
    unknown, summary = np.full(len(groups), np.nan), model.summary
    effect, q_value = (summary.effect, summary.q_value) if summary else (unknown, unknown)
    targets, shares = model.structure.targets.tolist(), model.shares
    hits = model.structure.target_matrix
    # A mean over rows with several interventions would hold the others' effects too.
    given = summary.shifts if summary and isinstance(model.structure.density, Extended) else None
    found = [
        Intervention(
            label=str(model.labels[e + 1]),
            rows=rows,
            target=targets[e] if targets[e] >= 0 else None,
            targets=np.flatnonzero(hits[e]).tolist(),
            effect=float(effect[e]),
            q_value=float(q_value[e]),
            responding=float(shares[e]),
            shift=z[rows].mean(0) if given is None else given[e],
        )
        for e, rows in enumerate(groups)
    ]
    return sorted(found, key=lambda one: (not one.acts, -np.nan_to_num(one.effect)))
