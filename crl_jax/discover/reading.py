"""What a read-out is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from crl_jax.config import Config
from crl_jax.discover.moments import Moments, unit
from crl_jax.discover.precision import Precision


@dataclass(frozen=True)
class Reading:
    """A trained network's representation of the rows, and the user's choices.

    Attributes:
        groups: The representation (rows, k) of each environment, the control first.
        moments: Of `groups`.
        params: The trained parameters.
        active: (interventions,), false for those that show no effect. None has all active.
        n_latents: None where it is to be found.
        intervention: "perfect" or "imperfect".
        signal: (k, k), the share of the whitened representation that is not error, if known.
        precision: By which `moments` allow for dependent rows and for depth, if they do.
    """

    groups: Sequence[np.ndarray]
    moments: Moments
    params: Any = None
    active: np.ndarray | None = None
    n_latents: int | None = None
    intervention: str = "perfect"
    config: Config = field(default_factory=Config)
    signal: np.ndarray | None = None
    precision: Precision | None = None

    def of_rows(self, groups: Sequence[np.ndarray]) -> "Reading":
        """Return the same reading of other rows."""
        return replace(self, groups=groups, moments=Moments.of(groups), precision=None)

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
