"""Each feature's change under a treatment: what the model expects, held to what was measured."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from crl_jax.analysis.shrinkage import shrunk
from crl_jax.data.environments import Label
from crl_jax.data.parts import split_label
from crl_jax.model.changes import Changes
from crl_jax.model.generative import Model
from crl_jax.model.outcomes import Outcomes
from crl_jax.model.treatment import Treatment, treatment_of
from crl_jax.verdict.finding import listed

# Half of a 90% interval, in standard errors.
REACH = float(ndtri(0.95))
# Shares by which the model may be off: of one intervention's change, and of what the graph makes of
# several.
_OF_CHANGE, OF_INTERACTION = 0.2, 0.08
# Where several move one feature, the share of the lesser moves that is in doubt, by whether there
# is a graph. And of what the model misses of each by itself, the share that it misses anew.
_OF_OVERLAP, _OF_MISSED = {True: 0.05, False: 1.0}, 1.1
_RIDGE = 0.02
# The most that the error of a mean count is taken to be, in doublings, over that of a plain count.
_BURSTS = 4.0
# A treatment leads beyond the data where so many draws stray, or where a latent passes the farthest
# mean that was seen by so many standard deviations, or a count by so many doublings.
_STRAYS, _FARTHER, _HIGHER = 0.25, 1.0, 2.0


class _Single(NamedTuple):
    """One intervention's change. All are (features,).

    Attributes:
        expected: By the model.
        missed: What its rows add to that.
        misfit: The part of this which a mere change of size does not explain.
        own, shared: Standard errors, from its rows and from the control's.
    """

    expected: np.ndarray
    missed: np.ndarray
    misfit: np.ndarray
    own: np.ndarray
    shared: np.ndarray


class Prediction(NamedTuple):
    """Arrays are (features,), in the units of `differential`.

    Attributes:
        parts: (some, features), each intervention's change by itself, the strongest first.
        interaction: What the graph adds to their sum.
    """

    change: np.ndarray
    variance: np.ndarray
    parts: np.ndarray
    interaction: np.ndarray

    def corrections(self, changes: Changes, axes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """Return (terms, features): the ways in which real combinations depart from this one."""
        total, unit = self.parts.sum(0), changes.unit
        largest = self.parts[((self.parts / unit) ** 2).sum(1).argmax()]
        leading = total / unit @ axes.T @ axes * unit
        common = (len(self.parts) - 1) * typical
        return np.array([total, leading, largest, self.interaction, common])


def with_typical(parts: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return (features,): the squares of `parts` (some, features), plus their mean in `unit`s."""
    squares = (parts**2).sum(0)
    return squares + (squares / unit**2).mean() * unit**2


class Predictor:
    """Predictions of one model, which must have its `changes`."""

    def __init__(self, model: Model) -> None:
        assert model.changes is not None and model.summary is not None
        self.model, self.changes, self.summary = model, model.changes, model.summary
        self.outcomes, self._singles = Outcomes(model), dict[int, _Single]()

    @cached_property
    def _leverage(self) -> np.ndarray:
        """(interventions,): the share of what the model decodes for each that rests on its rows."""
        rows, shifts = self.summary.rows[:, None], self.summary.scores
        assert shifts is not None
        ((_, control, _),) = self.outcomes.draws(treatment_of(self.model, []))
        seen = shifts.T @ (rows * shifts) + rows.sum() * np.atleast_2d(np.cov(control.T))
        return (rows * shifts @ np.linalg.pinv(seen, hermitian=True) * shifts).sum(1)

    def floor(self, treatment: Treatment) -> Any:
        """Return what `differential` adds to both sides of a ratio of counts: (features,), or 0."""
        numbers = treatment.numbers if treatment.seen is None else [self._number(treatment.seen)]
        rows = [row for row in map(self.changes.place, numbers) if row is not None]
        return (
            self.changes.floor[rows][np.abs(self.changes.change[rows]).argmax(0)] if rows else 0.0
        )

    def _number(self, label: Label) -> int:
        return self.model.labels.index(label, 1) - 1

    def _measured(self, one: Treatment, e: int) -> _Single:
        found, outcome = self.changes, self.outcomes.of(one)
        expected, counts = self.outcomes.change(one, self.floor(one)), self.outcomes.counts
        # The model was fitted to the same rows, and so shares the error of their latents' mean.
        spread = np.sqrt(outcome.variance) / (outcome.mean * np.log(2) if counts else 1)
        if (row := found.place(e)) is None:
            rows = self.summary.rows[e] if e < len(found.which) else self.summary.rows.min()
            error = np.hypot(spread / rows**0.5, _OF_CHANGE * expected)
            return _Single(expected, 0 * error, 0 * error, np.hypot(error, found.unit), 0 * error)
        gap, error = found.change[row] - expected, found.error[row].astype(float).clip(1e-30)
        whole_error = error
        if counts:
            # The ratio of a gene that the control lacks is vague, but its new level is not.
            level = (self.outcomes.control.sampled + found.floor[row]) * 2.0 ** found.change[row]
            error = np.minimum(error, _BURSTS * np.sqrt((1 + 1 / level) * 2 * found.floor[row]))
        # The model may miss the size of the whole, and for counts, what their total does.
        terms = np.array([expected, *[np.ones(len(gap))] * counts])
        whole = np.linalg.lstsq((terms / error).T, gap / error)[0] @ terms
        missed, variance = shrunk(gap - whole, error, np.hypot(error, _OF_CHANGE * expected))
        shared = found.shared[row]
        least = spread**2 / self.summary.rows[e] / (1 - shared) + self._leverage[e] * error**2
        variance = np.minimum(np.maximum(variance, least), error**2) + whole_error**2 - error**2
        return _Single(
            expected, whole + missed, missed, *np.sqrt(np.outer([1 - shared, shared], variance))
        )

    def single(self, one: Treatment) -> _Single:
        if (e := int(one.numbers[0])) not in self._singles:
            self._singles[e] = self._measured(one, e)
        return self._singles[e]

    def by_model(self, treatment: Treatment) -> Prediction:
        """Use the graph where it is claimed, and the sum where it is not."""
        count, amounts, p = len(treatment.labels), treatment.amounts, self.changes.change.shape[1]
        singles = np.array([self.single(treatment.only(i)) for i in range(count)]).reshape(-1, 5, p)
        expected, missed, misfit, own, shared = singles.swapaxes(0, 1) * amounts[:, None]
        parts, interaction, kept = expected + missed, np.zeros(p), np.ones(count)
        if len((left := treatment.effective(self.model)).labels) < count:
            found = self.by_model(left)
            return found._replace(parts=parts, interaction=found.change - parts.sum(0))
        if count > 1 and self.model.has_graph:
            together = self.outcomes.change(treatment, self.floor(treatment)) - singles[:, 0].sum(0)
            # As much of what the model misses of a part is left as is left of the part.
            scaled = singles[:, 0] / self.changes.unit
            gram = scaled @ scaled.T
            gram += np.diag(_RIDGE * gram.diagonal() + 1e-9)
            kept += np.linalg.solve(gram, scaled @ (together / self.changes.unit))
            interaction = (together + (kept - 1) @ singles[:, 1]) * amounts.prod()
        overlap = np.abs(parts).sum(0) - np.abs(parts).max(0, initial=0)
        variance = kept**2 @ own**2 + (kept @ shared) ** 2 + (OF_INTERACTION * interaction) ** 2
        if self.changes.adding is None and count > 1:
            variance += (_OF_OVERLAP[self.model.has_graph] * overlap) ** 2
            variance = np.maximum(variance, _OF_MISSED**2 * with_typical(misfit, self.changes.unit))
        return Prediction(parts.sum(0) + interaction, variance, parts, interaction)

    def _of_seen(self, treatment: Treatment, label: Label) -> Prediction:
        """Return what was measured of a combination, beside its parts if they are known."""
        one = self._measured(treatment, self._number(label))
        change, variance = one.expected + one.missed, one.own**2 + one.shared**2
        try:
            names = split_label(label, self.model.separator, self.model.controls)
            parts = self.by_model(treatment_of(self.model, names)).parts
        except ValueError:
            parts = np.full((1, len(change)), np.nan)
        return Prediction(change, variance, parts, change - parts.sum(0))

    def predict(self, treatment: Treatment) -> Prediction:
        """Correct `by_model` by the combinations that were seen."""
        if treatment.seen is not None:
            return self._of_seen(treatment, treatment.seen)
        found, rule = self.by_model(treatment), self.changes.adding
        if rule is None or (found.parts != 0).any(1).sum() < 2:
            return found
        change = rule.weights @ found.corrections(self.changes, rule.axes, rule.typical)
        change += np.array([part in treatment.labels for part in rule.parts]) @ rule.own
        variance = found.variance + rule.excess * with_typical(found.parts, self.changes.unit)
        return found._replace(change=found.change + change, variance=variance)

    def is_beyond(self, treatment: Treatment) -> bool:
        """Tell whether a combination leads where no fitted environment lies."""
        if len(treatment.labels) < 2 or treatment.seen or (seen := self.summary.shifts) is None:
            return False
        found, none = self.model.structure, treatment.only(len(treatment.labels))
        moved = found.unmixing[: found.d] @ (
            self.outcomes.scores(treatment) - self.outcomes.scores(none)
        )
        farther = np.maximum(moved - seen.max(0, initial=0), seen.min(0, initial=0) - moved)
        # Ratios multiply, so two that switch a gene on would give it no end of counts.
        rise = self.predict(treatment).change - self.changes.change.max(0, initial=0)
        soars = self.outcomes.counts and rise.max() > _HIGHER
        return bool(
            farther.max() > _FARTHER or soars or self.outcomes.of(treatment).strays > _STRAYS
        )

    def warn(self, treatment: Treatment) -> bool:
        """Say what a user must know of a combination, and return `is_beyond`."""
        parts = zip(treatment.labels, treatment.numbers, treatment.hits.sum(1), strict=True)
        idle = [label for label, e, hits in parts if not hits and self.changes.place(e) is None]
        if idle and len(treatment.labels) > 1:
            warnings.warn(
                f"No effect was found for {listed(idle)}, which adds nothing here.", stacklevel=4
            )
        if beyond := self.is_beyond(treatment):
            warnings.warn(
                f"Together, {listed(treatment.labels)} lead beyond all rows that were fitted. The "
                "prediction extrapolates, and its intervals may be too narrow.",
                stacklevel=4,
            )
        return beyond
