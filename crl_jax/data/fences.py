"""How far each column of a table may stray from its median, and what stands in for the rest."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.data.source import Source

# The tail is carried on for three more decades of probability. A Gaussian's ends at 10 sd.
_DECADES, _GAUSSIAN_DECADE = 3, 1.57
# In median deviations: the nearest fence, and the nearest value that a gap can cut off.
_NEAREST, _FAR = 10, 15
_GAP = 3
# More than this share beyond a gap is a second mode, unless it is one code for "missing".
_SECOND_MODE = 0.1
_FEWEST_VALUES = 30
# A row with more than this share of wild cells is wild as a whole.
_WHOLE_ROW = 0.1
_COMPONENTS, _ROUNDS = 32, 12


def repeated_value(values: np.ndarray) -> float:
    """Return the number that most of `values` (some,) are, or 0 if there is none."""
    middle = np.sort(values)[len(values) // 2]
    return float(middle) if (values == middle).mean() > 0.5 else 0.0


@dataclass(frozen=True)
class Fences:
    """All but `basis` are (features,), and of log(1 + x) if `logged`.

    Attributes:
        centre: The median.
        reach: A value farther than this from it is wild. It is infinite where too few vary.
        scale, basis: To predict a cell from its row: a unit, and principal directions (features,
            some). They are None where the fit met no wild value, and then nothing is mended.
        voids: A row that is wild as a whole has no latents. In a model of format 2 it has.
    """

    logged: bool
    centre: np.ndarray
    reach: np.ndarray
    scale: np.ndarray | None = None
    basis: np.ndarray | None = None
    voids: bool = True

    @classmethod
    def fit(cls, sample: np.ndarray, logged: bool) -> "Fences":
        """Measure some rows (rows, features), of which nearly half may be wild."""
        values = np.sort(np.ascontiguousarray(_values(sample, logged).T))
        p, n = values.shape
        centre, columns = values[:, n // 2].copy(), np.arange(p)
        sizes = np.sort(np.abs(values - centre[:, None]))
        # Values at the median, such as a sparse column's zeros, say nothing of the tail.
        first, last = (sizes == 0).sum(1).clip(max=n - 1), np.full(p, n - 1)
        middle = sizes[columns, (first + last) // 2]
        gaps = (sizes[:, 1:] / _GAP > sizes[:, :-1]) & (sizes[:, 1:] / _FAR > middle[:, None])
        for j in np.flatnonzero(gaps.any(1)).tolist():
            inner = gaps[j].argmax()
            far = values[j, np.abs(values[j] - centre[j]) > sizes[j, inner]]
            if len(far) < _SECOND_MODE * n or repeated_value(far):
                last[j] = inner
        half, near, tail = (
            sizes[columns, first + (share * (last - first)).astype(int)].astype(float)
            for share in (0.5, 0.9, 0.99)
        )
        decade = np.maximum(tail / np.maximum(near, 1e-300), _GAUSSIAN_DECADE).clip(max=1e6)
        reach = np.maximum(tail * decade**_DECADES, _NEAREST * half)
        return cls(logged, centre, np.where(last - first + 1 < _FEWEST_VALUES, np.inf, reach))

    def deviations(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) to the same shape, less the centre."""
        return _values(rows, self.logged) - self.centre

    def raw(self, deviations: np.ndarray, column: int) -> np.ndarray:
        """Undo `deviations` for some values of one column."""
        values = deviations + self.centre[column]
        return np.sign(values) * np.expm1(np.abs(values)) if self.logged else values

    def wild(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, features): true beyond the fences."""
        sizes = np.abs(self.deviations(rows))
        return sizes > self.reach.clip(max=np.finfo(sizes.dtype).max).astype(sizes.dtype)

    def is_whole(self, wild_cells: np.ndarray) -> np.ndarray:
        """Tell by their numbers of wild cells which rows are beyond mending."""
        return wild_cells > _WHOLE_ROW * np.isfinite(self.reach).sum()

    def void(self, rows: np.ndarray, wild: np.ndarray) -> np.ndarray:
        """Return (rows,): true for those without latents, given their `wild` cells."""
        if self.basis is None and wild.any():
            # No fitted row showed what is wild, and one just past the fences may be a long tail's.
            wild = np.abs(self.deviations(rows)) / _GAP > self.reach
        return self.is_whole(wild.sum(1)) & self.voids

    def mending(self, sample: np.ndarray) -> "Fences":
        """Learn from some rows (rows, features) how a cell follows from the others."""
        from sklearn.utils.extmath import randomized_svd

        wild = self.wild(sample)
        x = np.where(wild, 0, self.deviations(sample))[~self.is_whole(wild.sum(1))]
        scale = np.sqrt((x.astype(float) ** 2).mean(0))
        x, count = x / np.where(scale > 0, scale, 1), min(_COMPONENTS, max(x.shape[1] // 3, 1))
        _, spread, basis = randomized_svd(x, count, random_state=0)
        # A direction that is one column's own would only hand its first guess back.
        shared = (basis**2).max(1) < 0.5
        return replace(self, scale=scale, basis=basis[shared & (spread > 0)].T.astype(np.float32))

    def mend(self, rows: np.ndarray) -> np.ndarray:
        """Give wild cells what the rest of their row implies, and wild rows the medians."""
        assert self.scale is not None and self.basis is not None
        wild, rows = self.wild(rows), rows.astype(np.result_type(rows, np.float32))
        dirty = np.flatnonzero(wild.any(1))
        wild = wild[dirty] | self.is_whole(wild[dirty].sum(1))[:, None]
        x = np.where(wild, 0, self.deviations(rows[dirty])) / np.where(self.scale, self.scale, 1)
        for _ in range(_ROUNDS):
            x = np.where(wild, x @ self.basis @ self.basis.T, x)
        guess = x * self.scale + self.centre
        rows[dirty] = np.where(wild, np.expm1(guess.clip(0)) if self.logged else guess, rows[dirty])
        return rows

    def traced(self, rows: Array) -> tuple[Array, Array]:
        """Return, in JAX, what `around` serves of `rows` (rows, features), and `void` (rows,)."""
        # Not sign(x) log(1 + |x|), which has no slope at 0. Negative values are not served anyway.
        x = (jnp.log1p(rows) if self.logged else rows) - self.centre
        reach = self.reach.clip(max=np.finfo(np.float32).max)
        wild = jnp.abs(x) / (_GAP if self.basis is None else 1) > reach
        whole: Any = self.is_whole(wild.sum(1))  # type: ignore[arg-type]
        if (basis := self.basis) is not None and self.scale is not None:
            wild |= whole[:, None]
            x = jnp.where(wild, 0, x) / np.where(self.scale, self.scale, 1)
            x = jax.lax.fori_loop(
                0, _ROUNDS, lambda _, x: jnp.where(wild, x @ basis @ basis.T, x), x
            )
            guess = x * self.scale + self.centre
            rows = jnp.where(wild, jnp.expm1(guess.clip(0)) if self.logged else guess, rows)
        return rows, whole & self.voids

    def around(self, source: Source) -> Source:
        """Return `source` with its wild values mended, if the fit's were."""
        return source if self.basis is None else _Mended(source, self)


def _values(rows: np.ndarray, logged: bool) -> np.ndarray:
    rows = rows.astype(np.result_type(rows, np.float32), copy=False)
    return np.sign(rows) * np.log1p(np.abs(rows)) if logged else rows


class _Mended(Source):
    def __init__(self, source: Source, fences: Fences) -> None:
        vars(self).update(vars(source), fences=fences)

    fences: Fences

    def _take(self, which: slice | np.ndarray, at: np.ndarray, keep_sparse: bool) -> Any:
        return self.fences.mend(super()._take(which, at, False))
