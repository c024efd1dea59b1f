"""Leaving outliers and copies out of a fit, with an account of what was left out."""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from crl_jax.data.copies import find_originals
from crl_jax.data.environments import MIN_ROWS, Environments, Label
from crl_jax.data.fences import Fences
from crl_jax.data.outliers import find_outliers, find_wild_images
from crl_jax.data.source import Source

# Images are slow to read, so all are compared only where some of so many repeat.
_PROBED_IMAGES, _PROBED_COPIES = 1024, 0.05
_MOST_LISTED = 1000


@dataclass(frozen=True)
class Anomalies:
    """What was wrong with the rows.

    Attributes:
        rows: Of the whole table.
        wild_rows: (some,), the outliers that were set aside.
        wild_cells: (some, 2), the row and the column of those that were mended.
        columns: The name of each of those columns, for messages.
        repeated: By label, the rows of an environment that has copies, and its distinct ones.
        shared: How many rows are copies of another environment's. They stay.
        padded: A few copies stayed, since too few rows were distinct for any fit.
        covariates: The name, a row and its value, for each one whose variance wild values own.
    """

    rows: int = 1
    wild_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    wild_cells: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    columns: dict[int, str] = field(default_factory=dict)
    repeated: dict[Label, tuple[int, int]] = field(default_factory=dict)
    shared: int = 0
    padded: bool = False
    covariates: tuple[tuple[str, int, float], ...] = ()

    @property
    def outliers(self) -> list[tuple[int, int | None]]:
        """The first of them, as pairs of a row and a column, which is None for a whole row."""
        rows = [(row, None) for row in self.wild_rows[:_MOST_LISTED].tolist()]
        return [*rows, *map(tuple, self.wild_cells[:_MOST_LISTED].tolist())][:_MOST_LISTED]


def _originals(source: Source, environments: Environments) -> np.ndarray:
    """Return (rows,): the first row that each equals."""
    every = np.arange(source.shape[0])
    if source.is_images:
        each = max(_PROBED_IMAGES // len(environments.rows), 8)
        rng = np.random.default_rng(0)
        some = np.sort(np.concatenate([rng.permutation(own)[:each] for own in environments.rows]))
        if (find_originals(source, some) != some).mean() < _PROBED_COPIES:
            return every
    return find_originals(source, every)


def _is_enough(groups: list[np.ndarray]) -> bool:
    return min(len(groups[0]), max(map(len, groups[1:]))) >= MIN_ROWS


def _outliers(
    source: Source, environments: Environments, normalize: str | None
) -> tuple[Fences | None, Anomalies]:
    anomalies = Anomalies(source.shape[0])
    # Integer pixels have a bounded range, and so have counts once they are scaled and logged.
    if source.is_images and source.dtype.kind == "f":
        return None, replace(anomalies, wild_rows=find_wild_images(source, environments))
    if source.is_images or normalize == "counts":
        return None, anomalies
    fences, rows, cells = find_outliers(source, environments, normalize == "log")
    columns = {j: source.column(j) for j in np.unique(cells[:, 1]).tolist()}
    return fences, replace(anomalies, wild_rows=rows, wild_cells=cells, columns=columns)


def _without_copies(
    groups: list[np.ndarray], labels: list[Label], originals: np.ndarray, anomalies: Anomalies
) -> tuple[list[np.ndarray], Anomalies]:
    distinct = [np.sort(own[np.unique(originals[own], return_index=True)[1]]) for own in groups]
    sizes = zip(labels, map(len, groups), map(len, distinct), strict=True)
    pooled, padded = originals[np.concatenate(distinct)], not _is_enough(distinct)
    repeated = {label: (rows, own) for label, rows, own in sizes if own < rows}
    kept = [
        np.union1d(own, np.setdiff1d(rows, own)[: max(MIN_ROWS - len(own), 0) * padded])
        for rows, own in zip(groups, distinct, strict=True)
    ]
    shared = len(pooled) - len(np.unique(pooled))
    return kept, replace(anomalies, repeated=repeated, shared=shared, padded=padded)


def clean(
    source: Source, environments: Environments, normalize: str | None, mends: bool = True
) -> tuple[Environments, Fences | None, Anomalies]:
    """Return the rows to fit, a table's fences, and what was found.

    Args:
        mends: If not, a row with a wild cell is set aside like one that is wild as a whole.
    """
    (fences, anomalies), groups = _outliers(source, environments, normalize), environments.rows
    if fences and not mends:
        fences = replace(fences, scale=None, basis=None)
        anomalies = Anomalies(
            anomalies.rows, np.union1d(anomalies.wild_rows, anomalies.wild_cells[:, 0])
        )
    if (wild := anomalies.wild_rows).size:
        groups = [np.setdiff1d(own, wild, assume_unique=True) for own in groups]
    if not _is_enough(groups):
        raise ValueError(
            f"{len(wild):,} rows are outliers, such as row {wild[0]}. Without them the control or "
            f"every intervention has fewer than {MIN_ROWS} rows. Correct them, or add rows."
        )
    originals = _originals(source, environments)
    if (originals != np.arange(len(originals))).any():
        groups, anomalies = _without_copies(groups, environments.labels, originals, anomalies)
    if groups is not environments.rows:
        small = compress(environments.labels, [len(rows) < MIN_ROWS for rows in groups])
        environments = environments.with_rows(groups).without(set(small))
    return environments, fences, anomalies
