"""Batches and numeric covariates, as the columns of a regression."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy import sparse

from crl_jax.data.names import as_pandas, spelled_as, text

MAX_COLUMNS = 2000


def frame_of(covariates: Any, n_rows: int) -> Any:
    import pandas as pd

    if isinstance(covariates, np.ndarray) and covariates.ndim > 2 or np.isscalar(covariates):
        raise ValueError("covariates must be a DataFrame, or names of an AnnData's obs columns.")
    frame = pd.DataFrame(as_pandas(covariates))
    frame = frame.set_axis(list(map(text, frame.columns)), axis=1)
    if len(frame) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but covariates has {len(frame)}. Give a DataFrame with a row for "
            "each. Names of columns serve only where X is an AnnData."
        )
    if frame.columns.has_duplicates:
        raise ValueError(
            f"Two covariates are named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    return frame


def _complete(column: Any) -> Any:
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"The covariate {column.name!r} is missing in row {missing.argmax()}. Fill it or drop "
            "the row."
        )
    return column


def _numbers(column: Any) -> np.ndarray:
    try:
        values = _complete(column).to_numpy(float)
    except (TypeError, ValueError):
        _complete(column)
        raise ValueError(
            f"The covariate {column.name!r} must hold numbers, as at the fit."
        ) from None
    if not np.isfinite(values).all():
        raise ValueError(f"The covariate {column.name!r} has an infinite value. Replace it.")
    return values


def batches_of(column: Any) -> tuple[np.ndarray, list[str]]:
    """Return each row's code and the levels as text, so that 1, 1.0 and "1" are one batch."""
    codes, values = _complete(column).factorize()
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values.tolist())
    return codes, [str(value) for value in whole]


@dataclass(frozen=True)
class Covariates:
    """How each covariate is encoded.

    Attributes:
        columns: For each, its `name`, and either a factor's `levels` or a number's `mean` and
            `scale`.
    """

    columns: list[dict[str, Any]]

    @classmethod
    def fit(cls, covariates: Any, n_rows: int) -> Self | None:
        """Take categorical and text columns as factors. Return None if there is no column."""
        if covariates is None or (isinstance(covariates, list | tuple) and not covariates):
            return None
        columns: list[dict[str, Any]] = []
        for name, column in frame_of(covariates, n_rows).items():
            if column.dtype.kind in "mMc":
                raise ValueError(f"The covariate {name!r} holds {column.dtype}. Make it text.")
            if column.dtype.kind in "biuf":
                values = _numbers(column)
                columns.append({"name": name, "mean": values.mean(), "scale": values.std() or 1.0})
            else:
                columns.append({"name": name, "levels": sorted(set(batches_of(column)[1]))})
        if len((found := cls(columns)).owners) > MAX_COLUMNS:
            widest = max(columns, key=lambda column: len(column.get("levels", ())))
            raise ValueError(
                f"The covariates have {len(found.owners):,} levels, past the limit of "
                f"{MAX_COLUMNS:,}. Is {widest['name']!r} a number stored as text, or an identifier?"
            )
        return found if columns else None

    @property
    def names(self) -> list[str]:
        return [text(column["name"]) for column in self.columns]

    @property
    def owners(self) -> list[str]:
        """The covariate of each column of the design."""
        return [column["name"] for column in self.columns for _ in column.get("levels", [0])]

    @property
    def units(self) -> np.ndarray:
        """(2, len(owners)): the mean and the scale that `design` takes out of each column."""
        each = (column for column in self.columns for _ in column.get("levels", [0]))
        return (
            np.array([(c.get("mean", 0.0), c.get("scale", 1.0)) for c in each], float)
            .reshape(-1, 2)
            .T
        )

    def levels(self, chosen: np.ndarray) -> list[tuple[str, str | None]]:
        """Return the covariate and the level of each column of the design that is `chosen`."""
        each = [(c["name"], level) for c in self.columns for level in c.get("levels", [None])]
        return list(compress(each, chosen))

    def batches(self) -> Iterator[tuple[str, list[str], np.ndarray]]:
        """Yield the name, levels and columns of the design of each factor with several levels."""
        for column in self.columns:
            if len(levels := column.get("levels", ())) > 1:
                name = column["name"]
                yield name, levels, np.flatnonzero(np.array(self.owners) == name)

    def spelled(self, covariates: Any, n_rows: int) -> list[Any]:
        """Return the column of `covariates` for each of these, or refuse them."""
        frame = {} if covariates is None else frame_of(covariates, n_rows)
        given, names = list(frame), spelled_as(frame, self.names)
        if names == list(map(str, range(len(given)))) and set(names).isdisjoint(given):
            # The covariates of the fit had no names, so these can only go by position.
            names = given
        if missing := [name for name in names if name not in frame]:
            raise ValueError(
                f"The model was fitted with the covariates {self.names}, and {missing[0]!r} is not "
                "given. Pass them with covariates=."
            )
        return [frame[name] for name in names]

    def with_levels_of(self, covariates: Any, n_rows: int) -> tuple["Covariates", np.ndarray]:
        """Add the new batches in `covariates`. Also return which columns of the design are old."""
        columns, known = [], []
        for column, values in zip(self.columns, self.spelled(covariates, n_rows), strict=True):
            old = column.get("levels")
            new = sorted(set(batches_of(values)[1]) - set(old)) if old else []
            columns.append(column | {"levels": old + new} if old else column)
            known += [True] * len(old or [0]) + [False] * len(new)
        if len(known) > MAX_COLUMNS:
            raise ValueError(f"With the new batches, the covariates pass {MAX_COLUMNS:,} levels.")
        return Covariates(columns), np.array(known, bool)

    def design(self, covariates: Any, n_rows: int) -> sparse.csr_array:
        """Return (rows, len(owners)): an indicator per level, and each number's standard score."""
        parts = map(_encoded, self.columns, self.spelled(covariates, n_rows))
        return sparse.hstack([sparse.csr_array((n_rows, 0)), *parts], format="csr")


def _encoded(column: dict[str, Any], values: Any) -> sparse.csr_array:
    if "levels" not in column:
        return sparse.csr_array((_numbers(values)[:, None] - column["mean"]) / column["scale"])
    codes, seen = batches_of(values)
    places = {level: place for place, level in enumerate(column["levels"])}
    if unseen := [level for level in seen if level not in places]:
        raise ValueError(
            f"The covariate {column['name']!r} has the batch {unseen[0]!r}, which was not seen at "
            f"the fit, so its effect is unknown. The model knows {column['levels'][:8]}. Call "
            "adapt with control rows of that batch, or relabel them as a batch that is like it."
        )
    index = np.array([places[level] for level in seen])[codes]
    ones = np.ones(len(index))
    return sparse.csr_array((ones, index, np.arange(len(index) + 1)), (len(index), len(places)))
