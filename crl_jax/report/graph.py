"""The graph, with one latent to a line and its edges as arcs beside them.

The browser sets the names, each on its own line, so none can overlap or be crossed by an edge.
"""

from typing import NamedTuple

import networkx as nx
import numpy as np

from crl_jax.report.drawing import DOWN, UP, svg_url

STABLE = 0.8
_HEAD, _WIDEST = 8, 420


class Edge(NamedTuple):
    source: int
    target: int
    weight: float
    score: float
    stability: float

    @property
    def verb(self) -> str:
        return "raised" if self.weight > 0 else "lowered"


class Graph(NamedTuple):
    """The picture of the edges, and how to set the names beside it.

    Attributes:
        order: The latents from top to bottom, causes first.
        line: The height of each one's line, in pixels.
    """

    image: str
    order: list[int]
    line: int
    edges: list[Edge]


def _order(adjacency: np.ndarray) -> list[int]:
    """Keep connected latents together, and put each close above its effects."""
    graph = nx.DiGraph(adjacency != 0)
    order: list[int] = []
    for part in sorted(nx.weakly_connected_components(graph), key=lambda p: (-len(p), min(p))):
        order += nx.dfs_postorder_nodes(graph.subgraph(part).reverse())
    return order


def _ports(edges: list[Edge], place: dict[int, int], line: int) -> dict[tuple[int, int], float]:
    """Return the height at which the edge between a latent and another meets the first."""
    others: dict[int, list[int]] = {j: [] for j in place}
    for edge in edges:
        others[edge.source].append(edge.target)
        others[edge.target].append(edge.source)
    ports = {}
    for j, own in others.items():
        # Arrivals above departures, and short arcs inside long ones, so that they do not cross.
        own.sort(key=lambda other: (place[other] > place[j], -place[other]))
        gap = min(_HEAD + 1, (line - 16) / max(len(own) - 1, 1))
        for rank, other in enumerate(own):
            ports[j, other] = (place[j] + 0.5) * line + (rank - (len(own) - 1) / 2) * gap
    return ports


def draw(adjacency: np.ndarray, scores: np.ndarray, stability: np.ndarray) -> Graph:
    """Draw a DAG. All three are (d, d)."""
    edges = [
        Edge(i, j, float(adjacency[i, j]), float(scores[i, j]), float(stability[i, j]))
        for i, j in np.argwhere(adjacency).tolist()
    ]
    order, line = _order(adjacency), 52 if len(adjacency) <= 15 else 38
    place = {j: rank for rank, j in enumerate(order)}
    ports = _ports(edges, place, line)
    longest = max((place[edge.target] - place[edge.source] for edge in edges), default=0)
    widest, parts = min(26 * longest, _WIDEST), []
    width = widest + _HEAD + 4
    for edge in sorted(edges, key=lambda edge: abs(edge.weight)):
        start, end = ports[edge.source, edge.target], ports[edge.target, edge.source]
        reach = widest * ((place[edge.target] - place[edge.source]) / longest) ** 0.8
        colour, x = UP if edge.weight > 0 else DOWN, width - _HEAD
        dashes = ' stroke-dasharray="5 4"' * (edge.stability < STABLE)
        parts.append(
            f'<path d="M{width} {start:.1f}H{x}A{reach:.1f} {(end - start) / 2:.1f} 0 0 0 {x} '
            f'{end:.1f}" fill="none" stroke="{colour}"{dashes} '
            f'stroke-width="{0.9 + 2 * min(abs(edge.weight), 1):.1f}"/>'
            f'<path d="M{width} {end:.1f}l-{_HEAD + 1} -4.5v9z" fill="{colour}"/>'
        )
    image = svg_url(width, line * len(order), parts)
    return Graph(image, order, line, sorted(edges, key=lambda edge: -edge.score))
