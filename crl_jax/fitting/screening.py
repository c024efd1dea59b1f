"""Which interventions act, where rows carry several, and how their effects grow with the dose."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from crl_jax.analysis import effects
from crl_jax.analysis.doses import Dose
from crl_jax.analysis.factors import Factors, find_factors
from crl_jax.analysis.regression import MOST_CHOSEN, Regression, choose
from crl_jax.data.assignments import Assignments, rows_by_column
from crl_jax.data.environments import MIN_ROWS, Environments, Label
from crl_jax.data.within import add_by_member, codes_of
from crl_jax.fitting.effect_tests import covariance, find_effects
from crl_jax.fitting.feed import Feed
from crl_jax.support.spacing import drawn

_MOST_ROWS = 60_000
# In standard errors, a change of one feature that counts toward the direction of an effect.
_CLEAR = 4.0


@dataclass(frozen=True)
class Screened:
    """The interventions with enough rows.

    Attributes:
        regression: On those that seem to act. Its amounts follow the `doses`' curves.
        p_values: (interventions,), that each has no effect, given the others.
        aside: The rows of each of the rest.
    """

    assigned: Assignments
    regression: Regression
    p_values: np.ndarray
    doses: list[Dose]
    aside: dict[Label, int]

    @property
    def acts(self) -> np.ndarray:
        return effects.q_values(self.p_values) < effects.LEVEL


class _Features:
    """The prepared rows as white scores of their factors, then what lies beside those."""

    def __init__(self, feed: Feed, rows: np.ndarray) -> None:
        self._feed, self._rows = feed, rows
        self.factors: Factors = find_factors(*covariance(feed, drawn(rows, _MOST_ROWS)))

    def __iter__(self) -> Any:
        k, sd = self.factors.count, np.sqrt(self.factors.noise, dtype="f4")
        axes, spread = self.factors.axes[:, :k].astype("f4"), np.sqrt(self.factors.variance[:k])
        for at, x in self._feed.stream(self._rows):
            h = (x := x.reshape(len(at), -1) / sd) @ axes
            yield at, np.hstack([h / spread.clip(1).astype("f4"), x - h @ axes.T])

    def products(self, found: Regression) -> tuple[np.ndarray, np.ndarray]:
        """Return what `found.estimates` takes."""
        both = sparse.hstack([found.terms, found.amounts], format="csr", dtype="f4")
        total = np.zeros((both.shape[1], self.factors.count + len(self.factors.noise)))
        for at, x in self:
            add_by_member(total, both[at], x)
        return total[: found.terms.shape[1]], total[found.terms.shape[1] :]


def _curves(
    assigned: Assignments, found: Regression, features: _Features, products: Any, sums: Any
) -> dict[int, Dose]:
    """Fit the curve of each chosen intervention with several doses, along its own effect."""
    if not len(dosed := np.flatnonzero(assigned.dosed & found.chosen)):
        return {}
    slopes = found.coefficients(products := np.vstack([products, sums[found.chosen]]))
    own, k = slopes[found.places[dosed]], features.factors.count
    # The many other features would each add their noise.
    clear = own**2 > _CLEAR**2 * found.variance[dosed, None]
    directions = own * (clear | (np.arange(own.shape[1]) < k))
    origin = (products[0] - found.terms.sum(0) @ slopes) / len(found.rows) @ directions.T
    slopes, amounts, values = slopes @ directions.T, found.amounts[:, dosed], []
    for at, x in features:
        i, j = (some := amounts[at].tocoo()).coords
        left = (x @ directions.T - found.terms[at] @ slopes - origin)[i, j]
        values.append((at[i], j, left + some.data * slopes[found.places[dosed[j]], j]))
    rows, columns, moved = map(np.concatenate, zip(*values, strict=True))
    doses = assigned.doses[rows, dosed[columns]]
    return {
        e: Dose.fit(assigned.names[e], doses[columns == j], moved[columns == j])
        for j, e in enumerate(dosed.tolist())
    }


def _p_values(feed: Feed, assigned: Assignments, found: Regression, factors: Factors) -> np.ndarray:
    """Test each intervention against all rows, which carry the others as often as its own do."""
    amounts, groups = found.amounts.tocsc(), rows_by_column(found.amounts)
    for e in np.flatnonzero(assigned.dosed).tolist():
        own = amounts[groups[e], [e]]
        groups[e] = groups[e][own >= np.sort(own)[-max(len(own) // 2, MIN_ROWS)]]
    controls = assigned.of_controls(found.rows)
    environments = Environments([assigned.blank, *assigned.names], [found.rows, *groups], controls)
    bundles = effects.Bundles(environments, len(assigned.counts), None)
    strong = [found.rows, *(groups[e] for e in np.flatnonzero(found.chosen))]
    bundles.given(found, codes_of(strong, len(assigned.counts)))
    return find_effects(feed, bundles, factors).p_values


def screen(feed: Feed, assigned: Assignments, rows: np.ndarray) -> Screened:
    """Test the interventions in the sorted `rows`."""
    assigned, rows, aside = assigned.with_enough_rows(rows)
    if not assigned.names:
        raise ValueError(
            f"Too few rows per intervention: at least one needs {MIN_ROWS}, and the largest has "
            f"{max(aside.values(), default=0)}. Merge the guides of each gene."
        )
    features, design, ranks = _Features(feed, rows), feed.source.design, assigned.amounts({})
    # Beside a control, and with one to a row, none can pass for another.
    plain = assigned.counts.max() == 1 and (assigned.counts[rows] == 0).sum() >= MIN_ROWS
    plain &= len(assigned.names) <= MOST_CHOSEN
    found = Regression(ranks, design, rows, np.zeros(len(assigned.names), bool))
    sums = features.products(found)
    if plain:
        found = Regression(ranks, design, rows, ~found.chosen)
    else:
        found = choose(found, design, *sums, features.factors.count)
    p_values = _p_values(feed, assigned, found, features.factors)
    acts = effects.q_values(p_values) < effects.LEVEL
    if (acts & assigned.dosed & ~found.chosen).any():
        found = Regression(ranks, design, rows, found.chosen | (acts & assigned.dosed))
    curves = {e: c for e, c in _curves(assigned, found, features, *sums).items() if acts[e]}
    if curves:
        amounts = assigned.amounts({one.label: one.amount for one in curves.values()})
        found = Regression(amounts, design, rows, found.chosen)
        p_values = _p_values(feed, assigned, found, features.factors)
    return Screened(assigned, found, p_values, list(curves.values()), aside)
