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
from crl_jax.analysis.regression import Regression
from crl_jax.data.assignments import rows_by_column
from crl_jax.data.environments import Environments
from crl_jax.data.within import Within, add_by_code, add_by_member, codes_of, members_of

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
    return Contrast(*found).widened(wider * _among_labels(model, labels, control, dependent[0]))


def _among_labels(model: Any, labels: np.ndarray, control: np.ndarray, dependent: Any) -> float:
    """Return by how much more `labels` that do nothing differ than their rows' scatter says."""
    if (labels := labels[:, labels[0, :, 0] >= FEWEST_ROWS]).shape[1] < _FEWEST_LABELS:
        return 1.0
    z = model.compare(labels, control - labels, 0.0).z
    each = (z**2).sum(1) / (z != 0).sum(1).clip(1) / dependent
    return max(np.minimum(each, 3 * np.median(each)).mean(), 1)


def given_others(
    read: Callable[[np.ndarray], Blocks],
    kind: Callable[..., Differences | Ratios],
    others: Regression,
    design: Any,
    p: int,
    which: np.ndarray,
    controls: Sequence[np.ndarray],
) -> Contrast:
    """As `contrasts`, for the true ones of `which` (interventions,), each given the `others`.

    Args:
        controls: The rows of each label that is meant to do nothing.
    """
    rows, chosen, n_rows = others.rows, others.amounts[:, others.chosen], others.amounts.shape[0]
    lead = codes_of([rows, *rows_by_column(chosen)], n_rows)[rows]
    groups = [rows[lead == code] for code in np.unique(lead)]
    model: Any = kind(
        read(rows), groups, sparse.csr_array((n_rows, 1)) if design is None else design, p
    )
    known, single = np.zeros((chosen.shape[1], p), np.float32), chosen.astype(np.float32)
    mixing = np.random.default_rng(0).standard_normal((p, _MIXTURES), np.float32)
    mixtures = np.zeros((n_rows, _MIXTURES), np.float32)

    def sums_of(weights: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums of the columns of `weights` (all rows, some), and of all rows."""
        weights, sums = sparse.hstack([weights, others.terms[:, [0]]], format="csr"), None
        for at, *block in read(rows):
            terms, residual = model.terms(at, *block, single[at] @ known)
            sums = np.zeros((1 + len(terms), weights.shape[1], p)) if sums is None else sums
            for total, term in zip(sums[1:], terms, strict=True):
                add_by_member(total, weights[at], term)
            mixtures[at] = residual @ mixing
        assert sums is not None
        sums[0] = weights.sum(0)[:, None]
        return sums[:, :-1], sums[:, -1:]

    # Newton's steps, with the curvature of a linear model. For one of those, a step is exact.
    places, products = others.places[others.chosen], np.zeros((others.terms.shape[1], p))
    for _ in range(model.steps if len(places) else 0):
        own, whole = sums_of(chosen)
        products[places] = own[0] * model.compare(own, whole, 0.0).change
        known += others.coefficients(products)[places]

    wanted, found = np.flatnonzero(which), []
    for some in np.split(wanted, range(step := max(_BLOCK_PAIRS // p, 1), len(wanted), step)):
        amounts, variance = others.amounts[:, some], others.variance[some, None]
        labels = members_of([rows[:0], *(np.intersect1d(one, rows) for one in controls)], n_rows)
        own, whole = sums_of(sparse.hstack([amounts * amounts, labels.T]))
        own, labels = np.split(own, [len(some)], 1)
        # One that was left out is a part of all rows, and of the others' estimates.
        change = model.compare(own, whole, 0.0).change * (variance * own[0] - 1).clip(0, 10)
        change[others.chosen[some]] = known[(others.chosen.cumsum() - 1)[some[others.chosen[some]]]]
        leverage = (variance - 1 / own[0] - 1 / len(rows)).clip(0)
        found.append(model.compare(model.changed(own, change), whole, leverage))
    treated = [np.searchsorted(rows, own) for own in rows_by_column(others.amounts[:, wanted])]
    dependent = inflation(mixtures[rows], [np.arange(len(rows))], treated).mean(1, keepdims=True)
    wider = dependent[1:] * _among_labels(model, labels, whole, dependent[0])
    return Contrast(*np.concatenate(found, 1)).widened(wider)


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
