"""Counts: negative binomial, around a rate for each feature times each row's size."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.base import Blocks, Decode
from crl_jax.observations.columns import Columns, measure_columns
from crl_jax.observations.depth import Depths, levels_of
from crl_jax.observations.log import Log, non_negative
from crl_jax.observations.logged import refuse_logged, row_units, traced_unit
from crl_jax.observations.selection import narrow
from crl_jax.support.spacing import drawn, spaced

_CALIBRATION_ROWS, _MEASURED_ROWS = 20_000, 100_000
_DEPTHS = 200
# In counts a row. With it, a feature that is never decoded can still be given a fold change.
LEAST_COUNT = 1e-6


class Noise(NamedTuple):
    """How the control's counts scatter around what is decoded.

    Attributes:
        gain: (features,). A mean logarithm understates the mean count, and this makes up for it.
        dispersion: (features,), the variance beyond Poisson's over the squared mean.
        sizes: (some,), equally likely sizes of a row.
        ceiling: (features,), the most that is decoded for the control. A gain below 1 holds only up
            to it, or a feature that the control lacks could never be switched on.
    """

    gain: np.ndarray
    dispersion: np.ndarray
    sizes: np.ndarray
    ceiling: np.ndarray


def _log_at_depth(rows: Any, ratio: np.ndarray, depths: Depths | None) -> Any:
    """Return log(1 + x) of `rows` (rows, features), whose sizes are `ratio` times the median."""
    is_sparse = sparse.issparse(rows)
    if is_sparse and (rows.data < 0).any():
        non_negative(rows.toarray(), Counts.normalize)
    counts = rows.data if is_sparse else non_negative(rows, Counts.normalize)

    def spread(values: np.ndarray) -> np.ndarray:
        return values.repeat(np.diff(rows.indptr)) if is_sparse else values[:, None]

    factor = 1 / np.where(ratio > 0, ratio, 1)
    # NumPy vectorises `log` on more processors than `log1p`, and counts are never tiny.
    logs = np.log(1 + counts * spread(factor.astype(np.float32 if is_sparse else counts.dtype)))
    if depths:
        logs += depths.correction(counts, spread(levels_of(ratio)))
    return sparse.csr_array((logs, rows.indices, rows.indptr), rows.shape) if is_sparse else logs


def _totals(rows: Any) -> np.ndarray:
    return rows.sum(1, dtype=float)


def _pairs(rows: Any) -> np.ndarray:
    """Return (features,): the sums of x(x - 1)."""
    if sparse.issparse(rows):
        return np.bincount(rows.indices, rows.data * (rows.data - 1.0), rows.shape[1])
    rows = rows.astype(float)
    return (rows * rows).sum(0) - rows.sum(0)


class Sizing(NamedTuple):
    """How rows get their sizes.

    Attributes:
        coverage: The share of the sizes that X holds, if the user gave them.
        rescales: A row of counts that was multiplied by a factor is divided by it.
        unit: The usual such factor at the fit, which decoded rows get back.
        seen: The share of the fit's counts that lies in features which are not missing.
    """

    coverage: float | None = None
    rescales: bool = False
    unit: float = 1.0
    seen: float = 1.0

    @property
    def share(self) -> float:
        """Of a row's size, what its total is."""
        return (self.coverage or 1) * self.seen

    def of(self, rows: Any) -> tuple[Any, np.ndarray]:
        """Return `rows` (rows, features) as counts, and their sizes (rows,) by their totals."""
        if self.rescales and ((units := row_units(rows)) != 1).any():
            rows = sparse.diags_array(1 / units) @ rows
        return rows, _totals(rows) / self.share

    def blocks(self, source: Source, rows: np.ndarray | None) -> Iterator[tuple[Any, ...]]:
        """Yield each block's row numbers, counts and sizes."""
        for at, block in source.numbered(rows, keep_sparse=True):
            yield at, *(self.of(block) if source.size is None else (block, source.size[at]))


def _logs(
    source: Source, sizing: Sizing, depth: float, depths: Depths | None, rows: Any
) -> Iterator[tuple[np.ndarray, Any, np.ndarray]]:
    """Yield each block's row numbers, logarithms and sizes over the median."""
    for index, (at, block, size) in enumerate(sizing.blocks(source, rows)):
        logs = _log_at_depth(block, size / depth, depths)
        if index == 0:
            refuse_logged(block)
        yield at, logs, size / depth


def _sums(
    source: Source, control: np.ndarray, sizing: Sizing
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sums (features,) of x and of x(x - 1) in some `control` rows, and their sizes."""
    sums, pairs, sizes = np.zeros(source.shape[1]), np.zeros(source.shape[1]), []
    for _, block, size in sizing.blocks(source, spaced(control, _CALIBRATION_ROWS)):
        sums, pairs = sums + block.sum(0, dtype=float), pairs + _pairs(block)
        sizes.append(size)
    return sums, pairs, np.sort(np.concatenate(sizes))


@dataclass(frozen=True)
class Counts(Log):
    """An `Observation`. The networks see log(1 + x) of the rows scaled to one size.

    Attributes:
        depth: That size, the median.
        noise: None until it is calibrated.
        depths: None in a model of format 2, whose logarithms were not corrected for the size.
    """

    normalize: ClassVar[str | None] = "counts"

    depth: float
    sizing: Sizing = Sizing()
    noise: Noise | None = None
    depths: Depths | None = None

    @classmethod
    def fit(
        cls, source: Source, environments: Environments, config: Config, whole: bool = False
    ) -> Self:
        parts, bursts = [], np.zeros(source.shape[1])
        for _, x in source.numbered(keep_sparse=True):
            parts.append(np.column_stack([_totals(x), row_units(x)]))
            # Of the counts themselves: a single one in a shallow row has a large logarithm.
            bursts += _pairs(x)
        totals, units = np.concatenate(parts).T
        # Rows that were scaled must be undone all or none, or their depths would not compare.
        rescales = source.size is None and not 0.01 < (units == 1).mean() < 0.5
        unit, totals = (np.median(units), totals / units) if rescales else (1.0, totals)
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
        depths, sizing = Depths.of_no_inputs(), Sizing(coverage, rescales, float(unit))
        source.known[sizing] = totals / (coverage or 1) if source.size is None else size

        def values(rows: np.ndarray | None) -> Blocks:
            return (block[:2] for block in _logs(source, sizing, depth, depths, rows))

        some = drawn(np.arange(len(size)), _MEASURED_ROWS) if len(size) > _MEASURED_ROWS else None
        columns = measure_columns(source, values, np.random.default_rng(0), some)
        columns = columns.whole() if whole else narrow(columns, values, len(size), bursts)
        sums, pairs, size = _sums(source, environments.rows[0], sizing)
        share = sums[columns.kept] / max(size.sum(), 1e-12)
        dispersion = pairs[columns.kept] / np.maximum(share**2 * (size**2).sum(), 1e-12) - 1
        depths = depths.of_inputs(share * depth, dispersion, columns.divisor)
        return cls(columns, depth, sizing, depths=depths)

    def normalised(self, rows: np.ndarray) -> np.ndarray:
        rows, size = self.sizing.of(rows)
        return _log_at_depth(rows, size / self.depth, self.depths)

    def _inputs(self, logs: Any, ratio: np.ndarray) -> np.ndarray:
        x = self.columns.forward(logs)
        if self.depths:
            x -= self.depths.bias_by_level[levels_of(ratio)]
        return x

    def forward(self, rows: np.ndarray) -> np.ndarray:
        return self._inputs(self.normalised(rows), self.sizing.of(rows)[1] / self.depth)

    def traced(self, rows: Array, size: Array | None) -> Array:
        if size is None:
            if self.sizing.rescales:
                rows = rows / jax.vmap(traced_unit)(rows)[:, None]
            size = rows.sum(1) / self.sizing.share
        ratio = size / self.depth
        logs = jnp.log1p(rows / jnp.where(ratio > 0, ratio, 1)[:, None])
        if self.depths is None:
            return self.columns.traced(logs)
        added, bias = self.depths.traced(rows, ratio)
        return self.columns.traced(logs + added) - bias

    def warn_without_size(self) -> None:
        if self.sizing.coverage is not None:
            warnings.warn(
                "The model was fitted with size, and none is given. Each row's is guessed from its "
                "total, which is less accurate. Pass size=.",
                stacklevel=3,
            )

    def _logs(self, source: Source, rows: np.ndarray | None) -> Iterator[tuple[Any, ...]]:
        if source.size is None:
            self.warn_without_size()
        elif self.sizing.coverage is None:
            raise ValueError("The model was fitted without size, so leave it out here too.")
        return _logs(source, self.sizing, self.depth, self.depths, rows)

    def values(self, source: Source, rows: np.ndarray | None = None) -> Blocks:
        return ((at, logs) for at, logs, _ in self._logs(source, rows))

    def inputs(self, source: Source, rows: np.ndarray | None = None) -> Blocks:
        return ((at, self._inputs(logs, ratio)) for at, logs, ratio in self._logs(source, rows))

    def sizes(self, source: Source) -> np.ndarray:
        if self.sizing not in source.known:
            sizes = [size for _, _, size in self.sizing.blocks(source, None)]
            source.known[self.sizing] = np.concatenate(sizes)
        return source.known[self.sizing]

    def counting_noise(self, source: Source) -> tuple[np.ndarray, ...] | None:
        if self.depths is None:
            return None
        variance = self.depths.variance
        # A size that the user gave is nearly independent of these features' counts.
        tied = self.depths.tied(self.depth) * (self.sizing.coverage is None)
        return levels_of(self.sizes(source) / self.depth, len(variance)), variance, tied

    @property
    def blank(self) -> np.ndarray:
        return np.zeros(self.raw_shape)

    def _decoded(self, x: np.ndarray) -> np.ndarray:
        return super().inverse(x)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """Return the expected counts (rows, features) of rows of the median size."""
        return self._expected(x) * self.sizing.unit

    def _expected(self, x: np.ndarray) -> np.ndarray:
        rates = self._decoded(x)
        if self.noise is None:
            return rates
        gain, beyond = self.noise.gain, (rates - self.noise.ceiling).clip(0)
        return rates * gain + beyond * (1 - gain).clip(0)

    def calibrated(self, source: Source, control: np.ndarray, decode: Decode) -> Self:
        sums, pairs, size = _sums(source, control, self.sizing)
        first, second, ceiling = np.zeros((3, *self.raw_shape))
        for part in np.array_split(decoded := decode(), 16):
            rates = self._decoded(part)
            first, second = first + rates.sum(0), second + (rates**2).sum(0)
            ceiling = np.maximum(ceiling, rates.max(0))
        gain = sums / max(size.sum(), 1e-12) * self.depth / np.maximum(first / len(decoded), 1e-12)
        # The mean of x(x - 1) is the squared mean times one plus the dispersion.
        expected = (gain / self.depth) ** 2 * second / len(decoded) * (size**2).sum()
        dispersion = (pairs / np.maximum(expected, 1e-12) - 1).clip(1e-4, 100)
        typical = [part.mean() for part in np.array_split(size, min(len(size), _DEPTHS))]
        return replace(self, noise=Noise(gain, dispersion, np.array(typical), ceiling))

    def draw(self, rng: np.random.Generator, x: np.ndarray, change: Any = 0.0) -> np.ndarray:
        if self.noise is None:
            return self.inverse(x) * 2**change
        rates = (self._expected(x) + LEAST_COUNT * (change != 0)) * 2**change
        mean = rates * rng.choice(self.noise.sizes, (len(x), 1)) / self.depth
        spread = self.noise.dispersion
        return rng.poisson(rng.gamma(1 / spread, mean * spread)) * self.sizing.unit

    def record(self) -> dict[str, Any]:
        return super().record() | {
            "depth": self.depth,
            **self.sizing._asdict(),
            "noise": self.noise and self.noise._asdict(),
            "depths": self.depths and self.depths.record(),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        noise = record["noise"] and Noise(**record["noise"])
        sizing = Sizing(
            record["coverage"], record["rescales"], record["unit"], record.get("seen", 1.0)
        )
        depths = record["depths"] and Depths(**record["depths"])
        return cls(Columns.from_record(record), record["depth"], sizing, noise, depths)
