"""Figures for a paper. Each function returns a matplotlib `Figure`, and opens no window."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from crl_jax.analysis.effects import LEVEL
from crl_jax.data.environments import Label
from crl_jax.estimator import CausalRepresentation
from crl_jax.model.tables import edge_list
from crl_jax.report import plots
from crl_jax.report.drawing import DOWN, UP
from crl_jax.report.features import top_features

__all__ = ["features", "graph", "heatmap", "volcano"]

_MOST_NAMED, _MOST_PANELS, _ACROSS, _LABELLED = 80, 24, 4, 8


def _styled(function: Callable[..., Figure]) -> Callable[..., Figure]:
    @wraps(function)
    def draw(*arguments: Any, **more: Any) -> Figure:
        with matplotlib.rc_context(plots.STYLE):  # type: ignore[arg-type]
            return function(*arguments, **more)

    return draw


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    across, down = min(count, _ACROSS), -(-count // _ACROSS)
    figure = Figure((width * across, height * down + 0.3), layout="constrained")
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


@_styled
def graph(model: CausalRepresentation) -> Figure:
    """Draw `graph_`, with causes above effects. An edge that is not stable is dashed."""
    names, adjacency = model._model.latent_names(), model.adjacency_
    places, grade = plots.layers(adjacency), model.diagnostics_.claims["graph"]
    rows = np.unique(places[:, 1], return_counts=True)[1]
    figure = Figure((max(2.0 * rows.max(), 4), 0.9 * len(rows) + 0.6), layout="constrained")
    related = edge_list(model._model).query("evidence == 'undirected'")[["cause", "effect"]]
    given = adjacency, names, places, model.edge_stability_, related.to_numpy()
    plots.draw_graph(axes := figure.add_subplot(), *given)
    said = {"ok": "", "doubtful": "This graph is doubtful", "failed": "No graph is claimed"}[grade]
    axes.set_title(said, color=plots.GREY)
    if adjacency.any():
        key = "Red raises, and blue lowers" + ". Grey has no direction" * bool(len(related))
        figure.supxlabel(key, color=plots.GREY, size="medium")
    return figure


@_styled
def heatmap(model: CausalRepresentation) -> Figure:
    """Draw `shifts_` of the interventions that have a target, grouped by it."""
    table, targets = model.shifts_, model._model.structure.targets
    if not len(placed := np.flatnonzero(targets >= 0)):
        raise ValueError("No intervention has a target, so there is nothing to draw.")
    own = table.to_numpy()[placed, targets[placed]]
    table = table.iloc[placed[np.lexsort((-own, targets[placed]))]]
    (rows, d), reach = table.shape, np.quantile(np.abs(own), 0.95)
    size = 3.4 + 0.28 * d, 2.4 + 0.16 * min(rows, _MOST_NAMED)
    axes = (figure := Figure(size, layout="constrained")).add_subplot()
    image = axes.imshow(
        table, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
    )
    axes.set_xticks(range(d), map(plots.short, table.columns), rotation=90, parse_math=False)
    named = table.index if rows <= _MOST_NAMED else []
    axes.set_yticks(range(len(named)), map(plots.short, named), parse_math=False)
    axes.set(xlabel="Latent", ylabel=f"{rows:,} interventions with a target")
    label = "Shift, in standard deviations of the control"
    figure.colorbar(image, label=label, extend="both", shrink=min(2.8 / size[1], 1))
    return figure


@_styled
def features(model: CausalRepresentation) -> Figure:
    """Draw each latent's features that rise and fall most, and beyond chance."""
    if not (found := top_features(model._model)):
        raise ValueError("Only a model of a table has loadings to draw.")
    figure, panels = _panels(len(found), 2.5, 2.8)
    for axes, name, ways in zip(panels, model.latent_names_, found, strict=True):
        top = [*ways["Up"], *reversed(ways["Down"])]
        values = np.array([one.loading for one in top])
        axes.barh(range(len(top)), values, color=np.where(values > 0, UP, DOWN).tolist())
        labels = [plots.short(one.name, 14) for one in top]
        axes.set_yticks(range(len(top)), labels, size="small", parse_math=False)
        axes.set(ylim=(15.7, -0.7), title=plots.short(name))
        axes.title.set_fontsize("medium")
        axes.axvline(0, color="black", linewidth=0.6)
        axes.locator_params("x", nbins=3)
    figure.supxlabel("Change per standard deviation of the latent", size="medium")
    return figure


def _volcano(axes: Any, own: pd.DataFrame) -> None:
    height, sure = -np.log10(own["q_value"].clip(1e-300)), own["q_value"] < LEVEL
    colours = np.where(sure, np.where(own["change"] > 0, UP, DOWN), "#b6bcc6")
    axes.scatter(own["change"], height, 9, colours, linewidths=0, rasterized=len(own) > 2000)
    axes.axhline(-np.log10(LEVEL), color=plots.GREY, linewidth=0.6, linestyle="--")
    axes.margins(0.28, 0.08)
    taken, top = list[tuple[float, bool]](), max(height.max(), 1)
    for row in own[sure & (height > top / 8)].nsmallest(4 * _LABELLED, "q_value").itertuples():
        y, up = height[row.Index], row.change > 0
        # A name that would lie on another is left out.
        if len(taken) < _LABELLED and all(abs(y - at) > top / 16 or up != on for at, on in taken):
            taken.append((y, up))
            place = {"textcoords": "offset points", "ha": "left" if up else "right", "va": "center"}
            name = plots.short(row.feature, 14)
            axes.annotate(name, (row.change, y), (4 if up else -4, 0), size="small", **place)


def leading(table: pd.DataFrame) -> list[Label]:
    """Return the interventions that change the most features in a `table` of `differential`."""
    counts = (table["q_value"] < LEVEL).groupby(table["intervention"], sort=False).sum()
    return list(counts.nlargest(2 * _ACROSS).index)


@_styled
def volcano(table: pd.DataFrame, interventions: Sequence[Label] | None = None) -> Figure:
    """Draw a `table` of `differential`: by default the eight that change the most features."""
    if "level" in table and table["level"].nunique() > 1:
        raise ValueError("The table has several levels. Pass the rows of one.")
    if isinstance(interventions, str | int):
        raise ValueError(f"interventions must be a list, such as [{interventions!r}].")
    chosen = list(leading(table) if interventions is None else interventions)
    if unknown := [label for label in chosen if not (table["intervention"] == label).any()]:
        raise ValueError(f"The table has no intervention {unknown[0]!r}.")
    if not 0 < len(chosen) <= _MOST_PANELS:
        raise ValueError(f"Choose 1 to {_MOST_PANELS} interventions, not {len(chosen)}.")
    figure, panels = _panels(len(chosen), 3.0, 2.6)
    for axes, label in zip(panels, chosen, strict=True):
        _volcano(axes, table[table["intervention"] == label].dropna().reset_index(drop=True))
        axes.set_title(plots.short(label), size="medium")
    figure.supxlabel(table.attrs.get("change", "Change"), size="medium")
    figure.supylabel("−log10 of the q-value", size="medium")
    return figure
