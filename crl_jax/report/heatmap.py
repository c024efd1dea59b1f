"""Interventions by latents, in one band for each target."""

from typing import NamedTuple

import numpy as np

from crl_jax.report.drawing import png_url
from crl_jax.report.interventions import Intervention

# The steps are fixed, so that a screen without effects looks pale and two reports compare.
STEPS = (-4, -2, -1, -0.5, -0.25, 0.25, 0.5, 1, 2, 4)
# ColorBrewer's RdBu, reversed.
COLOURS = (
    "#053061", "#2166ac", "#4393c3", "#92c5de", "#d1e5f0", "#f7f7f7",
    "#fddbc7", "#f4a582", "#d6604d", "#b2182b", "#67001f",
)  # fmt: skip
_RGB = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS], np.uint8)
_MOST_OPEN, _MOST_OPEN_IN_A_BAND, _MOST_CELLS = 150, 5, 60_000
_STRIPS_HEIGHT, _LEAST_HEIGHT = 1000, 30


class Band(NamedTuple):
    """The interventions that share a target, or a reason for having none.

    Attributes:
        named: Those that get a row of their own, each with the colours' numbers (d,).
        strip: Where there are too many to show by name at first, a picture of them all.
        height: Of the strip, in pixels.
    """

    target: int | None
    title: str
    size: int
    named: list[tuple[Intervention, list[int]]]
    strip: str | None
    height: int


def bands(found: list[Intervention], names: list[str]) -> list[Band]:
    groups: dict[tuple[int | None, str], list[Intervention]] = {key: [] for key in enumerate(names)}
    faint, idle = (None, "Too faint to place"), (None, "No effect found")
    groups |= {faint: [], idle: []}
    for one in found:
        unplaced = faint if one.acts else idle
        groups[unplaced if one.target is None else (one.target, names[one.target])].append(one)
    share, result = _MOST_CELLS / (len(found) * len(names)), []
    for (target, title), members in groups.items():
        if not members:
            continue
        if target is not None:
            members.sort(key=lambda one: -one.shift[one.target])
        colours = np.digitize([one.shift for one in members], STEPS)
        named, strip = list(zip(members, colours.tolist(), strict=True)), None
        if len(found) > _MOST_OPEN and len(members) > _MOST_OPEN_IN_A_BAND:
            strip, most = png_url(_RGB[colours]), max(int(share * len(members)), 1)
            strongest = np.argsort([-one.effect for one in members], kind="stable")[:most]
            named = [named[e] for e in np.sort(strongest)]
        height = max(_STRIPS_HEIGHT * len(members) // len(found), _LEAST_HEIGHT)
        result.append(Band(target, title, len(members), named, strip, height))
    return result
