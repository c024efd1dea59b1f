"""A table's wild cells and rows, told from the far values that an intervention or a batch makes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import Environments
from crl_jax.data.fences import Fences, repeated_value
from crl_jax.data.source import Source
from crl_jax.data.within import members_of
from crl_jax.support.spacing import drawn

_SAMPLE_ROWS, _FEWEST_ROWS, _SAMPLE_VALUES = 5000, 300, 2_000_000
# Far values are a group's own where chance would gather them in no group. In the control or a
# batch, they must also be this share of its rows.
_OWN_SHARE, _CHANCE = 0.1, 1e-3
_ONE_SIDE = 0.9
_RANGES, _LARGE_CODE = 20, 9000


class Outliers(NamedTuple):
    """What lies beyond the `fences`.

    Attributes:
        rows: (some,), wild as a whole.
        cells: (some, 2), the row and the column of each wild cell in the other rows.
    """

    fences: Fences
    rows: np.ndarray
    cells: np.ndarray


class _Groups(NamedTuple):
    """Sets of rows that may have far values of their own.

    Attributes:
        member: (rows, groups), 1 where a row is in the control, an intervention, any intervention,
            one of the control's labels or a batch, in that order.
        treated: (groups,), true for the interventions.
    """

    member: sparse.csr_array
    treated: np.ndarray

    @classmethod
    def of(cls, source: Source, environments: Environments) -> "_Groups":
        n, (control, *treated) = source.shape[0], environments.rows
        # The groups that were set aside count too.
        every = np.setdiff1d(np.arange(n), control)
        sets = [control, *treated, every, *environments.controls.values()]
        parts = [members_of(sets, n).T]
        if source.design is not None:
            parts.append(sparse.csr_array(source.design == 1))
        member = sparse.hstack(parts, format="csr", dtype=float)
        return cls(member, np.isin(np.arange(member.shape[1]), range(1, len(treated) + 2)))

    def gathered(self, rows: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Return (rows,): true for those of the far `rows` that chance would not put in one group.

        An intervention may act on few of its rows, which it then moves to one of the `sides`
        (rows,), 1 or -1. Elsewhere, or to both sides, few far rows are a glitch.
        """
        member, sizes, n = self.member[rows], self.member.sum(0), self.member.shape[0]
        counts = member.sum(0).astype(int)
        chance = bdtrc(counts - 1, len(rows), sizes / n)
        # Other interventions may share the effect, so the control alone is a measure too.
        beside = bdtrc(counts - 1, counts + counts[0], sizes / (sizes + sizes[0]))
        own = np.where(self.treated, np.minimum(chance, beside), chance) < _CHANCE / len(sizes)
        aligned = self.treated & (np.abs(member.T @ sides) >= _ONE_SIDE * counts)
        return member @ (own & (aligned | (counts > _OWN_SHARE * sizes))) > 0


def _is_code(values: np.ndarray) -> bool:
    """Tell a code for "missing", such as -99, 999 or 1e30, from a marker set to one level."""
    value = repeated_value(values)
    return value < 0 or value > _LARGE_CODE or set(f"{value:.4g}") <= set("9.")


def _sample(source: Source) -> np.ndarray:
    n, p = source.shape
    size = min(max(_SAMPLE_VALUES // p, _FEWEST_ROWS), _SAMPLE_ROWS, n)
    rows = drawn(np.arange(n), size)
    return np.concatenate(list(source.blocks(rows)))


def _widened(fences: Fences, cells: np.ndarray, values: np.ndarray, groups: _Groups) -> Fences:
    """Take in the wild `cells` (some, 2) that gather in a group, as a switched-on gene's do."""
    reach, order = fences.reach.copy(), np.argsort(cells[:, 1], kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(cells[order, 1])) + 1):
        theirs, j = own[groups.gathered(cells[own, 0], np.sign(values[own]))], cells[own[0], 1]
        if theirs.size and not _is_code(fences.raw(values[theirs], j)):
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
    far = np.flatnonzero(np.abs(ends - centre).max(1) > _RANGES * width)
    farthest = ends[far, np.abs(ends[far] - centre).argmax(1)]
    theirs = _Groups.of(source, environments).gathered(far, np.sign(farthest - centre))
    return far[~theirs] if theirs.any() and not _is_code(farthest[theirs]) else far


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
        fences = _widened(fences, cells, values, _Groups.of(source, environments))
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
