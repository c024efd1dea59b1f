"""From `env`, in whichever form, to environments or to rows with several interventions."""

from typing import Any, NamedTuple, Self

import numpy as np

from crl_jax.data.assignments import Assignments, Table
from crl_jax.data.environments import Environments, Label, grouped, index_environments


def _as_environments(assigned: Assignments) -> Environments:
    """Make one of each combination that occurs."""
    controls = assigned.of_controls(np.flatnonzero(assigned.counts == 0))
    groups = {assigned.label(key): rows for key, rows in assigned.combinations.items()}
    return grouped(groups | controls, list(controls))


def _check_control(assigned: Assignments, control: Any, is_table: bool) -> None:
    free = (assigned.counts == 0).any()
    if not assigned.names or not assigned.counts.any():
        raise ValueError("env names no intervention. A control and at least one are needed.")
    if assigned.controls or (free and (control is None or assigned.blank == control)):
        return
    shown = ", ".join(map(repr, assigned.names[:8])) + (", …" if assigned.names[8:] else "")
    if control is not None:
        raise ValueError(f"The control {control!r} is not among the labels: {shown}.")
    if assigned.counts.max() == 1 or not is_table:
        raise ValueError(f"Say which label is the control, with control=. The labels are {shown}.")


class Labelling(NamedTuple):
    """What a fit is told of its rows.

    Attributes:
        environments: With `assigned`, only groups that hold every row.
        names: Of all interventions and controls.
        assigned: If rows carry several interventions or doses, which must be tested together.
        listed: Then, the environments, if each combination has enough rows to be one.
        joiner: For a table, what joins its columns in the label of a combination.
    """

    environments: Environments
    names: list[Label]
    assigned: Assignments | None = None
    listed: Environments | None = None
    joiner: str | None = None

    @classmethod
    def of(cls, env: Any, control: Any, separator: str | None, n_rows: int) -> Self:
        is_table, assigned = isinstance(env, Table), None
        if is_table or (separator and env is not None):
            assigned = Assignments.of(env, control, separator, n_rows)
        if assigned is None or not (is_table or assigned.needs_regression):
            found = index_environments(env, control, n_rows)
            # A pattern for the control must not take in a label such as "NT+A".
            if assigned is None or not assigned.counts[found.rows[0]].any():
                return cls(found, [*found.labels[1:], *found.controls])
        _check_control(assigned, control, is_table)
        names = [*assigned.names, *assigned.controls]
        joiner = assigned.separator if is_table else None
        if assigned.counts.max() == 1 and not assigned.dosed.any() and is_table:
            return cls(_as_environments(assigned), names, joiner=joiner)
        listed = None if assigned.needs_regression else _as_environments(assigned)
        return cls(assigned.first_guess(), names, assigned, listed, joiner)
