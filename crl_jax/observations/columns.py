"""What every table gets: its columns standardised, the useless ones dropped, many reduced."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from crl_jax.data.source import Source
from crl_jax.observations.base import Blocks
from crl_jax.support.subspace import leading_axes

_WIDEST = 1024
_COMPONENTS = 512
# An outlier past this many standard deviations would own its batch's gradient.
_CLIP = 30.0
# From sorted row numbers, or None for all, to those rows' normalised values. They may be sparse.
Values = Callable[[np.ndarray | None], Blocks]


def each_block(source: Source, normalise: Callable[[np.ndarray], np.ndarray]) -> Values:
    return lambda rows: ((at, normalise(block)) for at, block in source.numbered(rows))


class Followers(NamedTuple):
    """Columns that the networks do not read, decoded as `inputs @ reader @ slopes + offset`.

    Attributes:
        columns, offset: (some,).
        reader, slopes: (inputs, k) and (k, some).
    """

    columns: np.ndarray
    reader: np.ndarray
    slopes: np.ndarray
    offset: np.ndarray


class Imputation(NamedTuple):
    """Standard scores that new rows lack, as `scores @ reader @ slopes + offset`.

    Attributes:
        inputs, offset: (some,).
        reader, slopes: (inputs, k), which is 0 at those, and (k, some).
    """

    inputs: np.ndarray
    reader: np.ndarray
    slopes: np.ndarray
    offset: np.ndarray

    def apply(self, scores: Any) -> Any:
        """Map (rows, inputs) to the same, in NumPy or in JAX."""
        values = scores @ self.reader @ self.slopes + self.offset
        if isinstance(scores, Array):
            return scores.at[:, self.inputs].set(values)
        scores = scores.copy()
        scores[:, self.inputs] = values
        return scores


@dataclass(frozen=True)
class Columns:
    """The fitted map from a table's normalised values to the networks' inputs.

    Attributes:
        mean: (features,).
        scale: (features,). It is 0 for an unused column and negative for a reversed copy.
        kept: (inputs,), the columns in use. Only in `whole` is one constant, or a copy of another.
        origin: (features,), the place in `kept` of each column or of what it copies.
        basis: (inputs, components) for a wide table, else None.
        clip: The largest absolute standard score.
        followers: None leaves the unused columns at their means.
        imputation: In a model that was adapted to fewer features.
    """

    mean: np.ndarray
    scale: np.ndarray
    kept: np.ndarray
    origin: np.ndarray
    basis: np.ndarray | None = None
    clip: float = _CLIP
    followers: Followers | None = None
    imputation: Imputation | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.kept.shape if self.basis is None else self.basis.shape[1:]

    @property
    def divisor(self) -> np.ndarray:
        """(inputs,). That of a constant column is infinite, so that its score is always 0."""
        return np.where(self.scale == 0, np.inf, self.scale)[self.kept]

    def whole(self) -> "Columns":
        """Keep every column, in its order."""
        every = np.arange(len(self.mean))
        return Columns(self.mean, np.abs(self.scale), every, every)

    def standardise(self, rows: Any) -> np.ndarray:
        """Map (rows, features) to the kept columns' standard scores (rows, inputs)."""
        if len(self.kept) < len(self.mean):
            rows = rows[:, self.kept]
        if sparse.issparse(rows):
            rows = rows.toarray()
        # Subtracting before any rounding keeps the digits of a column with a large offset.
        dtype = np.result_type(rows, np.float32)
        scores = rows - self.mean[self.kept].astype(dtype)
        scores /= self.divisor.astype(dtype)
        return np.clip(scores, -self.clip, self.clip, out=scores).astype(np.float32, copy=False)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) to every column's standard scores (rows, features)."""
        return self.standardise(rows)[:, self.origin] * np.sign(self.scale).astype(np.float32)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) to (rows, *shape)."""
        scores = self.standardise(rows)
        return self.reduced(self.imputation.apply(scores) if self.imputation else scores)

    def reduced(self, scores: Any) -> Any:
        """Map standard scores (rows, inputs) to (rows, *shape)."""
        return scores if self.basis is None else scores @ self.basis

    def unreduced(self, x: np.ndarray) -> np.ndarray:
        """Undo `reduced`."""
        return x if self.basis is None else x @ (self.basis / (self.basis**2).sum(0)).T

    def traced(self, rows: Array) -> Array:
        """Do `forward` in JAX."""
        # The mean goes in two parts, so that a column with a large offset keeps its digits.
        mean = self.mean[self.kept]
        most = mean.astype(rows.dtype)
        scores = (rows[:, self.kept] - most - (mean - most)) / self.divisor
        scores = jnp.clip(scores, -self.clip, self.clip)
        return self.reduced(self.imputation.apply(scores) if self.imputation else scores)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """Map (rows, *shape) back to (rows, features)."""
        rows = self.unreduced(x)[:, self.origin] * self.scale + self.mean
        if self.followers:
            columns, reader, slopes, offset = self.followers
            rows[:, columns] = x @ reader @ slopes + offset
        return rows

    def record(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "scale": self.scale,
            "kept": self.kept,
            "source": self.origin,
            "components": self.basis,
            "clip": self.clip,
            "followers": self.followers and self.followers._asdict(),
            "imputation": self.imputation and self.imputation._asdict(),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Columns":
        names = ("mean", "scale", "kept", "source", "components", "clip")
        followers = record["followers"] and Followers(**record["followers"])
        imputation = (own := record.get("imputation")) and Imputation(**own)
        found = cls(*(record[name] for name in names))
        return replace(found, followers=followers, imputation=imputation)


def fit_columns(source: Source, values: Values, whole: bool = False) -> Columns:
    """Measure the columns. Unless all are to stay, reduce very many to principal components."""
    rng = np.random.default_rng(0)
    columns = measure_columns(source, values, rng)
    if whole:
        return columns.whole()
    if len(columns.kept) <= _WIDEST:
        return columns
    return replace(columns, basis=_basis(source.shape[0], values, columns, rng))


def measure_columns(
    source: Source, values: Values, rng: np.random.Generator, some: np.ndarray | None = None
) -> Columns:
    """Measure the columns block by block, in all rows or in `some`."""
    n, p = source.shape[0] if some is None else len(some), source.shape[1]
    _, top = next(values(np.arange(1)))
    first = np.zeros(p) if sparse.issparse(top) else top[0].astype(float)
    sums, squares, probe_sums = np.zeros((5, p)), np.zeros(p), np.zeros(5)
    for at, rows in values(some):
        centred = rows.astype(float) if sparse.issparse(rows) else rows - first
        # The row of ones gives the mean. The random rows give each column a fingerprint.
        probes = np.vstack([np.ones(len(at)), rng.standard_normal((4, len(at)))])
        sums, probe_sums = sums + probes @ centred, probe_sums + probes.sum(1)
        squares += (centred * centred).sum(0)
    if not np.isfinite(squares).all():
        raise ValueError(f"Column {source.column(int(squares.argmax()))} is too large. Rescale it.")
    shift = sums[0] / n
    mean, scale = first + shift, np.sqrt(np.maximum(squares / n - shift**2, 0))
    # A spread within the rounding error of the mean is no spread.
    scale[scale <= np.abs(mean) * np.finfo(np.result_type(source.dtype, np.float32)).eps] = 0
    if not scale.any():
        raise ValueError("Every column of X is constant, so there is nothing to learn from.")
    prints = (sums - np.outer(probe_sums, shift))[1:] / np.where(scale > 0, scale, 1) / n**0.5
    kept, origin, sign = _distinct(prints.T, np.flatnonzero(scale))
    return Columns(mean, scale * sign, kept, origin)


def _distinct(prints: np.ndarray, varying: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the columns that equal an earlier one up to units, by their `prints` (features, 4)."""
    flip = np.where(prints[:, 0] < 0, -1.0, 1.0)
    prints = prints * flip[:, None]
    tolerance, copy_of = 1e-4, np.arange(len(prints))
    ranked = varying[np.argsort(prints[varying, 0], kind="stable")]
    for near in np.split(ranked, np.flatnonzero(np.diff(prints[ranked, 0]) > tolerance) + 1):
        near = np.sort(near)
        while len(near) > 1:
            same = np.abs(prints[near] - prints[near[0]]).max(1) <= tolerance
            copy_of[near[same]], near = near[0], near[~same]
    kept = np.unique(copy_of[varying])
    return kept, np.searchsorted(kept, copy_of).clip(max=len(kept) - 1), flip * flip[copy_of]


def _basis(n: int, values: Values, columns: Columns, rng: np.random.Generator) -> np.ndarray:
    """Return leading principal directions (inputs, components)."""
    sample = np.sort(rng.choice(n, min(n, 20_000), replace=False))

    def times(axes: np.ndarray) -> Any:
        blocks = (columns.standardise(rows) for _, rows in values(sample))
        return sum(x.T @ (x @ axes) for x in blocks) / len(sample)

    start = rng.standard_normal((len(columns.kept), min(_COMPONENTS, n - 1)), np.float32)
    variance, axes = leading_axes(times, start, 2)
    return axes / np.sqrt(np.abs(variance).mean())
