"""One latent's distribution in the control, in the rows that responded, and in the escapers."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from crl_jax.report.drawing import svg_url
from crl_jax.report.words import number

_WIDTH, _HEIGHT, _AXIS, _MARGIN = 360, 170, 130, 16
_BINS, _LEAST_ROWS = 120, 10
# Legend swatches take the same attributes.
STYLES = {
    "Control": 'fill="#d1d5db"',
    "Responders": 'fill="none" stroke="#7e22ce" stroke-width="2.2"',
    "Escapers": 'fill="none" stroke="#0f766e" stroke-width="1.8" stroke-dasharray="5 3"',
}


class Distributions(NamedTuple):
    """The picture, and the number of rows behind each curve in it."""

    image: str
    rows: dict[str, int]


def _density(values: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Smooth (rows,) into (bins,), by Silverman's rule for a spread like the control's."""
    counts = np.histogram(values, edges, weights=weights)[0] / weights.sum()
    return gaussian_filter1d(counts, max(0.9 * weights.sum() ** -0.2 / (edges[1] - edges[0]), 0.7))


def _ticks(low: float, high: float) -> np.ndarray:
    power = 10 ** np.floor(np.log10(max((high - low) / 8, 1)))
    step = next(k * power for k in (1, 2, 5, 10) if (high - low) / (k * power) <= 8)
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step


def distributions(control: np.ndarray, treated: np.ndarray, responded: np.ndarray) -> Distributions:
    """Draw `control` (rows,), and `treated` (others,) split by `responded` (others,).

    A row counts towards both curves by its probability. A cut at one half would carve the two
    apart even where they overlap.
    """
    curves = {"Control": (control, np.ones(len(control)))}
    for name, weights in (("Responders", responded), ("Escapers", 1 - responded)):
        if weights.sum() >= _LEAST_ROWS:
            curves[name] = treated, weights
    ends = [np.quantile(values, [0.002, 0.998]) for values, _ in curves.values()]
    low, high = np.min(ends) - 0.5, np.max(ends) + 0.5
    edges = np.linspace(low, high, _BINS + 1)

    def across(values: np.ndarray) -> np.ndarray:
        return _MARGIN + (values - low) / (high - low) * (_WIDTH - 2 * _MARGIN)

    densities = {name: _density(*curve, edges) for name, curve in curves.items()}
    top, xs = max(map(np.max, densities.values())), across((edges[1:] + edges[:-1]) / 2)
    parts = []
    for name, density in densities.items():
        ys = _AXIS - density / top * (_AXIS - 6)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        if name == "Control":
            points = f"{xs[0]:.1f},{_AXIS} {points} {xs[-1]:.1f},{_AXIS}"
        parts.append(f'<polyline points="{points}" {STYLES[name]}/>')
    parts.append(f'<path d="M{_MARGIN} {_AXIS}H{_WIDTH - _MARGIN}" stroke="#374151"/>')
    parts.append('<g text-anchor="middle" fill="#374151">')
    for tick, x in zip(ticks := _ticks(low, high), across(ticks), strict=True):
        parts.append(f'<path d="M{x:.1f} {_AXIS}v4" stroke="#374151"/>')
        parts.append(f'<text x="{x:.1f}" y="{_AXIS + 17}">{number(tick, 0)}</text>')
    label = "Standard deviations of the control"
    parts.append(f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 5}">{label}</text></g>')
    rows = {name: round(weights.sum()) for name, (_, weights) in curves.items()}
    return Distributions(svg_url(_WIDTH, _HEIGHT, parts), rows)
