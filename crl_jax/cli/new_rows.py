"""Rows for a stored model, and that model adapted to them where they need it."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import MIN_ROWS
from crl_jax.data.feature_types import Fitted
from crl_jax.data.given import Given
from crl_jax.data.names import to_find
from crl_jax.fitting.adaptation import adapt
from crl_jax.io import covariates, interventions, readers
from crl_jax.io.columns import find_name, listing
from crl_jax.io.part import USUAL_LABELS, Part, Wanted
from crl_jax.io.table import Dialect
from crl_jax.model.generative import Model

# Controls that lie so far from the fit's are of another batch: in its standard deviations, and in
# standard errors.
_APART, _CLEARLY = 0.15, 5.0


class NewRows(NamedTuple):
    """`labels` and `barcodes` are (rows,), if the files have them."""

    model: Model
    given: Given
    labels: np.ndarray | None
    barcodes: np.ndarray | None


def _wanted(arguments: Namespace, model: Model) -> Wanted:
    """Return the columns of the fit, where the flags name no others."""
    keys, encoded = model.keys or {}, model.covariates.columns if model.covariates else []
    names = [column["name"] for column in encoded]
    batches = [column["name"] for column in encoded if "levels" in column]
    for flag, known in (("covariates", names), ("batches", batches)):
        if unknown := [name for name in getattr(arguments, flag) if not find_name(name, known)]:
            raise ValueError(
                f"{unknown[0]!r} is not among the {flag} that the model was fitted with: "
                f"{', '.join(map(repr, known)) or 'none'}. Leave --{flag} out, to use those."
            )
    return Wanted(
        usual=[*filter(None, [keys.get("env")]), *USUAL_LABELS],
        covariates=names,
        batches=batches,
        size=arguments.size or keys.get("size"),
        layer=arguments.layer,
        dialect=Dialect.among(vars(arguments)),
        needs_labels=False,
        known=list(map(str, model.labels)),
    )


def _env(parts: list[Part], model: Model, flag: Any) -> tuple[Any, np.ndarray | None, list[Part]]:
    """Return what `adapt` takes, the labels to write, and the parts without those columns."""
    known = [*model.labels, *model.diagnostics.set_aside, *model.controls]
    if model.joiner and not flag and parts[0].barcodes is None:
        spare = [name for name in parts[0].names or () if name not in (model.features or ())]
        flag = [name for name in map(str, known) if name in spare]
    table, parts = interventions.table_of(parts, flag)
    if table:
        return table, model.assignments(table, table.doses.shape[0]).labels(), parts
    if (labels := readers.labels_of(parts, needed=False)) is None:
        return None, None, parts
    codes, texts = pd.factorize(labels)
    spelled = {str(label): label for label in known}
    own = [spelled.get(find_name(text, list(spelled)) or "", text) for text in texts]
    # Numbers and text must not mix, and a label that is new is only told from the control.
    other = max((label for label in known if isinstance(label, int)), default=0) + 1
    if isinstance(model.labels[0], int):
        own = [label if isinstance(label, int) else other + j for j, label in enumerate(own)]
    return np.array(own, object)[codes], labels, parts


def _needs(model: Model, given: Given, absent: list[str], control: np.ndarray) -> str | None:
    """Say what sets the rows off from the fit's, if anything does."""
    if absent:
        return f"it lacks the columns {listing(absent)}"
    known = model.covariates or Covariates([])
    if any("levels" in column for column in known.columns):
        more, old = known.with_levels_of(given.covariates, len(control))
        new = [f"{name!r} has the batch {level!r}" for name, level in more.levels(~old)]
        return f"{new[0]}, which was not seen at the fit" if new else None
    if control.sum() < MIN_ROWS or model.architecture.raw_shape or model.summary is None:
        return None
    # The rows are transformed again, and warned of then.
    with warnings.catch_warnings(action="ignore"):
        z = model.transform(given)[control]
        off = np.abs(np.nanmean(z, 0)).max()
    return (
        f"its controls lie {off:.2g} standard deviations from the fit's"
        if off > max(_APART, _CLEARLY / len(z) ** 0.5)
        else None
    )


def read_rows(model: Model, paths: Sequence[Path], arguments: Namespace) -> NewRows:
    """Read `paths` as the fit's were read. Adapt the model where they need it."""
    wanted, keys = _wanted(arguments, model), model.keys or {}
    layered = replace(wanted, layer=wanted.layer or keys.get("layer"))
    fitted = Fitted(model.features, model.width)
    parts = [
        readers.read_part(
            path, arguments.env, layered if readers.has_layers(path) else wanted, fitted
        )
        for path in paths
    ]
    env, labels, parts = _env(parts, model, arguments.interventions)
    control = np.zeros(sum(part.rows for part in parts), bool)
    if env is not None:
        control = model.assignments(env, len(control)).declared
    features = to_find(fitted.names, parts[0].names)
    absent = readers.lacks(parts, features or ())
    there = features and [
        name for name, lost in zip(features, np.isin(features, absent), strict=True) if not lost
    ]
    remedy = (
        "That can be allowed for with rows of the control, "
        f"{listing(list(map(str, model.controls)))}. "
        "Add those, with their labels in the column that --env names."
    )
    if absent and not control.any():
        raise ValueError(f"{paths[0]} has no column {listing(absent)}. {remedy}")
    x = readers.rows_of(parts, there, model.observation)
    # The columns are matched already, whatever their letter case.
    x.feature_names = there if there and len(there) == x.shape[1] else None
    given = Given(
        x.unwrapped(),
        env,
        covariates.covariates_of(parts, wanted.covariates, wanted.batches),
        covariates.sizes_of(parts, wanted.size),
    )
    if why := _needs(model, given, absent, control):
        if not control.any():
            raise ValueError(f"In {paths[0]}, {why}. {remedy}")
        print(f"Adapting to {paths[0]}, as {why}.", file=sys.stderr, flush=True)
        places = np.flatnonzero(np.isin(features or [], absent))
        model = adapt(model, given, places, scores=False)
    return NewRows(model, given, labels, readers.barcodes_of(parts))
