"""Images in the networks' units: averaged down, and less their static background."""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.base import Exact
from crl_jax.support.spacing import spaced

_SAMPLE_IMAGES = 1024


@cache
def _averages(old: int, new: int, channels: int = 1) -> np.ndarray:
    """Return (old * channels, new * channels), which resamples one axis by area."""
    edges, pixels = np.linspace(0, old, new + 1), np.arange(old)[:, None]
    overlap = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(0)
    return np.kron(overlap / overlap.sum(0), np.eye(channels)).astype(np.float32)


def _resize(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    n, height, width, channels = images.shape
    x = images.astype(np.float32).reshape(n, height, -1)
    if (height, width) != shape[:2]:
        x = _averages(height, shape[0]).T @ x
        x = x.reshape(-1, width * channels) @ _averages(width, shape[1], channels)
    return x.reshape(n, *shape)


def working_shape(raw_shape: tuple[int, ...], longest: int) -> tuple[int, ...]:
    height, width, channels = raw_shape
    shrink = min(longest / max(height, width), 1)
    return max(round(height * shrink), 2), max(round(width * shrink), 2), channels


@dataclass(frozen=True)
class Images(Exact):
    """An `Observation`.

    Attributes:
        raw_shape: (height, width, channels) of the user's images.
        background: The median image, at the working size.
        scale: The root mean square of what differs from it.
        low, high: The range of values seen, to which decoded images are held.
    """

    normalize: ClassVar[str | None] = None
    takes_images: ClassVar[bool] = True

    raw_shape: tuple[int, ...]
    background: np.ndarray
    scale: float
    low: float
    high: float

    @classmethod
    def fit(
        cls, source: Source, environments: Environments, config: Config, whole: bool = False
    ) -> Self:
        """Measure a sample of every environment's images."""
        shape = source.shape[1:] if whole else working_shape(source.shape[1:], config.image_size)
        each = max(_SAMPLE_IMAGES // len(environments.rows), 8)
        rows = np.sort(np.concatenate([spaced(rows, each) for rows in environments.rows]))
        parts = [(_resize(block, shape), block.min(), block.max()) for block in source.blocks(rows)]
        images, lows, highs = zip(*parts, strict=True)
        x = np.concatenate(images)
        background = np.median(x, axis=0)
        scale = float(np.sqrt(((x - background) ** 2).mean(dtype=float)))
        if scale == 0:
            raise ValueError("Every image is the same, so there is nothing to learn from.")
        return cls(source.shape[1:], background, scale, float(min(lows)), float(max(highs)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.background.shape

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, *raw_shape) to (rows, *shape)."""
        return (_resize(rows, self.shape) - self.background) / self.scale

    def traced(self, rows: Any, size: Any) -> Any:
        return self.forward(rows)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """Map (rows, *shape) back to (rows, *raw_shape), as floats in the original units."""
        return _resize(x * self.scale + self.background, self.raw_shape).clip(self.low, self.high)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.forward(rows)

    def record(self) -> dict[str, Any]:
        return {
            "shape": self.raw_shape,
            "background": self.background,
            "scale": self.scale,
            "range": (self.low, self.high),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(tuple(record["shape"]), record["background"], record["scale"], *record["range"])
