"""What each latent does to the measurements: top features of a table, or mean images."""

from typing import NamedTuple

import numpy as np

from crl_jax.data.names import text
from crl_jax.data.source import Source
from crl_jax.model.generative import Model
from crl_jax.report.drawing import png_url
from crl_jax.support.spacing import drawn

_TOP = 8
_SAMPLE_VALUES, _SAMPLE_ROWS, _LONGEST_SIDE = 1 << 25, 20_000, 256


class Feature(NamedTuple):
    """`length` is that of its bar: 1 for the latent's strongest feature."""

    name: str
    loading: float
    length: float


def top_features(model: Model) -> list[dict[str, list[Feature]]]:
    """Return for each latent the features that go "Up" and "Down" most, and beyond chance."""
    if model.summary is None or (found := model.summary.loadings) is None:
        return []
    loadings = found.values * found.clear
    if model.observation.normalize is None:
        # Otherwise the column with the smallest unit would lead every list.
        loadings = loadings / np.where(found.spread > 0, found.spread, np.inf)[:, None]
    given = model.features or range(len(loadings))
    names = [f"column {name}" if isinstance(name, int) else text(name) for name in given]

    def top(column: np.ndarray, sign: int) -> list[Feature]:
        largest = np.abs(column).max()
        return [
            Feature(names[j], float(column[j]), float(abs(column[j]) / largest))
            for j in np.argsort(-sign * column, kind="stable")[:_TOP]
            if sign * column[j] > 0
        ]

    return [{"Up": top(column, 1), "Down": top(column, -1)} for column in loadings.T]


def mean_images(model: Model, source: Source, z: np.ndarray) -> list[dict[str, str]]:
    """Return for each latent of `z` (rows, d) the mean image of its lowest and highest tenth."""
    observation = model.observation
    size = min(len(z), _SAMPLE_ROWS, max(_SAMPLE_VALUES // int(np.prod(observation.shape)), 200))
    rows = drawn(np.arange(len(z)), size)
    x = np.concatenate([observation.scores(block) for block in source.blocks(rows)])
    step, found = -(-max(source.shape[1:3]) // _LONGEST_SIDE), []
    for latent in z[rows].T:
        ends = np.argsort(latent)[: size // 10], np.argsort(-latent)[: size // 10]
        means = observation.inverse(np.array([x[end].mean(0) for end in ends]))
        means = means[:, ::step, ::step].astype(float)
        means = means[..., :3] if means.shape[-1] >= 3 else means[..., 0]
        pixels = (255 * (means - means.min()) / (np.ptp(means) or 1)).astype(np.uint8)
        found.append({"lowest": png_url(pixels[0]), "highest": png_url(pixels[1])})
    return found
