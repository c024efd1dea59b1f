"""What `CausalRepresentation.suggest` gives."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from crl_jax.data.covariates import Covariates
from crl_jax.data.given import Given
from crl_jax.model.advice import advice
from crl_jax.model.generative import Model
from crl_jax.model.goals import toward
from crl_jax.support.arguments import check_integer

_LARGEST_SET = 6


def _at_usual_covariates(model: Model) -> Model:
    """Return the model of rows with the control's mean covariates, such as `sample` gives."""
    own = model.adjustment
    assert own is not None
    warnings.warn(
        f"The goal has no covariates, so it is taken to have the control's mean of "
        f"{own.covariates.names}. If it was measured in a batch, pass covariates=.",
        stacklevel=4,
    )
    none = {"covariates": Covariates([]), "coefficients": own.coefficients[:0]}
    return replace(model, adjustment=replace(own, offset=own.offset + own.usual, **none))  # type: ignore[arg-type]


def suggestions(model: Model, goal: Given, size: int | None, rows: Any = None) -> pd.DataFrame:
    """`goal.X` is None where there is no goal. `rows` (rows,) is true for those that count."""
    if model.summary is None or (goal.X is not None and model.summary.scores is None):
        raise ValueError("This model was stored without what suggestions need. Fit it again.")
    check_integer("size", 2 if size is None else size, 1, _LARGEST_SET)
    if goal.X is None:
        if any(one is not None for one in (size, goal.covariates, goal.size, goal.layer)):
            raise ValueError("size, covariates, totals and layer describe a goal. Pass goal=.")
        return advice(model)
    bare = model.covariates and goal.with_keys(model.keys).covariates is None
    reader = _at_usual_covariates(model) if bare else model
    h = np.concatenate([own for _, own in reader.represent(reader.source(goal))])
    if not len(h := h[np.isfinite(h).all(1) & (True if rows is None else rows)]):
        raise ValueError("Every row of the goal is wild. Pass them in the units of the fit.")
    return toward(model, h, size or 2)
