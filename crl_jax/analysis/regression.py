"""Each intervention's effect given the others, where a row may carry several."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import pinvh
from scipy.special import chdtri

# The most interventions that others are adjusted for.
MOST_CHOSEN = 2000
# One is chosen from this p-value on. To choose an idle one costs little.
_LEVEL, _ROUNDS = 1e-3, 40
# A variance so many times that of a plain mean shows that others can stand in for it.
_ENTANGLED = 4.0
# With a smaller share of idle interventions, they may only be those that act most alike.
_FEWEST_IDLE = 0.2


class Regression:
    """Least squares on the covariates and the `chosen` interventions, in the sorted `rows`.

    Any other intervention is estimated as if it alone were added. What the rows leave open, as
    when each carries equally many that act, is settled by taking their mean effect for none.

    Attributes:
        amounts: (all rows, interventions), sparse, and 0 outside the `rows`.
        terms: (all rows, q), sparse: 1, the covariates, and the chosen interventions.
        places: (interventions,), each one's column in those, if it is chosen.
        variance: (interventions,), of each estimate, in units of a row's.
        is_open: The rows do not show what the features are without any intervention.
    """

    def __init__(self, amounts: Any, design: Any, rows: np.ndarray, chosen: np.ndarray) -> None:
        used = np.bincount(rows, minlength=amounts.shape[0]).astype(float)
        amounts, self.rows, self.chosen = sparse.diags_array(used) @ amounts, rows, chosen
        parts = [used[:, None], *([] if design is None else [sparse.diags_array(used) @ design])]
        terms = sparse.hstack([*map(sparse.csr_array, parts), amounts[:, chosen]], format="csr")
        self.amounts, self.terms, self._means = amounts.tocsr(), terms, terms.sum(0) / len(rows)
        self.places = terms.shape[1] - chosen.sum() + chosen.cumsum() - 1
        self.totals, self.squares = amounts.sum(0), (amounts * amounts).sum(0)
        gram = (terms.T @ terms).toarray() - len(rows) * np.outer(self._means, self._means)
        self._inverse = pinvh(gram, atol=1e-9 * len(rows))
        self._cross = (amounts.T @ terms).toarray() - np.outer(self.totals, self._means)
        own = self.squares - self.totals**2 / len(rows)
        left = own - (self._cross @ self._inverse * self._cross).sum(1)
        self.variance = 1 / np.maximum(left, 1e-6 * self.squares + 1e-12)
        self.variance[chosen] = self._inverse.diagonal()[self.places[chosen]]
        mean = self._means * np.isin(np.arange(len(gram)), self.places[chosen])
        self.is_open = bool(np.abs(mean - gram @ self._inverse @ mean).sum() > 0.01)

    def coefficients(self, products: np.ndarray, _: Any = None) -> np.ndarray:
        """Return (q, m), from the `products` (q, m) of the terms with some features."""
        return self._inverse @ (products - np.outer(self._means, products[0]))

    def estimates(self, products: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return (interventions, m). `sums` are the products of the amounts with the features."""
        slopes = self.coefficients(products)
        left = sums - np.outer(self.totals, products[0] / len(self.rows)) - self._cross @ slopes
        found = left * self.variance[:, None]
        found[self.chosen] = slopes[self.places[self.chosen]]
        return found

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `estimates` for `values` (rows, m), and the residuals (rows, m)."""
        terms, values = self.terms[self.rows], values - values.mean(0, dtype=float)
        products = terms.T @ values
        left = values - terms @ self.coefficients(products)
        return self.estimates(products, self.amounts[self.rows].T @ values), left - left.mean(0)


def _evidence(squares: np.ndarray, k: int) -> np.ndarray:
    """Return (interventions,), above 1 where the squared scores (interventions, m) show an effect.

    The first `k` are of factors, and the others of single features.
    """
    found = [squares.max(1) / chdtri(1, _LEVEL / squares.shape[1])]
    for own in filter(np.size, np.split(squares, [k], 1)):
        found.append((own.sum(1) - (m := own.shape[1])) / (chdtri(m, _LEVEL) - m))
    return np.max(found, 0)


def choose(
    empty: Regression, design: Any, products: np.ndarray, sums: np.ndarray, k: int
) -> Regression:
    """Add the interventions that act, the clearest first, and drop those that others explain.

    Args:
        empty: With none chosen.
        products, sums: As its `estimates` takes them, of features with a variance of about 1.
    """
    found, count = empty, len(sums)

    def of(chosen: np.ndarray) -> Regression:
        return Regression(empty.amounts, design, empty.rows, chosen)

    for _ in range(_ROUNDS):
        estimates = found.estimates(np.vstack([products, sums[found.chosen]]), sums)
        evidence = _evidence(estimates**2 / found.variance[:, None].clip(1e-300), k)
        spare, rest = found.chosen & (evidence < 1), evidence * ~found.chosen
        # Of two that nearly always come together, one must stay.
        entangled = spare & (found.variance * found.squares > _ENTANGLED)
        spare &= ~entangled | (evidence == evidence[entangled].min(initial=1))
        added = rest > max(rest.max() / 3, 1)
        added &= np.argsort(np.argsort(-rest)) < MOST_CHOSEN - found.chosen.sum()
        if not (added | spare).any():
            break
        found = of((found.chosen | added) & ~spare)
    nearly_all = found.chosen.mean() > 1 - _FEWEST_IDLE and count <= MOST_CHOSEN
    return of(np.ones(count, bool)) if nearly_all else found
