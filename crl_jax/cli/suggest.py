"""What `crl-jax suggest` does."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from crl_jax.cli.new_rows import read_rows
from crl_jax.cli.outputs import outputs
from crl_jax.data.given import Given
from crl_jax.estimator import load
from crl_jax.io import writers
from crl_jax.io.columns import listing, require
from crl_jax.model.suggestions import suggestions

_SHOWN = 10
_OF_A_GOAL = ("label", "env", "interventions", "covariates", "batches", "size", "layer")


def _chosen(arguments: Namespace, labels: np.ndarray | None) -> np.ndarray | None:
    """Return (rows,): true for those of the goal. None takes all."""
    names, path = [] if labels is None else list(map(str, pd.unique(labels))), arguments.goal[0]
    if arguments.label is not None:
        label = require(path, arguments.label, names, "--label", "label")
        return np.asarray(labels, str) == label
    if len(names) > 1:
        raise ValueError(f"{path} has the labels {listing(names)}. Name the goal's with --label.")
    return None


def suggest(arguments: Namespace) -> None:
    out, inputs = arguments.out, [arguments.model, *arguments.goal]
    if not arguments.goal and any(getattr(arguments, flag) for flag in _OF_A_GOAL):
        raise ValueError("The flags on rows and their columns describe a goal. Pass --goal.")
    reserved = outputs(out.parent, [out.name], arguments.overwrite, inputs) if out else None
    with reserved or nullcontext(dict[str, Path]()) as paths:
        model, given, chosen = load(arguments.model)._model, Given(None), None
        if arguments.goal:
            model, given, labels, _ = read_rows(model, arguments.goal, arguments)
            chosen = _chosen(arguments, labels)
        table = suggestions(model, given, arguments.most, chosen)
        names = [(model.separator or "+").join(map(str, own)) for own in table["interventions"]]
        table["interventions"] = pd.Series(names, dtype=object)
        if out:
            writers.write_csv(paths[out.name], table.round(4))
    for place, row in enumerate(table.head(_SHOWN).to_dict("records"), 1):
        rows = f", {row['rows']:,} rows" if row.get("rows") else ""
        print(f"{place}. {row['interventions']}{rows}: {row['why']}")
    if out:
        print(f"Wrote {len(table):,} suggestions to {out}")
