"""Plots, drawn on axes that the caller owns."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from crl_jax.report.drawing import DOWN, UP

BLUE, GREY = "#1f5f9e", "#6b7280"
STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def short(name: object, length: int = 24) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return text if len(text) <= length else text[: length - 1] + "…"


def layers(adjacency: np.ndarray) -> np.ndarray:
    """Place the nodes of a DAG (d, d) with causes above effects, as (d, 2) in the unit square."""
    graph = nx.DiGraph(adjacency != 0)
    alone = list(nx.isolates(graph))
    graph.remove_nodes_from(alone)
    # Those without edges come last, where no edge crosses them.
    rows = [
        generation[start : start + 5]
        for generation in (*nx.topological_generations(graph), alone)
        for start in range(0, len(generation), 5)
    ]
    places = np.zeros((len(adjacency), 2))
    for level, row in enumerate(rows):
        # Staggering the rows keeps an edge that skips one from passing through its nodes.
        stagger = 0.3 * (-1) ** level * (len(rows) > 2)
        places[row, 0] = (np.arange(len(row)) + 0.5 + stagger) / len(row)
        places[row, 1] = 1 - (level + 0.5) / len(rows)
    return places


def draw_graph(
    axes: Axes,
    adjacency: np.ndarray,
    names: Sequence[object],
    places: np.ndarray,
    stability: np.ndarray | None = None,
    related: np.ndarray | None = None,
) -> None:
    """Draw positive edges in red and negative ones in blue. Unstable ones are dashed.

    Args:
        related: (pairs, 2), the latents to join without a direction.
    """
    box = {"boxstyle": "round,pad=0.4", "facecolor": "#f3f4f6", "edgecolor": GREY}
    nodes = [
        axes.text(x, y, short(name), ha="center", va="center", bbox=box)
        for name, (x, y) in zip(names, places, strict=True)
    ]
    for i, j in () if related is None else related:
        style = {"arrowstyle": "-", "connectionstyle": "arc3,rad=-0.25", "linestyle": ":"}
        axes.add_patch(FancyArrowPatch(places[i], places[j], color=GREY, zorder=1, **style))  # type: ignore[arg-type]
    for i, j in np.argwhere(adjacency):
        axes.add_patch(
            FancyArrowPatch(
                places[i],
                places[j],
                arrowstyle="-|>",
                connectionstyle="arc3,rad=0.12",
                mutation_scale=13,
                patchA=nodes[i].get_bbox_patch(),
                patchB=nodes[j].get_bbox_patch(),
                color=UP if adjacency[i, j] > 0 else DOWN,
                linewidth=0.7 + 1.8 * min(abs(adjacency[i, j]), 1),
                linestyle="--" if stability is not None and stability[i, j] < 0.8 else "-",
                zorder=2,
            )
        )
    axes.set(xlim=(-0.05, 1.05), ylim=(0, 1))
    axes.axis("off")


def draw_image(axes: Axes, image: np.ndarray, low: float, high: float) -> None:
    """Draw (height, width, channels), whose values run from `low` to `high`."""
    shown = image[..., :3] if image.shape[-1] >= 3 else image[..., 0]
    axes.imshow(((shown - low) / (high - low)).clip(0, 1), cmap="gray", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=GREY)
