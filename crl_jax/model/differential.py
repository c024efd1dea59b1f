"""The table of each intervention's change in each feature."""

from typing import Any

import numpy as np
import pandas as pd

from crl_jax.analysis import differential
from crl_jax.analysis.contrasts import Contrast
from crl_jax.analysis.effects import LEVEL
from crl_jax.analysis.regression import MOST_CHOSEN, Regression
from crl_jax.data.assignments import Assignments, Table
from crl_jax.data.cleaning import clean
from crl_jax.data.covariates import Covariates, batches_of, frame_of
from crl_jax.data.environments import control_labels, index_environments
from crl_jax.data.given import Given
from crl_jax.data.names import as_index
from crl_jax.model.generative import Model
from crl_jax.observations.comparison import compared, compared_given_others
from crl_jax.observations.continuous import Continuous
from crl_jax.observations.counts import Counts

MAX_PAIRS, _MOST_LEVELS = 100_000_000, 100


class _Comparison:
    """The rows, cleaned as at a fit. Their batches and labels may be new to the model."""

    def __init__(self, model: Model, given: Given) -> None:
        if not isinstance(observation := model.observation, Continuous):
            raise ValueError("differential compares the features of a table, and not images.")
        self.given = given = given.with_keys(model.keys)
        source = model.rows(given)
        (self.n, self.p), control = source.shape, model.arguments["control"]
        if (labels := given.labels()) is None:
            raise ValueError("Each row's environment is needed: pass env=.")
        n, self.observation, self.others = self.n, observation, None
        if (is_table := isinstance(labels, Table)) or model.separator:
            assigned = model.assignments(labels, n)
            self.others = assigned if is_table or assigned.needs_regression else None
        if self.others:
            environments = self.others.first_guess()
        else:
            if len(pooled := control_labels(control)) > 1:
                present = set(pd.unique(np.asarray(labels, object).ravel()))
                control = [label for label in pooled if label in present] or control
            environments = index_environments(labels, control, n)
        self.frame, self.owners = given.frame(), []
        if model.covariates:
            model.covariates.spelled(self.frame, n)
        if covariates := Covariates.fit(self.frame, n):
            design, self.owners = covariates.design(self.frame, n), covariates.owners
        self.check_size(len(self.others.names if self.others else environments.rows[1:]))
        self.environments, fences, _ = clean(source, environments, observation.normalize, True)
        source = fences.around(source) if fences else source
        self.source, self.labels = (
            source.with_design(design if covariates else None),
            self.environments.labels[1:],
        )
        if self.others:
            self._regress(model, self.others)

    def _regress(self, model: Model, assigned: Assignments) -> None:
        """Prepare to take out each intervention but those that the model knows to be idle."""
        assigned, self._rows, _ = assigned.with_enough_rows(
            np.sort(np.concatenate(self.environments.rows))
        )
        self.others, self.labels = assigned, assigned.names
        self._amounts = assigned.amounts({one.label: one.amount for one in model.doses})
        q_values = (
            dict(zip(model.labels[1:], model.summary.q_value, strict=True)) if model.summary else {}
        )
        q_value = np.array([q_values.get(name, 0) for name in assigned.names])
        self._chosen = (q_value < LEVEL) | (
            assigned.counts.max() == 1 and (assigned.counts == 0).any()
        )
        self._chosen &= np.argsort(np.argsort(q_value)) < MOST_CHOSEN

    def check_size(self, groups: int) -> None:
        if groups * self.p > MAX_PAIRS:
            raise ValueError(
                f"The table would have {groups * self.p:,} rows, past the limit of {MAX_PAIRS:,}. "
                "Pass the control and some of the interventions at a time."
            )

    def levels(self, key: Any, argument: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's level and their names. `key` is a covariate, a column or values."""
        n = self.n
        if isinstance(key, str) and self.frame is not None and key in frame_of(self.frame, n):
            column = frame_of(self.frame, n)[key]
        elif isinstance(key, str) and not self.given.is_annotated:
            raise ValueError(f"{argument}={key!r} is no covariate. Pass a value for each row.")
        elif (frame := frame_of(self.given._replace(covariates=key).frame(), n)).shape[1] == 1:
            column = frame.iloc[:, 0]
        else:
            raise ValueError(f"{argument} takes one column, not {frame.shape[1]}.")
        codes, values = batches_of(column)
        names, places = np.unique(values, return_inverse=True)
        if not 1 < len(names) <= _MOST_LEVELS:
            raise ValueError(f"{argument} needs 2 to {_MOST_LEVELS} levels, not {len(names):,}.")
        self.check_size(len(names) * len(self.labels))
        return places[codes], names.tolist()

    def within(self, chosen: np.ndarray) -> Contrast:
        """Compare the `chosen` (rows,) alone. A group with too few of them gets NaN."""
        how, found = (
            (self.observation, self.source, self.owners),
            np.full((3, len(self.labels), self.p), np.nan),
        )
        if self.others:
            some = self._rows[chosen[self._rows]]
            if (enough := (self._amounts[some] != 0).sum(0) >= differential.FEWEST_ROWS).any():
                others = Regression(self._amounts, self.source.design, some, self._chosen & enough)
                controls = self.others.controls.values()
                found[:, enough] = compared_given_others(
                    *how, others, which=enough, controls=controls
                )
            return Contrast(*found)
        rows = [own[chosen[own]] for own in self.environments.rows]
        enough = np.array([len(own) >= differential.FEWEST_ROWS for own in rows])
        if enough[0] and enough[1:].any():
            kept = [own for own, ok in zip(rows, enough, strict=True) if ok]
            found[:, enough[1:]] = compared(*how, self.environments.with_rows(kept))
        return Contrast(*found)


def _stacked(parts: Any) -> Contrast:
    return Contrast(*np.stack(list(parts), 1))


def differential_table(model: Model, given: Given, by: Any, replicates: Any) -> pd.DataFrame:
    """Return what `CausalRepresentation.differential` does."""
    rows = _Comparison(model, given)
    features = as_index(model.features).to_flat_index() if model.features else range(rows.p)
    axes: dict[str, Any] = {"intervention": rows.labels, "feature": features}
    masks = np.ones((1, rows.n), bool)
    if by is not None:
        codes, names = rows.levels(by, "by")
        masks, axes = codes == np.arange(len(names))[:, None], {"level": names} | axes
    codes, names = (
        (np.zeros(0), []) if replicates is None else rows.levels(replicates, "replicates")
    )

    found = _stacked(map(rows.within, masks))
    reach, q = differential.REACH * found.error, differential.q_values(found)
    columns = {"change": found.change, "low": found.change - reach, "high": found.change + reach}
    columns["q_value"] = q
    if by is not None:
        differs = np.broadcast_to(differential.unlike(found), q.shape)
        columns |= {"q_differs": differs, "only_here": differential.alone(found, q, differs[0])}
    if names:
        each = _stacked(
            _stacked(rows.within(mask & (codes == j)) for mask in masks) for j in range(len(names))
        )
        columns["replicates"] = np.isfinite(each.z).sum(0)
        columns["holds_in"] = differential.holding(found, each)

    places = np.indices([len(values) for values in axes.values()], np.int32)
    leading = {
        name: pd.Index(values).take(place.ravel())
        for (name, values), place in zip(axes.items(), places, strict=True)
    }
    order = ["intervention", "feature", *["level"] * (by is not None)]
    table = {name: leading[name] for name in order}
    frame = pd.DataFrame(table | {name: values.ravel() for name, values in columns.items()})
    counts = isinstance(model.observation, Counts)
    frame.attrs["change"] = "Log2 fold change" if counts else "Difference of means"
    return frame
