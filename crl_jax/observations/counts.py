"""Counts: negative binomial, around a rate for each feature times each row's size."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.base import Blocks, Decode
from crl_jax.observations.columns import Columns, measure_columns
from crl_jax.observations.log import Log, non_negative
from crl_jax.observations.logged import refuse_logged
from crl_jax.observations.selection import narrow
from crl_jax.support.spacing import spaced

_CALIBRATION_ROWS = 20_000
_DEPTHS = 200


class Noise(NamedTuple):
    """How the control's counts scatter around what is decoded.

    Attributes:
        gain: (features,). A mean logarithm understates the mean count, and this makes up for it.
        dispersion: (features,), the variance beyond Poisson's over the squared mean.
        sizes: (some,), equally likely sizes of a row.
    """

    gain: np.ndarray
    dispersion: np.ndarray
    sizes: np.ndarray


def _log_at_depth(rows: Any, size: np.ndarray, depth: float) -> Any:
    # NumPy vectorises `log` on more processors than `log1p`, and counts are never tiny.
    factor = depth / np.where(size > 0, size, 1)
    if not sparse.issparse(rows):
        rows = non_negative(rows, Counts.normalize)
        return np.log(1 + rows * factor.astype(rows.dtype)[:, None])
    if (rows.data < 0).any():
        non_negative(rows.toarray(), Counts.normalize)
    values = np.log(1 + rows.data * factor.astype(np.float32).repeat(np.diff(rows.indptr)))
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def _totals(rows: Any) -> np.ndarray:
    return rows.sum(1, dtype=float)


def _sized(source: Source, rows: np.ndarray | None, coverage: float | None) -> Any:
    """Yield each block's row numbers, counts and sizes."""
    for at, block in source.numbered(rows, keep_sparse=True):
        yield (
            at,
            block,
            _totals(block) / (coverage or 1) if source.size is None else source.size[at],
        )


def _values(source: Source, depth: float, coverage: float | None, rows: Any) -> Blocks:
    for index, (at, block, size) in enumerate(_sized(source, rows, coverage)):
        logs = _log_at_depth(block, size, depth)
        if index == 0:
            refuse_logged(block)
        yield at, logs


@dataclass(frozen=True)
class Counts(Log):
    """An `Observation`. The networks see log(1 + x) of the rows scaled to one size.

    Attributes:
        depth: That size, the median.
        coverage: The share of the sizes that X holds, if the user gave them.
        noise: None until it is calibrated.
    """

    normalize: ClassVar[str | None] = "counts"

    depth: float
    coverage: float | None = None
    noise: Noise | None = None

    @classmethod
    def fit(cls, source: Source, environments: Environments, config: Config) -> Self:
        totals = np.concatenate([_totals(x) for _, x in source.numbered(keep_sparse=True)])
        size = totals if source.size is None else source.size
        coverage = None if source.size is None else float(totals.sum() / size.sum())
        depth = float(np.median(size[size > 0])) if (size > 0).any() else 1.0
        # Size factors, which lie around 1, serve as well as totals do.
        if (coverage or 0) > 1.01 and not 0.5 < depth < 2:
            warnings.warn(
                f"size should be each row's total count, but X's rows hold {coverage:.3g} times as "
                "much. Is it the right column, and not a logarithm?",
                stacklevel=4,
            )
        values = partial(_values, source, depth, coverage)
        columns = measure_columns(source, values, np.random.default_rng(0))
        return cls(narrow(columns, values, len(size)), depth, coverage)

    def normalised(self, rows: np.ndarray) -> np.ndarray:
        return _log_at_depth(rows, _totals(rows) / (self.coverage or 1), self.depth)

    def values(self, source: Source, rows: np.ndarray | None = None) -> Blocks:
        if source.size is None and self.coverage is not None:
            warnings.warn(
                "The model was fitted with size, and none is given. Each row's is guessed from its "
                "total, which is less accurate. Pass size=.",
                stacklevel=2,
            )
        if source.size is not None and self.coverage is None:
            raise ValueError("The model was fitted without size, so leave it out here too.")
        return _values(source, self.depth, self.coverage, rows)

    def inputs(self, source: Source, rows: np.ndarray | None = None) -> Blocks:
        return ((at, self.columns.forward(logs)) for at, logs in self.values(source, rows))

    def sizes(self, source: Source) -> np.ndarray:
        return np.concatenate([size for _, _, size in _sized(source, None, self.coverage)])

    def _decoded(self, x: np.ndarray) -> np.ndarray:
        return super().inverse(x)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """Return the expected counts (rows, features) of rows of the median size."""
        return self._decoded(x) * (1.0 if self.noise is None else self.noise.gain)

    def calibrated(self, source: Source, control: np.ndarray, decode: Decode) -> Self:
        rows = spaced(control, _CALIBRATION_ROWS)
        sums, pairs, sizes = np.zeros(self.raw_shape), np.zeros(self.raw_shape), []
        for _, block, size in _sized(source, rows, self.coverage):
            block = block.astype(float)
            sums, pairs = sums + block.sum(0), pairs + (block * block - block).sum(0)
            sizes.append(size)
        size, first, second = np.sort(np.concatenate(sizes)), 0.0, 0.0
        for part in np.array_split(decoded := decode(), 16):
            rates = self._decoded(part)
            first, second = first + rates.sum(0), second + (rates**2).sum(0)
        gain = sums / max(size.sum(), 1e-12) * self.depth / np.maximum(first / len(decoded), 1e-12)
        # The mean of x(x - 1) is the squared mean times one plus the dispersion.
        expected = (gain / self.depth) ** 2 * second / len(decoded) * (size**2).sum()
        dispersion = (pairs / np.maximum(expected, 1e-12) - 1).clip(1e-4, 100)
        typical = [part.mean() for part in np.array_split(size, min(len(size), _DEPTHS))]
        return replace(self, noise=Noise(gain, dispersion, np.array(typical)))

    def draw(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        if self.noise is None:
            return self.inverse(x)
        mean = self.inverse(x) * rng.choice(self.noise.sizes, (len(x), 1)) / self.depth
        spread = self.noise.dispersion
        return rng.poisson(rng.gamma(1 / spread, mean * spread)).astype(float)

    def record(self) -> dict[str, Any]:
        noise = self.noise and self.noise._asdict()
        return super().record() | {"depth": self.depth, "coverage": self.coverage, "noise": noise}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        noise = record["noise"] and Noise(**record["noise"])
        return cls(Columns.from_record(record), record["depth"], record["coverage"], noise)
