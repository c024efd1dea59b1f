"""Each edge's curve, where mechanisms are not linear."""

from typing import NamedTuple

import numpy as np

from crl_jax.discover.extended import core
from crl_jax.discover.structure import Structure
from crl_jax.model.generative import Model
from crl_jax.report.drawing import svg_url
from crl_jax.report.graph import Edge

WIDTH, HEIGHT = 176, 128
_LEFT, _BOTTOM, _PAD = 26, 20, 6
_POINTS, _ROWS, _TAIL, _MOST = 41, 200, 0.005, 120
_INK, _GREY = "#1f2937", "#9ca3af"


class Curve(NamedTuple):
    edge: Edge
    image: str


def _trace(found: Structure, z: np.ndarray, edge: Edge) -> tuple[np.ndarray, np.ndarray]:
    """Return the cause's values, and its effect at each, averaged over the other causes in `z`."""
    # From the nodes' own scale to that of the latents.
    scale = (found.unmixing @ np.linalg.inv(found.density.unmixing)).diagonal()
    centre = z[:, edge.source].mean()
    low, high = np.quantile(z[:, edge.source] - centre, [_TAIL, 1 - _TAIL])
    x = np.linspace(low, high, _POINTS)
    rows = np.tile(z[:_ROWS], (_POINTS, 1, 1))
    rows[..., edge.source] = centre + x[:, None]
    y = found.density.from_parents(rows.reshape(-1, z.shape[1]))
    y = y[:, edge.target].reshape(_POINTS, -1)
    return x * scale[edge.source], (y.mean(1) - np.interp(0, x, y.mean(1))) * scale[edge.target]


def _picture(x: np.ndarray, y: np.ndarray, wide: int, high: float) -> str:
    def across(value: float) -> float:
        return np.interp(value, [-wide, wide], [_LEFT, WIDTH - _PAD]).round(1)

    def up(value: float) -> float:
        return np.interp(value, [-high, high], [HEIGHT - _BOTTOM, _PAD]).round(1)

    def number(value: float, left: float, top: float, anchor: str) -> str:
        text = f"{value:g}".replace("-", "−")
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="#4b5563">{text}</text>'

    points = " ".join(f"{across(a)},{up(b)}" for a, b in zip(x, y, strict=True))
    axes = f"M{across(-wide)} {up(0)}H{across(wide)}M{across(0)} {up(-high)}V{up(high)}"
    parts = [f'<path d="{axes}" stroke="{_GREY}"/>']
    parts += [number(value, across(value), HEIGHT - 4, "middle") for value in (-wide, 0, wide)]
    parts += [number(value, _LEFT - 4, up(value) + 4, "end") for value in (-high, 0, high)]
    parts.append(f'<polyline points="{points}" fill="none" stroke="{_INK}" stroke-width="2"/>')
    return svg_url(WIDTH, HEIGHT, parts)


def edge_curves(model: Model, edges: list[Edge]) -> list[Curve]:
    """Draw the first of `edges`, all to one scale. A linear model has none to draw."""
    found = core(model.structure)
    found = getattr(found.density, "curves", None) or found
    if not (edges and hasattr(own := found.density, "scm") and own.scm.curves):
        return []
    z = own.nodes(own.sample(np.random.default_rng(0), 10 * _ROWS, []))
    edges = sorted(edges[:_MOST], key=lambda edge: (edge.target, edge.source))
    traces = np.array([_trace(found, z, edge) for edge in edges])
    wide, high = np.ceil(np.abs(traces).max((0, 2))).astype(int).tolist()
    return [Curve(e, _picture(x, y, wide, high)) for e, (x, y) in zip(edges, traces, strict=True)]
