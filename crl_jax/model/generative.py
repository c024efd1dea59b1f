"""The generative model: environment → latents → observation. It holds nothing of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crl_jax.data.environments import Label, as_label
from crl_jax.data.source import Source
from crl_jax.discover.structure import Structure
from crl_jax.latents.base import Latents
from crl_jax.methods.base import Params
from crl_jax.model.network import Network, network_of
from crl_jax.model.reach import Reach, draw_within_reach, round_trip
from crl_jax.observations.base import Observation
from crl_jax.recipes import Architecture, Recipe
from crl_jax.verdict.diagnostics import Diagnostics


@dataclass(frozen=True)
class Model:
    """The result of a fit.

    `latents` draws a representation, the network decodes it, and `observation` makes rows of that.

    Attributes:
        arguments: The estimator's, as they were at the fit.
        labels: Of the environments, the control first.
        reach: Where `sample` trusts the decoder. None is everywhere.
        features: The columns' names, if they had any.
        stability: (d, d).
        history: The training log, an array (blocks,) per name.
    """

    arguments: dict[str, Any]
    labels: list[Label]
    latents: Latents
    recipe: Recipe
    architecture: Architecture
    params: Params
    observation: Observation
    reach: Reach | None
    features: list[str] | None
    stability: np.ndarray
    diagnostics: Diagnostics
    history: dict[str, np.ndarray]

    @property
    def structure(self) -> Structure:
        return self.latents.structure

    @property
    def network(self) -> Network:
        return network_of(self.recipe.build, self.architecture)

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
        if source.shape[1:] != self.observation.raw_shape:
            raise ValueError(
                f"X has rows of the shape {source.shape[1:]}, but the model was fitted on "
                f"{self.observation.raw_shape}. Pass the same features."
            )
        encode = self.network.encode
        parts = (encode(self.params, self.observation.forward(rows)) for rows in source.blocks())
        return np.concatenate([finish(h) for h in parts])

    def transform(self, X: object) -> np.ndarray:
        return self._read(X, self.structure.latents)

    def log_odds(self, X: object) -> np.ndarray:
        if not self.recipe.own_log_odds:
            return self._read(X, self.latents.log_odds)
        head = self.network.log_odds
        return self._read(X, lambda h: head(self.params, h).astype(float))

    def _decode(self, h: np.ndarray) -> np.ndarray:
        if not self.network.decodes:
            raise ValueError(
                f"method={self.recipe.name!r} has no decoder, so it cannot generate data. "
                "Fit with method='hybrid'."
            )
        return self.observation.inverse(self.network.decode(self.params, h))

    def inverse_transform(self, Z: object) -> np.ndarray:
        source, d = Source(Z, self.latent_names()), self.structure.d
        if source.shape[1:] != (d,):
            raise ValueError(f"Z must have the shape (rows, {d}), not {source.shape}.")
        return self._decode(self.structure.representation(source.read(0, source.shape[0])))

    def sample(self, n: int, interventions: Sequence[Label], seed: Any) -> np.ndarray:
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
        rng, applied = np.random.default_rng(seed), list(chosen.values())
        if self.reach is None:
            return self._decode(self.latents.sample(rng, n, applied))

        def draw(rows: int) -> tuple[np.ndarray, np.ndarray]:
            h = self.latents.sample(rng, rows, applied)
            return round_trip(self.network, self.params, self.structure.unmixing, h)

        return self.observation.inverse(draw_within_reach(draw, n, self.reach))
