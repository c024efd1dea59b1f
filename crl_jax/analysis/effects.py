"""Does an intervention act? Tests of its rows against the control's, on features without labels.

Each test compares mean features. Its statistic is the squared difference over what the two groups'
own scatter predicts, and its law under no effect is fitted to splits of the control.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr
from scipy.stats import false_discovery_control

from crl_jax.analysis.dependence import by_memory, inflation
from crl_jax.analysis.precision import CountingNoise
from crl_jax.analysis.regression import Regression
from crl_jax.data.environments import Environments
from crl_jax.data.within import Within, add_by_code, add_by_member, codes_of, members_of, sum_groups
from crl_jax.infer.moments import Moments

# The q-value below which a change counts as found.
LEVEL = 0.05
_BUNDLES, _SPLITS = 512, 1000
_SPREAD_DIMENSIONS = 8
# The share by which the model of counting noise may be off.
_NOISE_ERROR = 0.12


class Bundles:
    """The control's rows in small random bundles, then each intervention's rows as one.

    Attributes:
        members: (rows, bundles), sparse.
        codes: (rows,), each row's environment.
        count: Of the control's bundles.
        label: (count,), which of the control's labels each belongs to.
    """

    def __init__(self, environments: Environments, n_rows: int, design: Any) -> None:
        rng, parts = np.random.default_rng(0), list(environments.controls.values())
        each = max(len(environments.rows[0]) / _BUNDLES, 1)
        split = [np.array_split(rng.permutation(r), max(int(len(r) / each), 1)) for r in parts]
        groups = [rows for part in split for rows in part] + environments.rows[1:]
        self.label = np.arange(len(split)).repeat([len(part) for part in split])
        self.count, self.codes = len(self.label), codes_of(environments.rows, n_rows)
        self.members, self._groups = members_of(groups, n_rows).T.tocsr(), groups
        self.sizes = np.array([len(rows) for rows in groups], float)
        self.design, self.environments = design, environments
        self.within: Any = None
        self.leverage = np.zeros(len(environments.rows) - 1)
        if design is not None:
            self.within = Within(design, environments.rows)
            self.leverage, self.design_sums = self.within.leverage, sum_groups(groups, design)
        # A split as large as a typical intervention.
        share = min(np.median(self.sizes[self.count :]) / len(environments.rows[0]), 0.5)
        ranks = rng.random((_SPLITS, self.count)).argsort(1)
        self.splits = (ranks < max(share * self.count, min(self.count // 2, 15))).astype(float)

    def given(self, others: Regression, codes: np.ndarray) -> None:
        """Take the `others` out of each intervention, whose rows may then overlap.

        Args:
            codes: (rows,), groups within which the rows vary as the control's do.
        """
        self.design, self.within, self.codes = others.terms, others, codes
        self.design_sums, own = (
            sum_groups(self._groups, others.terms),
            np.flatnonzero(others.chosen),
        )
        self.design_sums[self.count + own, others.places[own]] = 0
        self.leverage = (others.variance - self.errors).clip(0)

    def merged(self, values: np.ndarray) -> np.ndarray:
        """Add the control's bundles up: from (bundles, ...) to (environments, ...)."""
        return np.concatenate([values[: self.count].sum(0)[None], values[self.count :]])

    @property
    def errors(self) -> np.ndarray:
        """(interventions,): the variance of a difference from the control, in units of a row's."""
        n = self.merged(self.sizes)
        return 1 / n[1:] + 1 / n[0] + self.leverage


class _Null(NamedTuple):
    """A statistic's law without an effect: a shifted and scaled chi-squared one.

    Attributes:
        sd: As a share of the `mean`.
        freedom: The degrees of freedom that give its skew.
    """

    mean: float
    sd: float
    freedom: float


class Tally:
    """The sums of `m` features over each bundle, from which the covariates are removed.

    Attributes:
        inflation: (environments, m or 1), of the variance of a mean, by dependent rows.
        excess: (interventions, m), the variance that each one's depth adds to the control's.
    """

    def __init__(self, bundles: Bundles, m: int) -> None:
        self.bundles, self.inflation = bundles, np.ones((len(bundles.leverage) + 1, 1))
        self.excess: np.ndarray | float = 0.0
        self._sums, self._squares = np.zeros((2, len(bundles.sizes), m))
        self._products = None if bundles.design is None else np.zeros((bundles.design.shape[1], m))

    @classmethod
    def of(cls, bundles: Bundles, at: np.ndarray, features: np.ndarray) -> "Tally":
        """Count the `features` (rows, m) of all the rows, which are numbered `at`."""
        tally = cls(bundles, features.shape[1]).add(at, features)
        tally.inflation = inflation(features, *bundles.environments.places(at))
        return tally

    def add(self, at: np.ndarray, features: np.ndarray) -> "Tally":
        """Count the `features` (rows, m) of the rows numbered `at`."""
        add_by_member(self._sums, members := self.bundles.members[at], features)
        add_by_member(self._squares, members, features**2)
        if self._products is not None:
            self._products += self.bundles.design[at].T @ features
        return self

    def _adjusted(self) -> np.ndarray:
        bundles = self.bundles
        if bundles.within is None or self._products is None:
            return self._sums
        slopes = bundles.within.coefficients(self._products, bundles.merged(self._sums))
        return self._sums - bundles.design_sums @ slopes

    def _variances(self) -> np.ndarray:
        n = self.bundles.merged(self.bundles.sizes)[:, None]
        sums, squares = map(self.bundles.merged, (self._sums, self._squares))
        return np.maximum(squares - sums**2 / n, 1e-12) / (n - 1)

    def _widening(self) -> np.ndarray:
        """Return (interventions, m or 1): the inflation of a difference from the control."""
        own = 1 / self.bundles.sizes[self.bundles.count :, None] / self.bundles.errors[:, None]
        return own * self.inflation[1:] + (1 - own) * self.inflation[0]

    def shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each intervention's difference from the control, and its standard error.

        Both are (interventions, m). The error is of the larger variance, since a group's own says
        little about a feature that is seldom seen.
        """
        means = (
            self.bundles.merged(self._adjusted()) / self.bundles.merged(self.bundles.sizes)[:, None]
        )
        variance = self._variances()
        own = np.maximum(variance[1:], variance[0] + self.excess)
        # A control that is the shallower has the larger error of its own.
        shared = self.bundles.errors - 1 / self.bundles.sizes[self.bundles.count :]
        errors = own * self.bundles.errors[:, None] + (variance[0] - own).clip(0) * shared[:, None]
        return means[1:] - means[0], np.sqrt(errors * self._widening())

    def any_feature(self) -> np.ndarray:
        """Return (interventions,): the p-value of the feature that differs most."""
        shifts, errors = self.shifts()
        n = self.bundles.merged(self.bundles.sizes) / self.inflation.max(1)
        largest = np.abs(shifts / errors).max(1) / self._null().mean ** 0.5
        return np.minimum(
            2 * shifts.shape[1] * stdtr(np.minimum(n[1:], n[0]).clip(2) - 1, -largest), 1
        )

    def all_features(self, slack: np.ndarray | float = 0.0) -> np.ndarray:
        """Return (interventions,): the p-value of the whole difference.

        Args:
            slack: (interventions,), a squared difference that may be there without an effect.
        """
        n, scatter = self.bundles.merged(self.bundles.sizes), self._variances().sum(1)
        # A small group that misses a skewed feature's tail has both a low mean and a low scatter.
        own, shared = np.maximum(scatter[1:], scatter[0]) / n[1:], scatter[0] / n[0]
        expected = own + shared + scatter[0] * self.bundles.leverage + slack
        null = self._null()
        # Welch's degrees of freedom, for the error of the scatter itself.
        rows = (own + shared) ** 2 / (own**2 / (n[1:] - 1) + shared**2 / (n[0] - 1))
        # The inflation is known no better than the variance of so few independent rows.
        rows /= np.maximum(self.inflation[1:], self.inflation[0]).mean(1)
        statistic = (self.shifts()[0] ** 2 / self._widening()).sum(1) / expected
        matched = 1 + (statistic / null.mean - 1) / null.sd * (2 / null.freedom) ** 0.5
        return fdtrc(null.freedom, min(null.freedom, 20) * rows, matched.clip(0))

    def _null(self) -> _Null:
        bundles, count = self.bundles, self.bundles.count
        sizes, sums = bundles.sizes[:count], self._adjusted()[:count]
        centred = sums - np.outer(sizes, sums.sum(0) / sizes.sum())

        def statistics(splits: np.ndarray, sums: np.ndarray) -> np.ndarray:
            n = splits @ sizes
            return (splits @ (sums @ sums.T) * splits).sum(1) / (n * (1 - n / sizes.sum())) + 1e-300

        random = statistics(bundles.splits, centred)
        sd = max((random / random.mean()).std(), (2 / sums.shape[1]) ** 0.5)
        skew = max((((random / random.mean() - 1) / sd) ** 3).mean(), 2 * sd)
        # Guides that do nothing may still differ by more than random splits do.
        labelled = (bundles.label == np.unique(bundles.label)[:, None]).astype(float)
        if len(labelled) < 3:
            return _Null(1.0, sd, 8 / skew**2)
        ratios = statistics(labelled, centred / self.inflation[0] ** 0.5) / random.mean()
        return _Null(max(np.minimum(ratios, 3 * np.median(ratios)).mean(), 1.0), sd, 8 / skew**2)


def _tempered(x: np.ndarray, at: np.ndarray, noise: CountingNoise | None) -> np.ndarray:
    """Pull in the far rows of white `x` (rows, m), so that a few cannot decide a test."""
    length = np.sqrt(np.einsum("ij,ij->i", x, x))
    if noise is not None:
        # A shallow row is not far out for being noisy.
        own = noise.totals()[noise.levels[at]]
        length /= np.sqrt(own + max(x.shape[1] - own.mean(), 0.1 * x.shape[1])).astype(x.dtype)
    return x * np.minimum(np.quantile(length, 0.99) / np.maximum(length, 1e-30), 1)[:, None]


def whitener(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return (m, m) that gives `x` (rows, m) the identity as its covariance within groups."""
    x, sums = x - x.mean(0), np.zeros((codes.max() + 1, x.shape[1]))
    add_by_code(sums, codes, x)
    within = x.T @ x - sums.T @ (sums / np.maximum(np.bincount(codes), 1)[:, None])
    values, vectors = np.linalg.eigh(within / len(x))
    roots = np.sqrt(np.maximum(values, 1e-6 * values[-1]) + 1e-30)
    return (vectors / roots @ vectors.T).astype(x.dtype)


def moment_tests(
    bundles: Bundles, at: np.ndarray, h: np.ndarray, noise: CountingNoise | None = None
) -> list[np.ndarray]:
    """Return p-values (interventions,) of a change in the mean, and of one in the covariance.

    Args:
        h: (rows, k), of the rows numbered `at`. The direction that varies most comes first.
        noise: Of `h`. What it adds to a covariance is no effect.
    """
    turn = whitener(h, bundles.codes[at])
    h, groups = h - h.mean(0), list(chain(*bundles.environments.places(at)))

    def along(axes: np.ndarray) -> tuple[np.ndarray, CountingNoise | None]:
        axes = axes @ by_memory(h @ axes, groups)
        own = noise and noise.times(axes)
        return _tempered(h @ axes, at, own), own

    (white, _), (few, own) = along(turn), along(turn[:, :_SPREAD_DIMENSIONS])
    i, j = np.triu_indices(few.shape[1])
    weights = np.where(i == j, 0.5**0.5, 1).astype(h.dtype)
    products, slack = (few[:, i] * few[:, j] - (i == j)) * weights, 0.0
    if own:
        usual = own.covariances()[:, i, j].astype(h.dtype) * weights
        products -= usual[own.levels[at]]
        slack = ((_NOISE_ERROR * own.mixes(bundles.environments.rows)[1:] @ usual) ** 2).sum(1)
    means, spreads = (Tally.of(bundles, at, x) for x in (white, products))
    return [means.all_features(), spreads.all_features(slack)]


def row_worth(
    h: np.ndarray, controls: Sequence[np.ndarray], treated: Sequence[np.ndarray]
) -> np.ndarray:
    """Return (environments,): what a row of `h` (rows, k) is worth in independent ones, typically.

    The other arguments are those of `inflation`.
    """
    groups = [*controls, *treated]
    white = h @ whitener(h, codes_of(groups, len(h)))
    return 1 / np.median(inflation(white @ by_memory(white, groups), controls, treated), 1)


def combined(tests: Sequence[np.ndarray]) -> np.ndarray:
    """Return (interventions,): the p-value that any of `tests` finds something."""
    return np.minimum(len(tests) * np.min(tests, axis=0), 1)


def q_values(p: np.ndarray) -> np.ndarray:
    """Return false discovery rates, by Benjamini and Yekutieli: all tests share the control."""
    return false_discovery_control(np.fmin(p, 1), method="by")


def certain(p: np.ndarray) -> np.ndarray:
    """Return (interventions,): true where chance would give none so low in 99 of 100 data sets."""
    return p < 0.01 / len(p)


def sizes(moments: Moments) -> np.ndarray:
    """Return (interventions,): the root of twice each one's divergence from the control.

    For a shift, that is its length in the control's standard deviations. Chance is taken off.
    """
    white, k = moments.whitened(), moments.mean.shape[1]
    error, shift = 1 / moments.size[1:] + 1 / moments.size[0], (white.mean[1:] ** 2).sum(1)
    # A covariance has many entries, so its change counts only where it is far beyond chance.
    spread = 2 * white.divergence()[1:] - shift - (k * (k + 1) + 4 * k) * error
    return np.sqrt((shift - k * error).clip(0) + spread.clip(0))
