"""Each intervention's response to its dose."""

from typing import Any, NamedTuple

import numpy as np

from crl_jax.analysis.differential import REACH
from crl_jax.analysis.doses import Dose
from crl_jax.model.generative import Model
from crl_jax.report.drawing import DOWN, svg_url

WIDTH, HEIGHT = 208, 144
_LEFT, _BOTTOM, _PAD, _POINTS, _MOST = 40, 20, 12, 48, 60
# Doses over a wider range than this get a logarithmic axis.
_WIDE = 12


class Curve(NamedTuple):
    """`half` is the dose with half of the highest one's effect."""

    label: str
    half: float
    is_logged: bool
    image: str


def _curve(one: Dose) -> Curve:
    logged = one.top > _WIDE * one.dose.min()
    doses = (
        np.geomspace(one.dose.min(), one.top, _POINTS)
        if logged
        else np.linspace(0, one.top, _POINTS)
    )
    ends = one.response + REACH * np.outer([-1, 1], one.error)
    low, high = min(ends.min(), 0), max(ends.max(), 1)

    def across(dose: np.ndarray) -> np.ndarray:
        scale = np.log if logged else np.positive
        return np.interp(scale(dose), scale(doses[[0, -1]]), [_LEFT + 6, WIDTH - _PAD]).round(1)

    def up(value: np.ndarray | float) -> Any:
        return np.interp(value, [low, high], [HEIGHT - _BOTTOM, _PAD / 2]).round(1)

    def text(words: str, left: object, top: object, anchor: str) -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="#4b5563">{words}</text>'

    points = " ".join(f"{x},{y}" for x, y in zip(across(doses), up(one.amount(doses)), strict=True))
    parts = [f'<path d="M{_LEFT} {up(y)}H{WIDTH}" stroke="#d1d5db"/>' for y in (0, 1)]
    parts += [text(f"{y:.0%}", _LEFT - 4, up(y) + 4, "end") for y in (0, 1)]
    parts.append(text(f"{doses[0]:.3g}", _LEFT, HEIGHT - 4, "start"))
    parts.append(text(f"{one.top:.3g}", WIDTH - 4, HEIGHT - 4, "end"))
    parts.append(f'<polyline points="{points}" fill="none" stroke="#1f2937" stroke-width="2"/>')
    for x, y, bottom, top in zip(across(one.dose), up(one.response), *up(ends), strict=True):
        parts.append(f'<path d="M{x} {bottom}V{top}" stroke="{DOWN}"/>')
        parts.append(f'<circle cx="{x}" cy="{y}" r="3" fill="{DOWN}"/>')
    fine = np.geomspace(one.top * 1e-9, one.top, 2000)
    half = float(np.interp(0.5, one.amount(fine), fine))
    return Curve(str(one.label), half, logged, svg_url(WIDTH, HEIGHT, parts))


def dose_curves(model: Model) -> list[Curve]:
    """Draw those that are best known."""
    return [_curve(one) for one in sorted(model.doses, key=lambda one: one.error.mean())[:_MOST]]
