"""The figures that `crl-jax fit` writes, and the tables of their numbers."""

import warnings
from collections.abc import MutableMapping
from pathlib import Path

import pandas as pd

from crl_jax.analysis.effects import LEVEL
from crl_jax.data.given import Given
from crl_jax.estimator import CausalRepresentation
from crl_jax.io import writers
from crl_jax.model.differential import MAX_PAIRS

OF_ALL = ("figure_graph.svg", "figure_heatmap.svg", "shifts.csv")
OF_TABLES = ("figure_features.svg", "figure_volcano.svg", "differential.csv")
# A spreadsheet holds no more rows than these.
_MOST_ROWS = 1_000_000


def _changes(model: CausalRepresentation, given: Given) -> pd.DataFrame | None:
    labels = len(model.environments_) + len(model.diagnostics_.set_aside)
    if labels * model.n_features_in_ > MAX_PAIRS:
        warnings.warn(
            f"differential.csv is left out, as it would have over {MAX_PAIRS:,} rows.", stacklevel=1
        )
        return None
    with warnings.catch_warnings():
        # The fit has given them all.
        warnings.simplefilter("ignore")
        return model.differential(given.X, given.env, covariates=given.covariates, size=given.size)


def write_figures(
    model: CausalRepresentation, given: Given, paths: MutableMapping[str, Path]
) -> None:
    """Write those that have a path. One with nothing to show is taken out of `paths`."""
    import matplotlib

    from crl_jax import plot

    shifts, figures = model.shifts_, {"figure_graph.svg": plot.graph(model)}
    labels = {"intervention": shifts.index.to_numpy()}
    writers.write_columns(paths["shifts.csv"], labels, shifts.to_numpy().round(6), list(shifts))
    if model.target_matrix_.any():
        figures["figure_heatmap.svg"] = plot.heatmap(model)
        if "figure_features.svg" in paths:
            figures["figure_features.svg"] = plot.features(model)
    if "figure_volcano.svg" in paths and (table := _changes(model, given)) is not None:
        figures["figure_volcano.svg"] = plot.volcano(table)
        if len(table) > _MOST_ROWS:
            table = table[
                (table["q_value"] < LEVEL) | table["intervention"].isin(plot.leading(table))
            ]
            warnings.warn(
                f"differential.csv has only the changes at q < {LEVEL}, and the interventions of "
                "figure_volcano.svg in full. From Python, differential gives all.",
                stacklevel=1,
            )
        writers.write_csv(paths["differential.csv"], table)
    # Text stays text, and a fit gives the same bytes each time.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "crl"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for name, figure in figures.items():
            figure.savefig(paths[name], format="svg", metadata={"Date": None})
    for name in (*OF_ALL, *OF_TABLES):
        if name in paths and not paths[name].exists():
            del paths[name]
