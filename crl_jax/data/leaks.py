"""Columns that give away the environment without measuring anything."""

import numpy as np
from scipy import sparse

from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.support.spacing import spaced

# A leak shows in every environment, so a few of them tell as much as all.
_PROBED, _ROWS = 24, 200
# Of a tag's counts, the share in its own environment; and of the interventions, those with tags.
_TAG_SHARE = 0.7
_TAGGED_ROWS, _FEWEST_TAGGED = 0.4, 3


def _tags(samples: list[sparse.csr_array], eligible: np.ndarray) -> np.ndarray:
    """Return the columns that tag their environment's rows, as the counts of guides do.

    An intervention may switch a gene on, but not nearly each one a gene of its own, in most rows.

    Args:
        samples: (rows, features) of each environment, the control first.
        eligible: (features,), true for those that could be counts.
    """
    # Half of the rows choose the columns, or rare genes would tag those rows by chance.
    means = np.array([x[::2].mean(0) for x in samples])
    owned = (means > _TAG_SHARE * means.sum(0)) & eligible
    totals = [x[1::2] @ owned.T for x in samples]
    tagged = np.zeros(len(samples), bool)
    for e, own in enumerate(totals):
        elsewhere = np.concatenate([other[:, e] for other in totals if other is not own])
        tagged[e] = (own[:, e] > np.quantile(elsewhere, 0.99)).mean() > _TAGGED_ROWS
    if tagged[1:].mean() < _TAG_SHARE or tagged.sum() < (2 if tagged[0] else _FEWEST_TAGGED):
        return np.zeros(0, int)
    found = np.flatnonzero(owned[tagged].any(0))
    return found[np.argsort(-means.max(0)[found], kind="stable")]


def leak_warnings(source: Source, environments: Environments) -> list[str]:
    """Warn of columns that count up through the rows, or are settings or tags of environments."""
    if source.is_images:
        return []
    p = source.shape[1]
    groups = spaced(environments.rows, _PROBED)
    low, high = np.empty((2, len(groups), p))
    counts_up, samples = np.ones(p, bool), []
    for e, rows in enumerate(groups):
        spread = np.unique(rows[np.linspace(0, len(rows) - 1, _ROWS).astype(int)])
        x = np.concatenate(list(source.blocks(spread))).astype(float)
        samples.append(sparse.csr_array(x.astype(np.float32)))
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
    warnings = [
        f"Column {source.column(int(j))} {what}, so it may leak the label. Leave it out of the "
        "features."
        for found, what in kinds
        for j in np.flatnonzero(found)[:5]
    ]
    tags = _tags(samples, (low >= 0).all(0) & ~constant)
    if tags.size:
        warnings.append(
            f"Columns such as {', '.join(map(source.column, tags[:5].tolist()))} are each seen in "
            "one environment only, like the counts of guides or hashtags, so they may leak the "
            "label. Leave them out of the features."
        )
    return warnings
