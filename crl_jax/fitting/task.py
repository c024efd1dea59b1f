"""What every method is given: the checked data and the user's choices."""

from dataclasses import dataclass
from functools import cached_property

import flax.linen as nn
import jax
import numpy as np

from crl_jax.architecture import Architecture
from crl_jax.config import Config, Plan, Problem, make_plan
from crl_jax.data.feed import Feed
from crl_jax.discover import evidence
from crl_jax.methods.base import Params
from crl_jax.programs import network_of

_MOST_IMAGES = 12_000
_PROBE_COMPONENTS = 24


@dataclass(frozen=True)
class Task:
    """One call of `fit`. `n_latents` and `n_context` are None where they are to be found."""

    feed: Feed
    method: str
    intervention: str
    n_latents: int | None
    n_context: int | None
    encoder: str | nn.Module
    n_restarts: int
    config: Config
    seed: int

    @property
    def interventions(self) -> int:
        return len(self.feed.train) - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.feed.scaler.shape

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1

    def design(self, latents: int) -> tuple[Architecture, Plan]:
        """Return the network and the training plan for a representation of this size."""
        custom = None if isinstance(self.encoder, str) else self.encoder
        name = self.encoder if isinstance(self.encoder, str) else "custom"
        rows = sum(map(len, self.feed.train))
        problem = Problem(self.interventions + 1, rows, self.shape, latents, name)
        plan = make_plan(self.config, self.method, problem)
        sizes = (self.shape, latents, self.interventions, plan.hidden, plan.decoder_hidden)
        return Architecture(self.method, name, *sizes, custom), plan

    def sample(self, groups: list[np.ndarray], values: int) -> np.ndarray:
        """Return (environments, rows, ...), equally many of each group: about `values` in all."""
        rows = values // (len(groups) * int(np.prod(self.shape)))
        return self.feed.sample(groups, min(max(rows, 32), max(map(len, groups))), [self.seed])

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """Each environment's rows, ascending. Of very many images, evenly spaced runs do."""
        pairs = zip(self.feed.train, self.feed.held, strict=True)
        groups = [np.sort(np.concatenate(pair)) for pair in pairs]
        if self.is_table:
            return groups
        strides = [max(round(len(rows) / _MOST_IMAGES), 1) for rows in groups]
        return [r[np.arange(len(r)) // 512 % s == 0] for r, s in zip(groups, strides, strict=True)]

    def represent(
        self, architecture: Architecture, params: Params
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Encode `groups`. Return each one's training rows and its held-out rows, (rows, k)."""
        rows, encode = np.concatenate(self.groups), network_of(architecture).encode
        h, params = np.empty((len(rows), architecture.latents), np.float32), jax.device_put(params)
        for places, x in self.feed.pieces(rows):
            h[places] = encode(params, x)
        held = np.isin(rows, np.concatenate(self.feed.held))
        ends = np.cumsum([len(group) for group in self.groups])[:-1]
        parts = list(zip(np.split(h, ends), np.split(held, ends), strict=True))
        return [h[~out] for h, out in parts], [h[out] for h, out in parts]

    @cached_property
    def visibly_active(self) -> np.ndarray:
        """(interventions,): true where an intervention shows in a table's principal components."""
        if not self.is_table:
            return np.zeros(self.interventions, bool)
        groups = [rows[:: -(-len(rows) // 2500)] for rows in self.groups]
        # Drawn with no regard to the labels, or the test would not hold its level.
        pooled = np.concatenate(groups)
        x = self.feed.take(pooled[:: -(-len(pooled) // 10_000)])
        basis = np.linalg.eigh(x.T @ x)[1][:, ::-1][:, :_PROBE_COMPONENTS]
        return evidence.differs([self.feed.take(rows) @ basis for rows in groups])
