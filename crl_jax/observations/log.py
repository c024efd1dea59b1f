"""A table of positive, skewed measurements, taken as log(1 + x)."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.columns import each_block, fit_columns
from crl_jax.observations.continuous import Continuous


def non_negative(rows: np.ndarray, normalize: str | None) -> np.ndarray:
    """Return (rows, features) as floats, or refuse them."""
    if (rows < 0).any():
        raise ValueError(
            f"normalize={normalize!r} needs values of at least 0, but column "
            f"{np.argwhere(rows < 0)[0, 1]} holds {rows[rows < 0][0]:g}. Is it already scaled? "
            "If that is a code for a missing value, drop its rows."
        )
    return rows.astype(np.result_type(rows, np.float32), copy=False)


def _log(rows: np.ndarray) -> np.ndarray:
    return np.log1p(non_negative(rows, Log.normalize))


class Log(Continuous):
    normalize: ClassVar[str | None] = "log"

    @classmethod
    def fit(
        cls, source: Source, environments: Environments, config: Config, whole: bool = False
    ) -> Self:
        return cls(fit_columns(source, each_block(source, _log), whole))

    def normalised(self, rows: np.ndarray) -> np.ndarray:
        return _log(rows)

    def traced(self, rows: Array, size: Array | None) -> Array:
        return self.columns.traced(jnp.log1p(rows))

    def denormalised(self, values: np.ndarray) -> np.ndarray:
        return np.expm1(np.maximum(values, 0))
