"""A table's wild cells and rows, told from the far values that an intervention or a batch makes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import Environments
from crl_jax.data.fences import Fences, is_code
from crl_jax.data.source import Source
from crl_jax.data.within import codes_of

_SAMPLE_ROWS, _FEWEST_ROWS, _SAMPLE_VALUES = 5000, 300, 2_000_000
# Far values are a group's own where they are this share of its rows, and chance cannot explain it.
_OWN_SHARE, _CHANCE = 0.1, 1e-6
_RANGES = 20


class Outliers(NamedTuple):
    """What lies beyond the `fences`.

    Attributes:
        rows: (some,), wild as a whole.
        cells: (some, 2), the row and the column of each wild cell in the other rows.
    """

    fences: Fences
    rows: np.ndarray
    cells: np.ndarray


def _groups(source: Source, environments: Environments) -> sparse.csr_array:
    """Return (rows, groups): 1 where a row is in an environment or a batch."""
    codes = codes_of(environments.rows, source.shape[0])
    # The groups that were set aside count as one more.
    codes[codes < 0] = len(environments.rows)
    parts = [sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))]
    if source.design is not None:
        parts.append(sparse.csr_array(source.design == 1))
    return sparse.hstack(parts, format="csr", dtype=float)


def _sample(source: Source) -> np.ndarray:
    n, p = source.shape
    size = min(max(_SAMPLE_VALUES // p, _FEWEST_ROWS), _SAMPLE_ROWS, n)
    rows = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    return np.concatenate(list(source.blocks(rows)))


def _widened(
    fences: Fences, cells: np.ndarray, values: np.ndarray, groups: sparse.csr_array
) -> Fences:
    """Take in the wild `cells` (some, 2) that gather in a group, as a switched-on gene's do."""
    reach, sizes, n = fences.reach.copy(), groups.sum(0), groups.shape[0]
    order = np.argsort(cells[:, 1], kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(cells[order, 1])) + 1):
        member, j = groups[cells[own, 0]], cells[own[0], 1]
        counts = member.sum(0)
        elsewhere = (len(own) - counts + 1) / (n - sizes + 1)
        chance = bdtrc(counts - 1, sizes.astype(int), elsewhere)
        theirs = own[member @ ((counts > _OWN_SHARE * sizes) & (chance < _CHANCE)) > 0]
        if theirs.size and not is_code(values[theirs] + fences.centre[j]):
            far = np.abs(values[theirs])
            reach[j] = max(reach[j], 2 * min(far.max(), 10 * np.quantile(far, 0.9)))
    return replace(fences, reach=reach)


def find_wild_images(source: Source, environments: Environments) -> np.ndarray:
    """Return the numbers of the images with a pixel far outside every environment's usual range."""
    flat = (block.reshape(len(block), -1) for block in source.blocks())
    ends = np.concatenate([np.column_stack([x.min(1), x.max(1)]) for x in flat]).astype(float)
    usual = np.array([np.median(ends[rows], axis=0) for rows in environments.rows])
    usual = usual[usual[:, 1] > usual[:, 0]]
    if not usual.size:
        return np.zeros(0, int)
    centre, width = (usual.max() + usual.min()) / 2, np.ptp(usual)
    return np.flatnonzero(np.abs(ends - centre).max(1) > _RANGES * width)


def find_outliers(source: Source, environments: Environments, logged: bool) -> Outliers:
    """Read a table once. With `logged`, its values are judged as log(1 + x)."""
    sample = _sample(source)
    fences, places, found = Fences.fit(sample, logged), [np.zeros((0, 2), int)], [np.zeros(0)]
    for at, block in source.numbered():
        if fences.wild(np.array([block.min(0), block.max(0)])).any():
            rows, columns = np.nonzero(wild := fences.wild(block))
            places.append(np.column_stack([at[rows], columns]))
            found.append(fences.deviations(block)[wild])
    cells, values = np.concatenate(places), np.concatenate(found)
    if len(cells):
        fences = _widened(fences, cells, values, _groups(source, environments))
        cells = cells[np.abs(values) > fences.reach[cells[:, 1]]]
    if len(cells):
        fences = fences.mending(sample)
    whole = fences.is_whole(np.bincount(cells[:, 0], minlength=source.shape[0]))
    return Outliers(fences, np.flatnonzero(whole), cells[~whole[cells[:, 0]]])


def wild_covariates(covariates: Covariates, source: Source) -> Iterator[tuple[str, int, float]]:
    """Yield the name, a row and its value, where wild values own a covariate's variance."""
    for column in (column for column in covariates.columns if "levels" not in column):
        scores = source.design[:, [covariates.owners.index(column["name"])]].toarray()
        values = scores * column["scale"] + column["mean"]
        wild = Fences.fit(_sample(Source(values)), logged=False).wild(values)
        if (scores[wild] ** 2).sum() > len(scores) / 2:
            yield column["name"], int(wild.argmax()), float(values[wild][0])
