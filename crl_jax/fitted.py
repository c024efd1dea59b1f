"""A fitted model: everything that `transform` and `sample` need, and nothing of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from crl_jax.architecture import Architecture
from crl_jax.data.environments import Label, as_label
from crl_jax.data.feed import Scaler
from crl_jax.data.source import Source
from crl_jax.diagnostics import Diagnostics
from crl_jax.discover.structure import Structure
from crl_jax.methods.base import Params
from crl_jax.programs import network_of


@dataclass(frozen=True)
class Fitted:
    """The result of a fit.

    Attributes:
        labels: Of the environments, the control first.
        features: The columns' names, if they had any.
        stability: (d, d).
        history: The training log, an array (blocks,) per name.
    """

    architecture: Architecture
    params: Params
    scaler: Scaler
    structure: Structure
    labels: list[Label]
    features: list[str] | None
    stability: np.ndarray
    diagnostics: Diagnostics
    history: dict[str, np.ndarray]

    def latent_names(self) -> list[str]:
        """Name each latent after its interventions."""
        names: list[str] = []
        for j in range(self.structure.d):
            own = [str(self.labels[1 + e]) for e in np.flatnonzero(self.structure.targets == j)]
            name = "+".join(own) or f"latent_{j}"
            # Tables of latents have a column "environment" beside them.
            while name in (*names, "environment"):
                name += "_"
            names.append(name)
        return names

    def _read(self, X: object, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        source = Source(X, self.features)
        if source.shape[1:] != self.scaler.raw_shape:
            raise ValueError(
                f"X has rows of the shape {source.shape[1:]}, but the model was fitted on "
                f"{self.scaler.raw_shape}. Pass the same features."
            )
        encode = network_of(self.architecture).encode
        parts = (encode(self.params, self.scaler.forward(rows)) for rows in source.blocks())
        return np.concatenate([finish(h) for h in parts])

    def transform(self, X: object) -> np.ndarray:
        return self._read(X, self.structure.latents)

    def log_odds(self, X: object) -> np.ndarray:
        if self.architecture.method != "contrastive":
            return self._read(X, self.structure.mechanisms.log_odds)
        head = network_of(self.architecture).log_odds
        return self._read(X, lambda h: head(self.params, h).astype(float))

    def _decode(self, h: np.ndarray) -> np.ndarray:
        if not self.architecture.has_decoder:
            raise ValueError(
                f"method={self.architecture.method!r} has no decoder, so it cannot generate data. "
                "Fit with method='hybrid'."
            )
        return self.scaler.inverse(network_of(self.architecture).decode(self.params, h))

    def inverse_transform(self, Z: object) -> np.ndarray:
        source, d = Source(Z, self.latent_names()), self.structure.d
        if source.shape[1:] != (d,):
            raise ValueError(f"Z must have the shape (rows, {d}), not {source.shape}.")
        return self._decode(self.structure.representation(source.read(0, source.shape[0])))

    def sample(self, n: int, interventions: Sequence[Label], seed: int | None) -> np.ndarray:
        chosen: dict[int, int] = {}
        for label in map(as_label, interventions):
            if label not in self.labels:
                raise ValueError(f"Unknown intervention {label!r}. Choose from {self.labels[1:]}.")
            e = self.labels.index(label) - 1
            target = self.structure.targets[e] if e >= 0 else -1
            if target >= 0 and chosen.setdefault(target, e) != e:
                raise ValueError(
                    f"{self.labels[1 + chosen[target]]!r} and {label!r} act on the same latent, so "
                    "they cannot be combined. Choose one."
                )
        rng = np.random.default_rng(seed)
        return self._decode(self.structure.mechanisms.sample(rng, n, list(chosen.values())))
