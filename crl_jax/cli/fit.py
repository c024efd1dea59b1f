"""What `crl-jax fit` does."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from crl_jax.cli import figures, optional_files, results
from crl_jax.cli.labels import typed, typed_edges
from crl_jax.cli.outputs import outputs
from crl_jax.config import Config, parse_settings
from crl_jax.data.assignments import Table
from crl_jax.data.given import Given
from crl_jax.data.labelling import Labelling
from crl_jax.estimator import CausalRepresentation
from crl_jax.fitting.prepare import check_arguments
from crl_jax.io import covariates, interventions, readers
from crl_jax.io.part import Part, Wanted
from crl_jax.io.table import Dialect

_EDGES = ("required_edges", "forbidden_edges")


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _options(arguments: Namespace) -> dict[str, Any]:
    """Return the estimator's arguments, checked as far as that needs no data."""
    arguments.config = Config(**parse_settings(arguments.config))
    arguments.normalize = None if arguments.normalize == "none" else arguments.normalize
    options = {name: getattr(arguments, name) for name in CausalRepresentation().get_params()}
    check_arguments(options | dict.fromkeys(_EDGES))
    if arguments.size is not None and arguments.normalize != "counts":
        raise ValueError("--size is each row's total count, so it needs --normalize=counts.")
    if arguments.annotate and not (
        len(arguments.data) == 1 and readers.is_annotated(*arguments.data)
    ):
        raise ValueError(
            "--annotate writes a copy of one .h5ad file or .zarr folder. Give a single such input, "
            "or leave the flag out: the CSV files hold the same results."
        )
    return options


def _covariates(parts: Sequence[Part], wanted: Wanted) -> pd.DataFrame | None:
    """Return the covariates, under the names that the first input has for them."""
    spelling = parts[0].spelling
    # A column that is named in both flags counts once, and as a batch.
    names = list({spelling[name]: name for name in (*wanted.covariates, *wanted.batches)}.values())
    batches = covariates.batches_among(parts, names, wanted.batches)
    hint = " If the column names batches, list it in --batches."
    if (frame := covariates.covariates_of(parts, names, batches, hint)) is None:
        return None
    frame = frame.rename(columns=spelling)
    covariates.warn_of_kinds(frame)
    return frame


def _keys(first: Part, wanted: Wanted, given: Given) -> dict[str, Any] | None:
    """Return the names that `transform`, and Python on an AnnData, fall back on."""
    keys = {
        "covariates": None if given.covariates is None else list(given.covariates),
        "size": wanted.size and first.spelling[wanted.size],
        "layer": wanted.layer,
    }
    keys = {name: key for name, key in keys.items() if key}
    if first.barcodes is None and not keys:
        return None
    if first.env is None or first.table:
        return keys | ({"env": first.env} if first.env and first.barcodes is not None else {})
    # Python would not know labels that were tidied here, or taken from the files' names.
    stored, used = first.notes[first.env].to_numpy(object), given.env[: first.rows].astype(object)
    usable = first.barcodes is None or np.array_equal(stored, used)
    return keys | {"env": first.env} if usable else keys


def _env(
    parts: list[Part], arguments: Namespace, options: dict[str, Any]
) -> tuple[Any, list[Part]]:
    """Return the labels or the table, and the parts without it. `options` get its labels."""
    if arguments.interventions and arguments.env:
        raise ValueError("--interventions takes the place of --env. Give one of them.")
    env, parts = interventions.table_of(parts, arguments.interventions)
    if (
        labels := np.array(env.names, str).astype(object) if env else readers.labels_of(parts)
    ) is None:
        raise ValueError(
            "Say which column holds the environments, with --env, or give one file or folder "
            "per environment."
        )
    if env and arguments.genes:
        raise ValueError("--genes needs a column of labels. From Python, genes takes a dict.")
    labels, options["control"] = typed(
        [] if env else parts, labels, arguments.control, options["separator"]
    )
    options |= {name: typed_edges(options[name], labels) for name in _EDGES}
    found = env._replace(names=labels.tolist()) if env else labels
    # No choice of columns can mend the design, so it is checked before them.
    Labelling.of(found, options["control"], options["separator"], sum(part.rows for part in parts))
    return found, parts


def _announce(given: Given, control: Any) -> None:
    if isinstance(control, list):
        _say(f"Checking {len(control):,} labels to pool as the control.")
    if given.covariates is not None:
        kinds = (
            f"{name} ({f'{column.nunique():,} batches' if column.dtype == object else 'numeric'})"
            for name, column in given.covariates.items()
        )
        _say(f"Removing {', '.join(kinds)}.")
    _say(f"Fitting {given.X.shape[0]:,} rows of {' × '.join(map(str, given.X.shape[1:]))} values…")


def fit(arguments: Namespace) -> None:
    options, folder = _options(arguments), arguments.out
    wanted = Wanted(
        covariates=[*arguments.covariates, *arguments.batches],
        batches=arguments.batches,
        size=arguments.size,
        genes=arguments.genes,
        layer=arguments.layer,
        whole=arguments.annotate,
        dialect=Dialect.among(vars(arguments)),
    )
    names = *results.FILES, *[results.ANNOTATED] * arguments.annotate
    names += (*[results.GUIDES] * bool(arguments.genes), *figures.OF_ALL * arguments.figures)
    with outputs(folder, names, arguments.overwrite, arguments.data) as paths:
        parts = [readers.read_part(path, arguments.env, wanted) for path in arguments.data]
        env, parts = _env(parts, arguments, options)
        x = readers.rows_of(parts, arguments.features).unwrapped()
        given = Given(x, env, _covariates(parts, wanted), covariates.sizes_of(parts, wanted.size))
        keys, barcodes, cells = (
            _keys(parts[0], wanted, given),
            readers.barcodes_of(parts),
            parts[0].cells,
        )
        genes = covariates.genes_of(parts, wanted.genes, env)
        del parts
        if len(x.shape) == 2:
            paths.reserve(results.LOADINGS, *figures.OF_TABLES * arguments.figures)
        if arguments.separator or isinstance(env, Table):
            paths.reserve(results.INTERACTIONS)
        if isinstance(env, Table):
            paths.reserve(results.DOSES)
        _announce(given, options["control"])
        model = CausalRepresentation(**options)
        model.fit(x, env=env, covariates=given.covariates, size=given.size, genes=genes)
        model._adopt(replace(model._model, keys=keys))
        _say("Writing the results…")
        results.write_results(model, given, barcodes, paths)
        if arguments.figures:
            figures.write_figures(model, given, paths)
        if cells is not None:
            from crl_jax.io.annotated import write_annotated
            from crl_jax.model.tables import write_into

            write_into(cells.data, model._model, *model._model.latents_and_responses(given))
            write_annotated(paths[results.ANNOTATED], cells)
        optional_files.list_in_summary(paths)
        paths.retire(optional_files.left_over(folder, paths))
    for name in optional_files.OPTIONAL:
        if name not in paths and (folder / name).exists():
            warnings.warn(
                f"{folder / name} is not from this fit. It was left as it is, since it is an input "
                "or not known to be an earlier fit's unchanged file.",
                stacklevel=1,
            )
    results.print_results(model, folder)
