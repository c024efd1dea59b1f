"""Rows in which an intervention did not take hold, and which are like the control's.

With the control white, an intervention changes the law of one coordinate `u` given the others. So
its rows are a mixture of two regressions, which EM can fit in time linear in the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from crl_jax.infer.moments import project

# Pseudo-rows: for a variance of 1, and for the share that the other interventions have.
_VARIANCE_ROWS, _SHARE_ROWS = 10.0, 20.0
# A representation's own error can pass for a few escapers.
_NEARLY_ALL = 0.93
_FIRST_GUESS, _MOST_STARTS = 0.75, 6


class Responses(NamedTuple):
    """In the rows that respond, `u = h·direction` is normal around `h·slopes + mean`.

    Attributes:
        direction: (interventions, k), of length 1.
        slopes: (interventions, k), orthogonal to it.
        mean, sd: (interventions,).
        share: (interventions,), of the rows that respond. It is 0 for an idle one.
    """

    direction: np.ndarray
    slopes: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    share: np.ndarray

    @classmethod
    def none(cls, interventions: int, k: int) -> "Responses":
        return cls(*np.zeros((2, interventions, k)), *np.outer([0.0, 1, 0], np.ones(interventions)))

    def where(self, chosen: np.ndarray, others: "Responses") -> "Responses":
        """Keep the `chosen` (interventions,), and take the rest from `others`."""
        return Responses(*(np.where(chosen, a.T, b.T).T for a, b in zip(self, others, strict=True)))

    def log_odds(self, white: np.ndarray, which: np.ndarray | int | None = None) -> np.ndarray:
        """Map (rows, k) to the responders' log-density ratios, as `Mechanisms.log_odds` does."""
        direction, slopes, mean, sd, _ = (
            part[slice(None) if which is None else which] for part in self
        )
        u = project(white, direction, which)
        return 0.5 * (u**2 - ((u - project(white, slopes, which) - mean) / sd) ** 2) - np.log(sd)


def responding(log_odds: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Return the probability that a row responded, given its responders' `log_odds`."""
    return expit(log_odds + logit(share))


def with_escapers(log_odds: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Turn the responders' `log_odds` against the control into those of all rows."""
    # A wild row has NaN, and has had its warning.
    with np.errstate(invalid="ignore"):
        return np.logaddexp(log_odds + np.log(share), np.log1p(-share))


class _Group:
    """The rows of the interventions on one latent, which lend each other their slopes."""

    def __init__(self, groups: Sequence[np.ndarray], directions: np.ndarray) -> None:
        self.rows = np.array([len(rows) for rows in groups])
        self.directions, self.starts = directions, self.rows.cumsum() - self.rows
        self.h = np.concatenate(groups).astype(np.float32)
        self.u = self._along(directions)

    def _along(self, vectors: np.ndarray) -> np.ndarray:
        parts = zip(np.split(self.h, self.starts[1:]), vectors.astype(np.float32), strict=True)
        return np.concatenate([h @ vector for h, vector in parts])

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, dtype=float)

    def _beside(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - self.directions * (vectors * self.directions).sum(1, keepdims=True)

    def _slopes(self, slopes: np.ndarray, weights: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Take a step of weighted least squares, and shrink toward the group's slopes."""
        k, total = self.h.shape[1], self._sums(weights) + 1e-9
        pulls = np.split((weights * residual).astype(np.float32), self.starts[1:])
        step = self._beside(
            np.array([w @ h for w, h in zip(pulls, np.split(self.h, self.starts[1:]), strict=True)])
        )
        curvature = self._sums(weights * self._along(step) ** 2) + 1e-30
        own = slopes + step * ((step**2).sum(1) / curvature)[:, None]
        noise = k * self._sums(weights * residual**2) / total**2
        common = total @ own / total.sum()
        common *= max(1 - total**2 @ noise / total.sum() ** 2 / (common @ common + 1e-30), 0)
        gap = own - self._beside(common + 0 * own)
        return own - gap * np.minimum(2 * noise / ((gap**2).sum(1) + 1e-30), 1)[:, None]

    def fit(self, usual: float | None, steps: int) -> tuple[Responses, np.ndarray]:
        """Return the responses, and each one's log-likelihood ratio to the control.

        Args:
            usual: The share that is expected to respond. None has all rows respond.
        """
        rows, slopes, rest = self.rows, 0 * self.directions, self.u
        share, weights = np.ones(len(rows)), np.ones(len(self.u))
        if usual is not None:
            # The rows that lie farthest in the direction of the shift are the first guess.
            shift = (self._sums(self.u) / rows / usual).repeat(rows)
            weights = responding(shift * (self.u - shift / 2), usual)
        for _ in range(steps):
            total = self._sums(weights) + 1e-9
            mean = self._sums(weights * rest) / total
            slopes = self._slopes(slopes, weights, rest - mean.repeat(rows))
            rest = self.u - self._along(slopes)
            mean = self._sums(weights * rest) / total
            squares = (rest - mean.repeat(rows)) ** 2
            variance = (self._sums(weights * squares) + _VARIANCE_ROWS) / (total + _VARIANCE_ROWS)
            odds = 0.5 * (
                self.u**2 - squares / variance.repeat(rows) - np.log(variance).repeat(rows)
            )
            if usual is not None:
                share = (total + _SHARE_ROWS * usual) / (rows + _SHARE_ROWS)
                weights = responding(odds, share.repeat(rows))
        if usual is not None:
            odds = with_escapers(odds, share.repeat(rows))
        return Responses(self.directions, slopes, mean, variance**0.5, share), self._sums(odds)


def find_responses(
    groups: Sequence[np.ndarray], targets: np.ndarray, directions: np.ndarray, steps: int = 40
) -> Responses:
    """Fit the responders. All rows respond, unless there is evidence that some escape.

    Args:
        groups: Each intervention's rows (rows, k), with the control white.
        targets: (interventions,), the latent of each, or -1. At least one has a latent.
        directions: (interventions, k), in which each acts.
    """
    members = [np.flatnonzero(targets == j) for j in np.unique(targets[targets >= 0])]
    parts = [_Group([groups[e] for e in own.tolist()], directions[own]) for own in members]
    active, rows = np.concatenate(members), np.concatenate([part.rows for part in parts])

    def fit(usual: float | None, steps: int) -> tuple[Responses, np.ndarray]:
        fits, ratios = zip(*(part.fit(usual, steps) for part in parts), strict=True)
        return Responses(*map(np.concatenate, zip(*fits, strict=True))), np.concatenate(ratios)

    (found, whole), (mixed, ratio) = fit(None, 3), fit(_FIRST_GUESS, steps // 2)
    # Twice the gain is at most chi-squared with one degree of freedom where all respond.
    gain = 2 * (ratio - whole) * (mixed.share < _NEARLY_ALL)
    alone = gain > (bound := 12 + 2 * np.log(len(gain)) + 0.004 * rows)
    # One intervention with rare responders says nothing of the others.
    gain = np.minimum(gain, bound)
    widespread = gain.sum() > len(gain) + 12 * len(gain) ** 0.5 + 0.002 * rows.sum()
    widespread |= alone.sum() >= max(len(alone) / 4, 2)
    if widespread or alone.any():
        # EM creeps toward a low share, and a fresh start from what it has reached is far quicker.
        usual = _FIRST_GUESS
        for _ in range(_MOST_STARTS):
            reached = float(np.average(mixed.share, weights=ratio.clip(1e-9) ** 0.5))
            falling, usual = reached < 0.9 * usual, float(np.clip(reached, 0.05, 0.95))
            mixed, ratio = fit(usual, steps)
            if not falling:
                break
        # Where escapers are common, an intervention too weak to show its own is taken to have some.
        reached = float(np.average(mixed.share, weights=ratio.clip(1e-9) ** 0.5))
        common = widespread & (reached < _NEARLY_ALL) & (ratio > whole - 2) & (mixed.share < 0.98)
        escapes = common | (alone & (mixed.share < _NEARLY_ALL**2))
        found = mixed.where(escapes, found)
    everyone = Responses.none(*directions.shape)
    for whole_part, part in zip(everyone, found, strict=True):
        whole_part[active] = part
    return everyone
