"""Columns that give away the environment without measuring anything."""

import numpy as np

from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.support.spacing import spaced

# A leak shows in every environment, so a few of them tell as much as all.
_PROBED = 24


def leak_warnings(source: Source, environments: Environments) -> list[str]:
    """Warn of columns that count up through the rows, or that are constant in each environment."""
    if source.is_images:
        return []
    p = source.shape[1]
    groups = spaced(environments.rows, _PROBED)
    low, high = np.empty((2, len(groups), p))
    counts_up = np.ones(p, bool)
    for e, rows in enumerate(groups):
        spread = np.unique(rows[np.linspace(0, len(rows) - 1, 200).astype(int)])
        x = np.concatenate(list(source.blocks(spread))).astype(float)
        low[e], high[e], steps = x.min(0), x.max(0), np.diff(x, axis=0)
        # A file may be spliced from a few recordings, so a few steps may go the other way.
        counts_up &= np.maximum((steps > 0).mean(0), (steps < 0).mean(0)) > 0.95
    differs = np.ptp(low, axis=0) > 0
    constant = (low == high).all(0) & differs
    # Shuffled rows hide a clock, but no measurement keeps every environment's range to itself.
    order = low.argsort(0)
    starts, ends = (np.take_along_axis(bound, order, 0) for bound in (low, high))
    apart = (starts[1:] > ends[:-1]).all(0) & (len(low) > 2)
    kinds = (
        (counts_up, "runs steadily through the rows, like a timestamp or a counter"),
        (constant, "is constant within each environment, like a setting"),
        (apart & ~constant & ~counts_up, "has a range of its own in each environment"),
    )
    return [
        f"Column {source.column(int(j))} {what}, so it may leak the label. Leave it out of the "
        "features."
        for found, what in kinds
        for j in np.flatnonzero(found)[:5]
    ]
