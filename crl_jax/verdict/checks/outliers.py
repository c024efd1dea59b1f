"""Were any rows or cells too wild to be fitted?"""

from collections.abc import Iterator

import numpy as np

from crl_jax.data.cleaning import Dirt
from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding, listed

# Past these shares, of all rows and of one column's, what is left may not stand for the whole.
_MANY_ROWS, _MANY_CELLS = 0.05, 0.1


def findings(dirt: Dirt) -> Iterator[Finding]:
    if count := len(dirt.wild_rows):
        yield Finding(
            DOUBTFUL if count > _MANY_ROWS * dirt.rows else OK,
            f"Set aside as outliers, far from all other rows: {count:,} row{'s' * (count > 1)} "
            f"({listed(dirt.wild_rows.tolist())}, counted from 0). Correct or remove them.",
            {"outlier_rows": count},
            claim="effects",
        )
    if count := len(dirt.wild_cells):
        places = [f"row {i}, column {dirt.columns[j]}" for i, j in dirt.wild_cells[:3].tolist()]
        counts = np.bincount(dirt.wild_cells[:, 1])
        many = counts.max() > _MANY_CELLS * dirt.rows
        worst = f" Column {dirt.columns[int(counts.argmax())]} has {counts.max():,} of them."
        yield Finding(
            DOUBTFUL if many else OK,
            "Set aside as outliers, and replaced by what the rest of their row implies: "
            f"{count:,} cell{'s' * (count > 1)} ({'; '.join(places)}, counted from 0)."
            f"{worst * bool(many)} Correct them if they are errors or codes for missing values. If "
            "the features are that skewed, try normalize='log'.",
            {"outlier_cells": count},
        )
    for name, row, value in dirt.covariates:
        yield Finding(
            DOUBTFUL,
            f"The covariate {name!r} has outliers, such as {value:g} in row {row}, which hide its "
            "effect. Correct them, or drop their rows.",
            claim="effects",
        )


def check(case: Case) -> Iterator[Finding]:
    return findings(case.dirt)
