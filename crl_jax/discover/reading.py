"""What a read-out is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from crl_jax.config import Config
from crl_jax.infer.moments import Moments, unit


@dataclass(frozen=True)
class Reading:
    """A trained network's representation of its training rows, and the user's choices.

    Attributes:
        groups: The representation (rows, k) of each environment, the control first.
        moments: Of `groups`.
        params: The trained parameters.
        active: (interventions,), false for those that show no effect. None has all active.
        n_latents: None where it is to be found.
        intervention: "perfect" or "imperfect".
        signal: (k, k), the share of the whitened representation that is not error, if known.
        error: (environments, k, k), the covariance of the representation's error, if known.
        faint: (interventions,), true for those that may act, but are not surely `active`.
        mechanisms, max_targets: As the estimator's, with None for no limit.
        parts: (interventions, parts), true where a label holds a part, if labels have several.
    """

    groups: Sequence[np.ndarray]
    moments: Moments
    params: Any = None
    active: np.ndarray | None = None
    n_latents: int | None = None
    intervention: str = "perfect"
    config: Config = field(default_factory=Config)
    signal: np.ndarray | None = None
    error: np.ndarray | None = None
    faint: np.ndarray | None = None
    mechanisms: str = "auto"
    max_targets: int | None = None
    parts: np.ndarray | None = None

    @property
    def believed(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks (interventions,) of those that surely act, and of those and the `faint` ones."""
        active = np.ones(len(self.moments.size) - 1, bool) if self.active is None else self.active
        return active, active if self.faint is None else active | self.faint

    def of_rows(self, groups: Sequence[np.ndarray]) -> "Reading":
        """Return the same reading of other rows."""
        return replace(self, groups=groups, moments=Moments.of(groups))

    def with_signal(self, signal: np.ndarray) -> "Reading":
        """Take the error that `signal` (k, k) leaves to be the same in all environments."""
        error = self.colouring @ (np.eye(len(signal)) - signal) @ self.colouring
        return replace(self, signal=signal, error=np.broadcast_to(error, self.moments.cov.shape))

    @cached_property
    def whitener(self) -> np.ndarray:
        return self.moments.whitener()

    @cached_property
    def colouring(self) -> np.ndarray:
        """(k, k), the inverse of `whitener`."""
        return np.linalg.inv(self.whitener)

    def whitened(self, maps: np.ndarray) -> np.ndarray:
        """Restate linear `maps` (m, k) of the representation as maps of the whitened one."""
        return maps @ self.colouring

    def signal_of(self, maps: np.ndarray) -> np.ndarray | None:
        """Return the share of signal (m,) in each of the linear `maps` (m, k), if it is known."""
        white = unit(self.whitened(maps))
        return None if self.signal is None else (white @ self.signal * white).sum(1)
