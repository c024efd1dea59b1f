"""Telling counts, which may be fractional, from their logarithms and their multiples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

_PROBE_ROWS = 200
# So many counts have a common divisor in one row of a thousand.
_FEWEST_COUNTS = 10
# No cell has e^25 counts of a gene.
_LARGEST_LOG = 25


def row_units(rows: Any) -> np.ndarray:
    """Return (rows,): the factor by which each of `rows` (rows, features) is whole counts, or 1."""
    units, rows = np.ones(rows.shape[0]), rows if sparse.issparse(rows) else np.asarray(rows)
    # Nearly every row of raw counts has a 1.
    if sparse.issparse(rows):
        ones = np.diff(np.searchsorted(np.flatnonzero(rows.data == 1), rows.indptr))
    else:
        ones = (rows == 1).sum(1)
    if not (others := np.flatnonzero(ones == 0)).size:
        return units
    x = sparse.csr_array(rows[others], dtype=float)
    x.eliminate_zeros()
    enough = np.diff(x.indptr) >= _FEWEST_COUNTS
    if not enough.any() or x.data.min() < 0 or x.data.max() > 2**53:
        return units
    x = x[enough]
    starts, lengths = x.indptr[:-1], np.diff(x.indptr)
    least = np.minimum.reduceat(x.data, starts)
    steps = x.data / least.repeat(lengths)
    lattice = np.maximum.reduceat(np.abs(steps - steps.round()), starts) < 0.01
    whole = np.maximum.reduceat(x.data % 1, starts) == 0
    divisor = np.gcd.reduceat(x.data.astype(np.int64), starts)
    units[others[enough]] = np.where(whole, divisor, np.where(lattice, least, 1))
    return units


def traced_unit(row: Array) -> Array:
    """Do `row_units` in JAX, for one row (features,). The factor has no derivative."""
    x = jax.lax.stop_gradient(row)

    def least_of(values: Array) -> Array:
        return jnp.where(values > 0, values, jnp.inf).min()

    least, whole = least_of(x), (x % 1 == 0).all()
    lattice = jnp.abs(x / least - (x / least).round()).max() < 0.01
    # Euclid's algorithm, on all the counts at once.
    divisor = jax.lax.while_loop(
        lambda step: whole & (x % step > 0).any(), lambda step: least_of(x % step), least
    )
    known = ((x > 0).sum() >= _FEWEST_COUNTS) & (x != 1).all() & (x >= 0).all()
    return jnp.where(known & (whole | lattice), divisor, 1)


def refuse_logged(rows: Any) -> None:
    """Raise if the first of `rows` (rows, features), dense or sparse, look like log(1 + counts)."""
    x = rows[:_PROBE_ROWS]
    x = np.asarray(x.toarray() if sparse.issparse(x) else x, float)
    x = x[x.any(1)]
    if x.size and x.max() < _LARGEST_LOG and _is_logged(x):
        raise ValueError(
            "normalize='counts' needs raw counts, but these values look already logged. Pass the "
            "counts themselves: in an AnnData they are often in layer='counts' or layer='raw'. If "
            "they are lost, fit the logged values with normalize=None."
        )


def _is_logged(x: np.ndarray) -> bool:
    # Counts that were only divided by their row's total are multiples of one step, too.
    if _whole(x, x > 0) or _on_a_lattice(x) or (len(x) > 1 and _equal_totals(x)):
        return False
    for base in (np.e, 2.0, 10.0):
        undone = np.expm1(x * np.log(base))
        if _whole(undone, x > 0) or _on_a_lattice(undone) or (len(x) > 2 and _equal_totals(undone)):
            return True
    # Counts vary at least as much as a Poisson law, and logarithms of large ones far less.
    top = x[:, np.argsort(x.mean(0))[-10:]]
    return len(x) >= 20 and top.mean() > 1.5 and np.median(top.var(0) / (top.mean(0) + 1e-9)) < 0.2


def _whole(x: np.ndarray, tested: np.ndarray) -> bool:
    values = x[tested & (x < 1000)]
    return values.size >= 3 and (np.abs(values - values.round()) < 0.02).mean() > 0.8


def _on_a_lattice(x: np.ndarray) -> bool:
    steps = x / np.where(x > 0, x, np.inf).min(1, keepdims=True)
    return _whole(steps, steps > 1.02)


def _equal_totals(x: np.ndarray) -> bool:
    return bool(np.ptp(x.sum(1)) < 1e-3 * x.sum(1).max())
