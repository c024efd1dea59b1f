"""How far one latent's shift is made of the shifts of others, given that its own features are few.

A cause's shift is `own + Σ weight · effect's shift`. The features are the samples: `own` is 0 in
most of them, and follows a mixture of Gaussians in the rest.
"""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis.profiles import Profiles

# The mixture's spreads, in units of a latent's clear changes. The first is next to none.
_SPREADS = np.array([0.03, 0.3, 0.8, 2.5], np.float32)
# Features saturate, so what an effect passes on is off by about this share.
_BEND = 0.25
_ROUNDS = 14


class Regression(NamedTuple):
    """Of some causes' shifts, each on a set of effects.

    Attributes:
        weights, errors: (sets, d), with 0 outside the set.
        scores: (sets, features), log-likelihoods.
        density: (sets,), about the share of the features that hold the cause's own change.
        residual, noise: (sets, features): the shift less the effects' part, and its variance.
        own, doubt: (sets, features), the posterior mean and variance of the cause's own change.
    """

    weights: np.ndarray
    errors: np.ndarray
    scores: np.ndarray
    density: np.ndarray
    residual: np.ndarray
    noise: np.ndarray
    own: np.ndarray
    doubt: np.ndarray


class Containment:
    """Regressions among `shifts` (d, features). A regressor is a shift without its noise."""

    def __init__(self, shifts: Profiles) -> None:
        squares, d = shifts.values**2 / shifts.variance, len(shifts.values)
        clear = shifts.clear | (squares == squares.max(1, keepdims=True))
        # A median, since a guide's own gene may change far more than any other.
        self._unit = np.nanmedian(np.where(clear, np.abs(shifts.values), np.nan), 1) + 1e-30
        values, variance = (part / self._unit[:, None] ** k for k, part in enumerate(shifts, 1))
        self.shifts = Profiles(values.astype(np.float32), variance.clip(1e-6, 1e6).astype("f4"))
        self._believed = self._doubt = 0 * self.shifts.values
        self.alone = self.regress(np.arange(d), np.zeros((d, d), bool))
        self._believed, self._doubt = self.alone.own, self.alone.doubt

    def regress(self, causes: np.ndarray, sets: np.ndarray) -> Regression:
        """Fit each of `causes` (sets,) on the effects that are true in its row of `sets`."""
        y, variance = self.shifts.take(causes)
        used = np.argsort(~sets, 1, kind="stable")[:, : sets.sum(1).max(initial=0)]
        x = self._believed[used] * np.take_along_axis(sets, used, 1)[..., None]
        doubt, ridge = self._doubt[used], 1e-3 * np.eye(used.shape[1], dtype=np.float32)
        shares = np.full((len(_SPREADS), len(y), 1), 1 / len(_SPREADS), np.float32)
        precision, spreads = 1 / (variance + 0.2), _SPREADS[:, None, None] ** 2
        for _ in range(_ROUNDS):
            weighed = x * precision[:, None]
            weights = np.linalg.solve(weighed @ x.mT + ridge, weighed @ y[..., None]).mT
            residual, noise = y - (weights @ x)[:, 0], variance + (weights**2 @ doubt)[:, 0]
            sharpness = 1 / (noise + _BEND**2 * (weights**2 @ x**2)[:, 0] + spreads)
            # A far feature must not leave every part of the mixture without a chance.
            distance = (residual**2 * sharpness / 2).clip(max=60)
            chances = shares * np.sqrt(sharpness) * np.exp(-distance)
            chances /= (total := chances.sum(0))
            shares, precision = chances.mean(2, keepdims=True) + 1e-4, (chances * sharpness).sum(0)
        kept = spreads * sharpness
        own = (chances * kept).sum(0) * residual
        second = (chances * (kept**2 * residual**2 + spreads * (1 - kept))).sum(0)
        # A sandwich over the features. Its bread is the mixture's curvature, and not EM's.
        pull = (precision * residual) ** 2
        curvature = precision + pull - (chances * sharpness**2).sum(0) * residual**2
        bread = (x * curvature.clip(0)[:, None]) @ x.mT + ridge
        errors = np.sqrt((np.linalg.inv(bread) @ x) ** 2 @ pull[..., None])[..., 0]
        whole, units = np.zeros((2, *sets.shape)), self._unit[causes, None] / self._unit[used]
        for part, found in zip(whole, (weights[:, 0], errors), strict=True):
            np.put_along_axis(part, used, found * units, 1)
        density = (_SPREADS @ shares[..., 0]) ** 2 / (_SPREADS**2 @ shares[..., 0])
        more = residual, noise, own, (second - own**2).clip(0)
        return Regression(whole[0], whole[1], np.log(total), density, *more)

    def promise(self, fit: Regression) -> np.ndarray:
        """Return (sets, d): about how well each shift would explain what `fit` leaves."""
        left = np.tanh(fit.residual / np.sqrt(fit.noise + _SPREADS[1] ** 2))
        x = np.tanh(self._believed)
        return np.abs(left @ x.T) / np.sqrt(left**2 @ x.T**2 + 1e-12)

    def pair(self, whole: Regression, cause: int, effect: int) -> Profiles:
        """Return (2, features): a `cause` less its other effects in `whole`, and the `effect`."""
        weight = whole.weights[cause, effect] * self._unit[effect] / self._unit[cause]
        values = whole.residual[cause] + weight * self._believed[effect]
        variance = whole.noise[cause] - weight**2 * self._doubt[effect]
        theirs = self.shifts.take(effect)
        return Profiles(
            np.array([values, theirs.values]), np.array([variance.clip(1e-6), theirs.variance])
        )
