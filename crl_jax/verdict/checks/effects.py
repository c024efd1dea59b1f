"""Checks of the claim `effects`: can the rows, their labels and the control be trusted?"""

from collections.abc import Iterator, Sequence

import numpy as np

from crl_jax.analysis.dependence import DEPENDENT
from crl_jax.data.cleaning import Anomalies
from crl_jax.data.environments import MIN_ROWS, Label
from crl_jax.verdict.finding import DOUBTFUL, FAILED, OK, Case, ControlCheck, Finding, listed

# Past these shares, of all rows and of one column's, what is left may not stand for the whole.
_MANY_ROWS, _MANY_CELLS = 0.05, 0.1


def of_duplicates(anomalies: Anomalies) -> Iterator[Finding]:
    if anomalies.repeated:
        count = sum(rows - distinct for rows, distinct in anomalies.repeated.values())
        label, (rows, distinct) = max(anomalies.repeated.items(), key=lambda p: p[1][0] / p[1][1])
        yield Finding(
            FAILED if anomalies.padded else DOUBTFUL if rows > 2 * distinct else OK,
            f"{count:,} duplicate row{'s' * (count > 1)} in {listed(list(anomalies.repeated))} "
            f"{'were' if count > 1 else 'was'} left out, as copies are no evidence: {label!r} has "
            f"only {distinct:,} distinct rows of {rows:,}. Pass each measurement once, without "
            "resampling"
            + (f", and {MIN_ROWS} of each at the very least." if anomalies.padded else "."),
            {"duplicate_rows": count},
            claim="effects",
        )
    if anomalies.shared:
        yield Finding(
            OK,
            f"{anomalies.shared:,} rows are duplicates of rows with another label. They were kept. "
            "If they are controls, they count as rows that do not respond; check the labels.",
            {"shared_rows": anomalies.shared},
        )


def duplicates(case: Case) -> Iterator[Finding]:
    """Are some rows copies of others?"""
    return of_duplicates(case.anomalies)


def of_outliers(anomalies: Anomalies) -> Iterator[Finding]:
    if count := len(anomalies.wild_rows):
        yield Finding(
            DOUBTFUL if count > _MANY_ROWS * anomalies.rows else OK,
            f"Set aside as outliers, far from all other rows: {count:,} row{'s' * (count > 1)} "
            f"({listed(anomalies.wild_rows.tolist())}, counted from 0). Correct or remove them.",
            {"outlier_rows": count},
            claim="effects",
        )
    if count := len(anomalies.wild_cells):
        places = [
            f"row {i}, column {anomalies.columns[j]}" for i, j in anomalies.wild_cells[:3].tolist()
        ]
        counts = np.bincount(anomalies.wild_cells[:, 1])
        many = counts.max() > _MANY_CELLS * anomalies.rows
        worst = f" Column {anomalies.columns[int(counts.argmax())]} has {counts.max():,} of them."
        yield Finding(
            DOUBTFUL if many else OK,
            "Set aside as outliers, and replaced by what the rest of their row implies: "
            f"{count:,} cell{'s' * (count > 1)} ({'; '.join(places)}, counted from 0)."
            f"{worst * bool(many)} Correct them if they are errors or codes for missing values. If "
            "the features are that skewed, try normalize='log'.",
            {"outlier_cells": count},
        )
    for name, row, value in anomalies.covariates:
        yield Finding(
            DOUBTFUL,
            f"The covariate {name!r} has outliers, such as {value:g} in row {row}, which hide its "
            "effect. Correct them, or drop their rows.",
            claim="effects",
        )


def outliers(case: Case) -> Iterator[Finding]:
    """Were any rows or cells too wild to be fitted?"""
    return of_outliers(case.anomalies)


def leaks(case: Case) -> Iterator[Finding]:
    """Does a column give the label away?"""
    for warning in case.leaks:
        yield Finding(DOUBTFUL, warning, claim="effects")


def confounding(case: Case) -> Iterator[Finding]:
    """Can each intervention be told from its batch?"""
    for warning in case.confounded:
        yield Finding(DOUBTFUL, warning, claim="effects")


def dependent_rows(case: Case) -> Iterator[Finding]:
    """Do rows resemble those before them?"""
    if case.worth is not None and (some := case.worth < DEPENDENT).any():
        yield Finding(
            OK,
            f"The rows of {case.name(some)} are not independent: each resembles those before it, "
            f"and up to {1 / case.worth.min():.1f} of them count as one. The tests allow for that. "
            "If the order comes from batches, pass them as a covariate.",
            {"rows_per_independent_row": 1 / case.worth.min()},
            claim="effects",
        )


def set_aside(case: Case) -> Iterator[Finding]:
    """Were any groups too small to be fitted?"""
    if case.aside:
        yield Finding(
            OK,
            f"Set aside, with fewer than {MIN_ROWS} rows: {listed(list(case.aside))}. Nothing is "
            "claimed about them.",
        )


def responders(case: Case) -> Iterator[Finding]:
    """Did all rows respond to their intervention?"""
    for name, seen, absent in dict.fromkeys(case.confined.values()):
        labels = [label for label, own in case.confined.items() if own == (name, seen, absent)]
        yield Finding(
            OK,
            f"The effect of {listed(labels)} holds where {name!r} is {listed(seen)}, and not where "
            f"it is {listed(absent)}. Rows of the latter count as not responding. To compare the "
            f"features in each, pass by={name!r} to differential.",
        )
    if case.responding is None:
        return
    explained = np.array([label in case.confined for label in case.labels[1:]])
    if (some := (case.responding % 1 > 0) & ~explained).any():
        yield Finding(
            OK,
            f"About {1 - case.responding[some].mean():.0%} of the rows of {case.name(some)} do not "
            "respond: they are like the control's. The model allows for that, and `responded` "
            "tells which they are.",
        )


def of_control(found: ControlCheck, pooled: Sequence[Label]) -> Iterator[Finding]:
    if found.unlike:
        yield Finding(
            DOUBTFUL if found.divided else OK,
            f"Left out of the control, since they clearly differ from {listed(pooled)}: "
            f"{', '.join(map(repr, found.unlike))}. They count as interventions."
            + " Check that the right labels were kept, and name only those."
            * found.divided,
            claim="effects",
        )
    if found.rivals:
        yield Finding(
            DOUBTFUL,
            f"The label {pooled[0]!r} was taken for the control, but {listed(found.rivals)} agree "
            "with each other and not with it, as controls would. Name the control with control=.",
            claim="effects",
        )


def control(case: Case) -> Iterator[Finding]:
    """Is the control one?"""
    yield from of_control(case.control, case.pooled)
    if len(case.pooled) > 1:
        yield Finding(OK, f"The control pools {listed(case.pooled)}.")
    elif case.control.assumed and not case.control.rivals:
        yield Finding(
            OK, f"The label {case.pooled[0]!r} was taken for the control, as none was named."
        )
