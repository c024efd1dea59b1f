"""Every intervention against the control in every feature, calibrated on the control."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, ndtr, ndtri
from scipy.stats import false_discovery_control

from crl_jax.analysis.contrasts import Blocks, Contrast, Differences, Ratios
from crl_jax.analysis.dependence import inflation
from crl_jax.analysis.effects import LEVEL
from crl_jax.data.environments import Environments
from crl_jax.data.within import Within, add_by_code, codes_of

# Of a group that is compared: a label of the control, or an environment in one level.
FEWEST_ROWS = 10
# Half of a 95% interval, in standard errors.
REACH = float(ndtri(0.975))
# The interventions are taken in blocks of so many pairs with a feature.
_BLOCK_PAIRS = 1 << 21
_MIXTURES, _FEWEST_LABELS = 8, 3


def contrasts(
    read: Callable[[np.ndarray], Blocks],
    kind: Callable[..., Differences | Ratios],
    environments: Environments,
    design: Any,
    shape: tuple[int, int],
) -> Contrast:
    """Compare the interventions with the control, in a table of the `shape` (rows, features).

    Args:
        read: Yields the blocks of the sorted rows that it is given.
        design: (rows, columns), sparse: the covariates, if there are any.
    """
    groups, (n_rows, p) = environments.rows, shape
    design = sparse.csr_array((n_rows, 1)) if design is None else design
    rows = np.sort(np.concatenate(groups))
    model: Any = kind(read(rows), groups, design, p)
    mixing = np.random.default_rng(0).standard_normal((p, _MIXTURES), np.float32)
    mixtures = np.zeros((n_rows, _MIXTURES), np.float32)

    def sums_of(some: Sequence[np.ndarray]) -> np.ndarray:
        codes, sums = codes_of(some, n_rows), None
        for at, *block in read(np.sort(np.concatenate(some))):
            terms, residual = model.terms(at, *block)
            sums = np.zeros((1 + len(terms), len(some), p)) if sums is None else sums
            for total, term in zip(sums[1:], terms, strict=True):
                add_by_code(total, codes[at], term)
            mixtures[at] = residual @ mixing
        assert sums is not None
        sums[0] = np.array([len(own) for own in some])[:, None]
        return sums

    labels = sums_of(list(environments.controls.values()))
    control, leverage = labels.sum(1, keepdims=True), Within(design, groups).leverage[:, None]
    found, step = np.empty((3, len(groups) - 1, p)), max(_BLOCK_PAIRS // p, 1)
    for start in range(0, len(groups) - 1, step):
        some = slice(start, start + step)
        found[:, some] = model.compare(sums_of(groups[1:][some]), control, leverage[some])

    dependent = inflation(mixtures[rows], *environments.places(rows)).mean(1, keepdims=True)
    share = len(groups[0]) / (len(groups[0]) + environments.sizes[1:, None])
    wider = share * dependent[1:] + (1 - share) * dependent[0]
    # Labels that do nothing may still differ by more than their rows' scatter says.
    if (labels := labels[:, labels[0, :, 0] >= FEWEST_ROWS]).shape[1] >= _FEWEST_LABELS:
        z = model.compare(labels, control - labels, 0.0).z
        each = (z**2).sum(1) / (z != 0).sum(1).clip(1) / dependent[0]
        wider = wider * max(np.minimum(each, 3 * np.median(each)).mean(), 1)
    return Contrast(*found).widened(wider)


def rates(p: np.ndarray) -> np.ndarray:
    """Return false discovery rates over all of `p` that are not NaN, by Benjamini and Hochberg."""
    q, tested = np.full(p.shape, np.nan), np.isfinite(p)
    q[tested] = false_discovery_control(p[tested]) if tested.any() else ()
    return q


def q_values(found: Contrast) -> np.ndarray:
    return rates(2 * ndtr(-np.abs(found.z)))


def unlike(levels: Contrast) -> np.ndarray:
    """Return (...): the q-value that a change differs between `levels` (levels, ...)."""
    weights = np.nan_to_num(1 / (levels.error**2 + 1e-300))
    change, freedom = np.nan_to_num(levels.change), (weights > 0).sum(0) - 1
    mean = (weights * change).sum(0) / (weights.sum(0) + 1e-300)
    return rates(
        np.where(freedom > 0, chdtrc(freedom, (weights * (change - mean) ** 2).sum(0)), np.nan)
    )


def alone(levels: Contrast, q: np.ndarray, differs: np.ndarray) -> np.ndarray:
    """Return (levels, ...): true where a change is seen, and all others rule out half of it."""
    seen = q < LEVEL
    best = (np.nan_to_num(levels.change) * seen).sum(0)
    reach = np.sign(best) * levels.change + REACH * levels.error
    absent = (reach < np.abs(best) / 2) & ~seen
    return seen & (seen.sum(0) == 1) & (seen | absent).all(0) & (differs < LEVEL)


def holding(whole: Contrast, replicates: Contrast) -> np.ndarray:
    """Count the `replicates` (replicates, ...) that show the change of the `whole`, one-sidedly."""
    return (np.sign(whole.z) * replicates.z > ndtri(1 - LEVEL)).sum(0)
