"""Which interventions each row carries, where it may carry several, or doses of them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from crl_jax.data.containers import is_a
from crl_jax.data.environments import (
    MIN_ROWS,
    Environments,
    Label,
    as_label,
    control_labels,
    encode_labels,
    grouped,
    in_order,
    matching,
)
from crl_jax.data.names import as_pandas
from crl_jax.data.parts import split_label
from crl_jax.data.source import from_sparse_frame
from crl_jax.data.within import members_of

MAX_INTERVENTIONS = 20_000
_SEPARATORS = ("+", "|", " & ")


class Table(NamedTuple):
    """`doses` (rows, interventions), sparse, under their `names`."""

    doses: sparse.csr_array
    names: list[Label]


def is_table(env: Any) -> bool:
    """Tell a table of interventions from labels, which may come as one column too."""
    if isinstance(env, Table) or sparse.issparse(env) or is_a(env, "anndata", "AnnData"):
        return True
    if len(shape := list(getattr(env, "shape", ()))) != 2:
        return False
    if shape[1] != 1:
        return True
    values = np.asarray(env)
    return values.dtype.kind == "f" and bool((values % 1 > 0).any())


def table_of(env: Any) -> Table:
    """Check a DataFrame, a matrix or an AnnData of rows by interventions."""
    if isinstance(env, Table):
        return env
    if not 0 < env.shape[1] <= MAX_INTERVENTIONS:
        raise ValueError(
            f"env has {env.shape[1]:,} columns, but takes 1 to {MAX_INTERVENTIONS:,} interventions."
        )
    values, columns = as_pandas(env), range(env.shape[1])
    if is_a(env, "anndata", "AnnData"):
        values, columns = env.X[:], env.var_names
    elif hasattr(values, "iloc"):
        columns = values.columns
        if all(hasattr(dtype, "fill_value") and dtype.fill_value != 1 for dtype in values.dtypes):
            values = from_sparse_frame(values)
        elif all(dtype.kind in "biuf" for dtype in values.dtypes):
            values = values.to_numpy(np.float32 if len(columns) > 100 else float, na_value=np.nan)
    if not sparse.issparse(values):
        values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(
            "env has several columns, so it must be a table of interventions that holds 0, 1 or a "
            "dose. For labels, pass the one column that has them."
        )
    doses, names = sparse.csr_array(values).astype(float), list(map(as_label, columns))
    if len(set(map(str, names))) < len(names):
        raise ValueError("Two columns of env have the same name. Rename or merge them.")
    doses.sum_duplicates()
    if (bad := ~(np.isfinite(doses.data) & (doses.data >= 0))).any():
        row, column = (part[bad.argmax()] for part in doses.tocoo().coords)
        raise ValueError(
            f"env holds {doses.data[bad][0]:g} in row {row}, column {names[column]!r}. It takes 0 "
            "where an intervention is absent, and else 1 or a dose, which is not its logarithm."
        )
    doses.eliminate_zeros()
    return Table(doses, names)


def table_of_labels(env: Any, n_rows: int, separator: str | None) -> Table:
    labels, codes = encode_labels(env, n_rows)
    split = [split_label(label, separator, ()) for label in labels]
    places = {name: p for p, name in enumerate(dict.fromkeys(n for own in split for n in own))}
    ends, columns = np.cumsum([0, *map(len, split)]), [places[n] for own in split for n in own]
    members = sparse.csr_array((np.ones(len(columns)), columns, ends))
    return Table(members[codes], list(places))


def rows_by_column(matrix: Any) -> list[np.ndarray]:
    """Return the sorted rows that are not 0, for each column of a sparse `matrix`."""
    columns = sparse.csc_array(matrix != 0)
    columns.sort_indices()
    return np.split(columns.indices.astype(int), columns.indptr[1:-1])[: matrix.shape[1]]


def dealt(amounts: Any, rows: np.ndarray) -> list[np.ndarray]:
    """Give each of the sorted `rows` to one of its interventions, a rare one more likely."""
    if not (some := amounts[rows].tocsr().astype(float)).nnz:
        return [rows[:0]] * amounts.shape[1]
    weights = some.data**2 / np.bincount(some.indices)[some.indices]
    some.data = weights / np.random.default_rng(0).exponential(size=len(weights))
    own = np.diff(some.indptr) > 0
    # Within each row, the largest comes last.
    order = np.lexsort((some.data, np.arange(len(rows)).repeat(np.diff(some.indptr))))
    rows, lead = rows[own], some.indices[order[some.indptr[1:][own] - 1]]
    return rows_by_column(sparse.csr_array((np.ones(len(rows)), (rows, lead)), amounts.shape))


@dataclass(frozen=True)
class Assignments:
    """Each row's interventions, apart from those that are meant to do nothing.

    Attributes:
        names: Sorted.
        doses: (rows, names), sparse.
        controls: By label, the rows that carry it, whatever else they do.
        blank: The label of the rows that carry nothing at all.
        separator: What joins names in the label of a combination.
    """

    names: list[Label]
    doses: sparse.csr_array
    controls: dict[Label, np.ndarray]
    blank: Label
    separator: str

    @classmethod
    def of(cls, env: Any, control: Any, separator: str | None, n_rows: int) -> Self:
        """Read a table, or labels that `separator` splits. `control` may name what is absent."""
        doses, names = table_of(env) if is_table(env) else table_of_labels(env, n_rows, separator)
        if doses.shape[0] != n_rows:
            raise ValueError(f"X has {n_rows} rows but env has {doses.shape[0]}. They must match.")
        places = {name: p for p, name in enumerate(names)}
        given = [] if control is None and is_table(env) else control_labels(control)
        parts = (p for name in given for p in split_label(name, separator, ()))
        idle = list(
            dict.fromkeys(name for part in (*given, *parts) for name in matching(part, places))
        )
        idle = [name for name in idle if name in places]
        controls = dict(zip(idle, rows_by_column(doses[:, [places[n] for n in idle]]), strict=True))
        names = in_order(places.keys() - controls.keys())
        blank = given[0] if len(given) == 1 and not idle else "control"
        while blank in places:
            blank = f"{blank}_"
        unused = (mark for mark in _SEPARATORS if not any(mark in str(name) for name in names))
        separator = separator or next(unused, _SEPARATORS[-1])
        found = cls(names, doses[:, [places[name] for name in names]], controls, blank, separator)
        return found._with_twins_merged()

    def _with_twins_merged(self) -> Self:
        """Make one intervention of those that only come together, as two guides of a vector do."""
        fellows, columns = dict[Any, list[int]](), self.doses.tocsc().sorted_indices()
        for j, own in enumerate(map(slice, columns.indptr[:-1], columns.indptr[1:])):
            key = columns.indices[own].tobytes(), columns.data[own].tobytes()
            fellows.setdefault(key if own.stop - own.start >= MIN_ROWS else j, []).append(j)
        merged = replace(
            self,
            names=list(map(self.label, fellows.values())),
            doses=self.doses[:, [own[0] for own in fellows.values()]],
        )
        return merged.only(merged.names)

    @cached_property
    def counts(self) -> np.ndarray:
        """(rows,): how many interventions each carries."""
        return np.diff(self.doses.indptr)

    @cached_property
    def dosed(self) -> np.ndarray:
        """(names,): true for those that come in several doses."""
        lowest, at = np.full(len(self.names), np.inf), self.doses.indices
        np.minimum.at(lowest, at, self.doses.data)
        return np.bincount(at, self.doses.data > lowest[at], len(lowest)) > 0

    @cached_property
    def combinations(self) -> dict[tuple[int, ...], np.ndarray]:
        """The rows of each set of interventions that occurs, but the empty one."""
        found, own = dict[tuple[int, ...], list[int]](), self.doses.sorted_indices()
        columns, ends = own.indices.tolist(), own.indptr.tolist()
        for row in np.flatnonzero(self.counts).tolist():
            found.setdefault(tuple(columns[ends[row] : ends[row + 1]]), []).append(row)
        return {key: np.array(rows) for key, rows in found.items()}

    @cached_property
    def derived(self) -> list[tuple[int, ...]]:
        """The combinations that have enough rows of their own, as each of their parts has."""
        common = {key for key, rows in self.combinations.items() if len(rows) >= MIN_ROWS}
        plain = common - {(j,) for j in np.flatnonzero(self.dosed).tolist()}
        return sorted(key for key in common if key[1:] and all((j,) in plain for j in key))

    @property
    def needs_regression(self) -> bool:
        """Whether there are doses, or combinations that leave some with too few rows by label."""
        sizes = [len(rows) for key, rows in self.combinations.items() if key[1:]]
        return bool(
            self.dosed.any() or (bool(sizes) and min(*sizes, (self.counts == 0).sum()) < MIN_ROWS)
        )

    def label(self, key: Sequence[int]) -> Label:
        names = [self.names[j] for j in key]
        return self.separator.join(map(str, names)) if names[1:] else names[0]

    def labels(self) -> np.ndarray:
        """Return (rows,): each one's label."""
        found = np.empty(len(self.counts), object)
        for label, rows in self.of_controls(np.flatnonzero(self.counts == 0)).items():
            found[rows] = label
        for key, rows in self.combinations.items():
            found[rows] = self.label(key)
        return found

    def of_controls(self, rows: np.ndarray) -> dict[Label, np.ndarray]:
        """Deal the sorted `rows` out to the control's labels. The rest goes to `blank`."""
        first = np.full(len(self.counts), len(self.controls))
        for place, own in reversed(list(enumerate(self.controls.values()))):
            first[own] = place
        each = (rows[first[rows] == place] for place in range(len(self.controls) + 1))
        pairs = zip([*self.controls, self.blank], each, strict=True)
        return {label: own for label, own in pairs if len(own)}

    @property
    def declared(self) -> np.ndarray:
        """(rows,): true for those that carry a control, or nothing."""
        found = self.counts == 0
        for rows in self.controls.values():
            found[rows] = True
        return found

    def with_columns(self, keys: Sequence[tuple[int, ...]]) -> Self:
        """Make each of these combinations one intervention, which stands for its parts."""
        groups, rest = (
            {self.label(key): self.combinations[key] for key in keys},
            np.ones(len(self.counts)),
        )
        for rows in groups.values():
            rest[rows] = 0
        return replace(self, doses=sparse.diags_array(rest) @ self.doses)._with(groups)

    def unpooled(self, labels: Collection[Label]) -> Self:
        """Make interventions of these `labels` of the control."""
        controls = {label: rows for label, rows in self.controls.items() if label not in labels}
        return replace(self, controls=controls)._with(
            {name: self.controls[name] for name in labels}
        )

    def _with(self, groups: Mapping[Label, np.ndarray]) -> Self:
        more = [members_of(list(groups.values()), len(self.counts)).T] if groups else []
        doses = sparse.hstack([self.doses, *more], format="csr")
        doses.eliminate_zeros()
        return replace(self, names=[*self.names, *groups], doses=doses).only([*self.names, *groups])

    def only(self, names: Collection[Label]) -> Self:
        """Keep these interventions."""
        places = {name: j for j, name in enumerate(self.names)}
        kept = in_order(names)
        return replace(self, names=kept, doses=self.doses[:, [places[name] for name in kept]])

    def with_enough_rows(self, rows: np.ndarray) -> tuple[Self, np.ndarray, dict[Label, int]]:
        """Set the rare interventions aside, and those of the sorted `rows` that carry no other."""
        sizes = dict(zip(self.names, (self.doses[rows] != 0).sum(0).tolist(), strict=True))
        aside = {name: size for name, size in sizes.items() if size < MIN_ROWS}
        kept = self.only(sizes.keys() - aside.keys())
        return kept, rows[((kept.counts > 0) | (self.counts == 0))[rows]], aside

    def amounts(self, curves: Mapping[Label, Callable[[np.ndarray], np.ndarray]]) -> Any:
        """Return (rows, names): each dose by its curve, or else its rank. The highest has 1."""
        found = self.doses.tocsc()
        for name, own in zip(self.names, np.split(found.data, found.indptr[1:-1]), strict=False):
            own[:] = (
                curves[name](own) if name in curves else rankdata(own, "max") / max(len(own), 1)
            )
        return found.tocsr()

    def first_guess(self) -> Environments:
        """Return groups that hold every row, for the steps that come before any test."""
        every, free = np.arange(len(self.counts)), (self.counts == 0).sum()
        treated = np.sort(np.argsort(self.counts, kind="stable")[max(free, MIN_ROWS) :])
        pairs = zip(self.names, dealt(self.doses != 0, treated), strict=True)
        groups = {name: rows for name, rows in pairs if len(rows) >= MIN_ROWS}
        groups = groups or dict.fromkeys(self.names[:1], treated)
        rest = np.setdiff1d(every, np.concatenate([every[:0], *groups.values()]))
        return grouped(groups | {self.blank: rest}, [self.blank])
