"""Rows that resemble those before them, as a recording's do, and so say less than their number.

The mean of n such rows varies as that of n / inflation independent ones. Only the order in which
the rows were given can show it.
"""

from collections.abc import Sequence

import numpy as np

# Rows that are each worth less than this many independent ones are called dependent.
DEPENDENT = 0.8
# In standard errors. Independent rows then nearly always keep an inflation of exactly 1.
_CLEAR, _FAINT = 4.5, 1.5
_FEWEST_BLOCKS, _MOST_ROWS = 8, 20_000


def _centred(y: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    centred = np.zeros_like(y)
    for rows in groups:
        centred[rows] = y[rows] - y[rows].mean(0)
    return centred


def _of_blocks(centred: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return (m,): the inflation of the sorted `rows`, from neighbouring blocks of doubling length.

    What they share with the other rows between them is a drift of all environments, such as a batch
    in a pooled screen. It cancels from a difference, and does not count.
    """
    rows, m = rows[:_MOST_ROWS], centred.shape[1]
    own, starts = centred[rows].astype(float), np.append(rows[0], rows[:-1] + 1)
    others = np.add.reduceat(centred[: rows[-1] + 1], starts, dtype=float) - own
    between, variance = rows[:, None] - starts[:, None], (own**2).mean(0) + 1e-300
    steps, errors, length = [np.zeros(m)], [np.full(m, 1e-300)], 1
    while (blocks := len(own)) >= _FEWEST_BLOCKS:
        spread, beside = (own**2).mean(0), np.flatnonzero(between[1:, 0]) + 1
        # Taking the mean off leaves neighbours a little opposed.
        near, error = (own[1:] * own[:-1]).mean(0) + spread / blocks, spread**2 / blocks
        if len(beside) > blocks / 5:
            shared = own[beside - 1] * others[beside] / between[beside]
            near, error = near - shared.mean(0), error + (shared**2).mean(0) / len(beside)
        steps.append(length * near / variance)
        errors.append(length * np.sqrt(error) / variance + 1e-300)
        length, even = 2 * length, slice(0, blocks - 1, 2)
        own = (own[even] + own[1::2]) / 2
        others, between = others[even] + others[1::2], between[even] + between[1::2]
    step, error = np.array(steps), np.array(errors)
    if not (clear := step > _CLEAR * error).any():
        return np.ones(m)
    # Once there is a memory, each column's is followed for as long as anything is seen of it.
    begun = np.logical_or.accumulate(clear[::-1])[::-1]
    begun[0] = True
    last = np.logical_and.accumulate(begun | (step > _FAINT * error)).sum(0) - 1
    # A short memory adds half as much at each further doubling: the last step again, in all.
    found = (1 + step.cumsum(0) + step + 2 * error)[last, np.arange(m)]
    # Blocks cannot show a memory that is longer than they are, but the next row does.
    near = (step[1] + 2 / len(rows)).clip(0, 1 - 2 / len(rows)) * clear[1]
    return np.maximum(found, (1 + near) / (1 - near))


def inflation(
    y: np.ndarray, controls: Sequence[np.ndarray], treated: Sequence[np.ndarray]
) -> np.ndarray:
    """Return (environments, m), of at least 1, for `y` (rows, m) in the order given.

    Args:
        controls, treated: The sorted places in `y` of each of the control's labels, and of each
            intervention.
    """
    centred, control = _centred(y, [*controls, *treated]), np.sort(np.concatenate(controls))
    # An intervention that does nothing is like the control in this too.
    found = np.tile(_of_blocks(centred, control), (1 + len(treated), 1))
    usual = (centred[control] ** 2).mean(0, dtype=float)
    for one, rows in zip(found[1:], treated, strict=True):
        own = centred[rows]
        variance = (own**2).mean(0, dtype=float) + 1e-300
        near = (own[1:] * own[:-1]).sum(0, dtype=float) / len(own) / variance
        if (near > _CLEAR / len(own) ** 0.5).any():
            # An effect that sets in midway looks like a long memory. So only twice what the next
            # row shows is believed, and only of as much variance as the control has.
            most = 2 * (1 + near) / (1 - near + 1e-9) * np.minimum(usual / variance, 1)
            np.maximum(one, np.minimum(_of_blocks(centred, rows), most), out=one)
    return found


def by_memory(white: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return (m, m): a turn of `white` (rows, m) that makes its directions with a memory axes."""
    lagged = np.zeros((white.shape[1],) * 2)
    for rows in groups:
        own = white[rows[:_MOST_ROWS]]
        own = own - own.mean(0)
        lagged += own[1:].T @ own[:-1]
    return np.linalg.eigh(lagged + lagged.T)[1].astype(white.dtype)
