"""A table of counts, each row scaled to one total and then taken as log(1 + x)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.columns import Columns, each_block, fit_columns
from crl_jax.observations.log import Log, non_negative


def _log_at_depth(rows: np.ndarray, depth: float) -> np.ndarray:
    rows = non_negative(rows, LogCounts.normalize)
    totals = rows.sum(1, keepdims=True)
    return np.log1p(rows * (depth / np.where(totals > 0, totals, 1)))


@dataclass(frozen=True)
class LogCounts(Log):
    """What `normalize="counts"` means in a model of format 1.

    `depth` is the median row's total. Decoded rows come back at it.
    """

    normalize: ClassVar[str | None] = "counts"

    depth: float

    @classmethod
    def fit(
        cls, source: Source, environments: Environments, config: Config, whole: bool = False
    ) -> Self:
        totals = np.concatenate([rows.sum(1, dtype=float) for rows in source.blocks()])
        depth = float(np.median(totals[totals > 0])) if (totals > 0).any() else 1.0
        values = each_block(source, partial(_log_at_depth, depth=depth))
        return cls(fit_columns(source, values, whole), depth)

    def normalised(self, rows: np.ndarray) -> np.ndarray:
        return _log_at_depth(rows, self.depth)

    def traced(self, rows: Array, size: Array | None) -> Array:
        totals = rows.sum(1, keepdims=True)
        return super().traced(rows * (self.depth / jnp.where(totals > 0, totals, 1)), None)

    def record(self) -> dict[str, Any]:
        return super().record() | {"depth": self.depth}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(Columns.from_record(record), record["depth"])
