"""How a group of rows differs from the control in each feature, from sums over the rows.

`Ratios` compares counts and `Differences` other values. Each is fitted to the covariates in one
pass, and then turns rows into terms whose sums are all that a comparison needs.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtr

from crl_jax.data.within import Within, add_by_code, codes_of, sum_groups

# Each block has its rows' numbers, their values (rows, features), and for counts their sizes.
Blocks = Iterable[tuple[Any, ...]]
_STEPS, _MOST_BINS, _MOST_PATTERNS = 40, 32, 2048
# What the negative binomial's variance weighs beside a group's own, in rows.
_MODEL_ROWS = 20


class Contrast(NamedTuple):
    """All are (groups, features).

    Attributes:
        error: The standard error of `change`.
        z: Standard normal where nothing changes. It allows for skew, as `change / error` does not.
    """

    change: np.ndarray
    error: np.ndarray
    z: np.ndarray

    def widened(self, variance: np.ndarray | float) -> "Contrast":
        return Contrast(self.change, self.error * variance**0.5, self.z / variance**0.5)


def _dense(x: Any) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x


class Differences:
    """Differences of means, after a regression on the covariates within the `groups`."""

    # Of Newton's method, until a regression on several interventions has settled.
    steps = 1

    def __init__(self, blocks: Blocks, groups: Sequence[np.ndarray], design: Any, p: int) -> None:
        codes, origin = codes_of(groups, design.shape[0]), None
        sums, squares = np.zeros((len(groups), p)), np.zeros(p)
        products = np.zeros((design.shape[1], p))
        for at, x in blocks:
            # A large offset would cost a column its digits.
            origin = _dense(x[:1])[0].astype(float) if origin is None else origin
            add_by_code(sums, codes[at], x := _dense(x) - origin)
            products, squares = products + design[at].T @ x, squares + (x * x).sum(0)
        self._design, self._origin = design, origin
        self._slopes = Within(design, groups).coefficients(products, sums)
        self._scale = np.sqrt(squares / sum(map(len, groups))) + 1e-300

    def terms(
        self, at: np.ndarray, x: Any, known: Any = None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return what is summed, and residuals of about one size, all (rows, features).

        Args:
            known: (rows, features), changes to take out.
        """
        x = _dense(x) - self._origin - self._design[at] @ self._slopes
        x = x if known is None else x - known
        return [x, x * x], x / self._scale

    def changed(self, sums: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Put a `change` (groups, features) back into `sums`, as `compare` takes them."""
        n, x, squares = sums
        return np.array([n, x + n * change, squares + change * (2 * x + n * change)])

    def compare(self, own: np.ndarray, control: np.ndarray, leverage: Any) -> Contrast:
        """Sums are (terms, groups or 1, features), and start with the number of rows."""
        (n, mean, variance), (n0, mean0, variance0) = (
            (rows, sums / rows, (squares - sums**2 / rows).clip(0) / (rows - 1))
            for rows, sums, squares in (own, control)
        )
        shared, change = variance0 * (1 / n0 + leverage) + 1e-300, mean - mean0
        # A small group that misses a skewed feature's tail has both a low mean and a low scatter.
        t = change / np.sqrt(np.maximum(variance, variance0) / n + shared)
        freedom = np.minimum(n, n0) - 1
        z = np.sign(t) * np.minimum(-ndtri(stdtr(freedom, -np.abs(t))), np.abs(t))
        return Contrast(change, np.sqrt((variance / n + shared) * (1 + 2.5 / freedom)), z)


def _patterns(design: Any, owners: Sequence[str], rows: np.ndarray) -> np.ndarray:
    """Number the `rows` alike that are in the same batches, and close in each numeric covariate."""
    columns = [np.flatnonzero(np.array(owners) == name) for name in dict.fromkeys(owners)]
    batches = np.prod([float(len(own)) for own in columns])
    numeric = max(sum(len(own) == 1 for own in columns), 1)
    bins = int(np.clip((_MOST_PATTERNS / batches) ** (1 / numeric), 4, _MOST_BINS))
    patterns = np.zeros(len(rows), int)
    for own in columns:
        values = design[rows][:, own] @ np.arange(1.0, len(own) + 1)
        if len(own) == 1:
            values = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
        patterns = np.unique(patterns * (max(len(own), bins) + 1) + values, return_inverse=True)[1]
    return patterns


class Ratios:
    """Logarithms to the base 2 of ratios of mean counts. Sizes and covariates multiply a rate."""

    steps = 3

    def __init__(
        self,
        blocks: Blocks,
        groups: Sequence[np.ndarray],
        design: Any,
        p: int,
        owners: Sequence[str] = (),
    ) -> None:
        """`owners` names the covariate of each column of `design`."""
        codes, rows = codes_of(groups, design.shape[0]), np.concatenate(groups)
        self._patterns, sizes = np.zeros_like(codes), np.zeros(len(codes))
        self._patterns[rows] = _patterns(design, owners, rows)
        members = [rows[self._patterns[rows] == j] for j in range(self._patterns.max() + 1)]
        by_group, by_pattern = np.zeros((len(groups), p)), np.zeros((len(members), p))
        pairs = np.zeros(p)
        for at, x, size in blocks:
            sizes[at], x = size, _dense(x).astype(np.float32, copy=False)
            add_by_code(by_group, codes[at], x)
            add_by_code(by_pattern, self._patterns[at], x)
            pairs += ((x := x[codes[at] == 0]) * (x - 1)).sum(0, dtype=float)
        exposure = sparse.csr_array((sizes[rows], (codes[rows], self._patterns[rows])))
        means = sum_groups(members, design) / np.array([len(own) for own in members])[:, None]

        # A Poisson regression within the groups, one covariate at a time.
        factors = np.ones_like(by_pattern)
        for name in list(dict.fromkeys(owners)) * _STEPS:
            own = means[:, np.array(owners) == name]
            expected = factors * (exposure.T @ (by_group / (exposure @ factors + 1e-300)))
            curvature = own.T**2 @ np.maximum(by_pattern, expected) + 0.5
            factors *= np.exp(own @ (own.T @ (by_pattern - expected) / curvature).clip(-1, 1))
        rates = factors * (by_group[0] + 0.5) / ((exposure @ factors)[0] + 1e-300)
        squares = np.bincount(self._patterns[groups[0]], sizes[groups[0]] ** 2, len(rates))
        self._rates = rates.astype(np.float32)
        self._dispersion = (pairs / (squares @ rates**2) - 1).clip(0, 100).astype(np.float32)

    def terms(
        self, at: np.ndarray, x: Any, size: Any, known: Any = None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """As `Differences.terms`. Each count is weighed as a negative binomial would weigh it."""
        usual = self._rates[self._patterns[at]] * size[:, None].astype(np.float32)
        usual = usual if known is None else usual * np.exp2(known)
        weight = 1 / (1 + self._dispersion * usual)
        x, usual = weight * _dense(x).astype(np.float32, copy=False), weight * usual
        terms = [x, usual, x * x, x * usual, usual * usual, weight * usual]
        return terms, (x - usual) / np.sqrt(usual + 0.1)

    def changed(self, sums: np.ndarray, change: np.ndarray) -> np.ndarray:
        """As `Differences.changed`."""
        return sums * np.exp2(-change * np.array([0, 0, 1, 0, 1, 2, 1])[:, None, None])

    def compare(self, own: np.ndarray, control: np.ndarray, leverage: Any) -> Contrast:
        """As `Differences.compare`."""

        def parts(sums: np.ndarray) -> tuple[np.ndarray, ...]:
            """The ratio to the usual rate, its variance, and the two terms of a model for that."""
            n, x, usual, squares, both, shared, poisson = sums
            ratio, unit = x / (usual := usual + 1e-30), usual**-2
            scatter = (squares - 2 * ratio * both + ratio**2 * shared).clip(0) * n / (n - 1)
            return ratio, scatter * unit, poisson * unit + 1e-30, shared * unit

        (ratio, seen, a, b), (ratio0, seen0, a0, b0) = parts(own), parts(control)
        dispersion = ((seen0 - a0 * ratio0) / (b0 * ratio0**2 + 1e-300)).clip(0)
        more = 1 + leverage * control[0]

        def modelled(r: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return r * (a + dispersion * b * r)

        # Half a count keeps a feature that one side lacks finite.
        half = (a + a0) / 2
        r, r0, trust = ratio + half, ratio0 + half, own[0] / (own[0] + _MODEL_ROWS)
        excess = seen - modelled(ratio, a, b)
        variance = (modelled(r, a, b) + trust * excess) / r**2 + more * modelled(r0, a0, b0) / r0**2

        # This power takes the skew off a mean. A burst in a few rows widens its own error.
        pooled = (own[1] + control[1]) / (own[2] + control[2] + 1e-30) + 1e-30
        spread = modelled(pooled, a, b) + excess.clip(0) + more * modelled(pooled, a0, b0)
        power = (1 + 1 / (1 + dispersion * pooled * b / a)) / 3
        z = (ratio**power - ratio0**power) * pooled ** (1 - power) / power / np.sqrt(spread)
        return Contrast(np.log2(r / r0), np.sqrt(variance) / np.log(2), z)
