"""What one fit works on: the checked data and the user's choices."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from crl_jax.analysis.effects import row_worth
from crl_jax.config import Config
from crl_jax.data.cleaning import Anomalies
from crl_jax.data.environments import Environments, Label
from crl_jax.data.fences import Fences
from crl_jax.data.known_edges import KnownEdges
from crl_jax.data.parts import Parts
from crl_jax.fitting.batching import on_accelerator
from crl_jax.fitting.budget import Budget
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.hooks import Hooks
from crl_jax.fitting.multiplexed import Multiplexed
from crl_jax.fitting.probe import FEW, Probe, probe_table
from crl_jax.infer.plan import Plan, first_plan, hybrid_defaults, make_plan
from crl_jax.methods.base import Params
from crl_jax.model.network import Network, network_of
from crl_jax.nn.pretrained import Pretrained
from crl_jax.recipes import Architecture, Problem, Recipe, is_built_in
from crl_jax.verdict.finding import ControlCheck

_MOST_IMAGES = 12_000
_MOST_IMAGE_LATENTS = 64
# Past this, the wider models' heads are too slow.
MOST_WIDENED = 128


@dataclass(frozen=True)
class Task:
    """One call of `fit`.

    Attributes:
        arguments: The estimator's.
        environments: All their rows but outliers and copies. The feed may serve only responders.
        keys: The names that were given in an AnnData, if X is one.
        leaks: Warnings about columns that give the label away.
        confounded: Warnings about interventions that the covariates hide.
        control: What the rows say of the control's labels.
        n_latents, n_context: None where they are to be found.
        parts: Of the labels, if some join several interventions.
        budget, hooks: Shared by the tasks that are made of this one.
        noise: (environments, features, features), if the features are a noisy table's factors.
        bent: Then, the share of their signal that lies in bends.
        genes: That of each guide, if the user gave them.
        multiplexed: If rows carry several interventions or doses, and not all are environments.
        joiner: If `env` was a table, what joins its columns in the label of a combination.
    """

    arguments: dict[str, Any]
    feed: Feed
    environments: Environments
    keys: dict[str, Any] | None
    leaks: list[str]
    confounded: list[str]
    control: ControlCheck
    fences: Fences | None
    anomalies: Anomalies
    recipe: Recipe
    n_latents: int | None
    n_context: int | None
    encoder: str | nn.Module
    config: Config
    seed: int
    known: KnownEdges
    parts: Parts | None
    budget: Budget
    hooks: Hooks
    noise: np.ndarray | None = None
    bent: float = 0.0
    genes: dict[Label, str] | None = None
    multiplexed: Multiplexed | None = None
    joiner: str | None = None

    @property
    def labels(self) -> list[Label]:
        return self.environments.labels

    def all_rows(self) -> np.ndarray:
        """Return the sorted rows of all environments."""
        return np.sort(np.concatenate(self.environments.rows))

    @property
    def n_restarts(self) -> int:
        """Without training there is nothing to restart."""
        return self.arguments["n_restarts"] if self.recipe.trains else 1

    @property
    def max_targets(self) -> int | None:
        return None if (most := self.arguments["max_targets"]) == "auto" else int(most)

    @property
    def has_own_networks(self) -> bool:
        """Whether the user chose the recipe or the encoder. No linear map takes their place."""
        return not (is_built_in(self.recipe) and self.arguments["encoder"] == "auto")

    @property
    def widens(self) -> bool:
        """Whether its networks can be trained under models wider than the paper's."""
        return self.recipe.widens and is_built_in(self.recipe)

    @property
    def is_mixed(self) -> bool:
        """Whether the rows of an environment carry other interventions that act."""
        return self.multiplexed is not None and self.multiplexed.mixed

    @property
    def cuts(self) -> bool:
        """Whether the interventions are declared perfect."""
        return self.arguments["intervention"] == "perfect"

    @property
    def allows_sets(self) -> bool:
        """Whether several targets are searched for. In images, error would pass for them."""
        return self.max_targets != 1 and (self.is_table or self.max_targets is not None)

    @property
    def noise_level(self) -> float | None:
        """The variance of each feature's noise in the control, if it is known."""
        return None if self.noise is None else float(self.noise[0, 0, 0])

    @property
    def has_own_code(self) -> bool:
        return not (isinstance(self.encoder, str) and is_built_in(self.recipe))

    @cached_property
    def encoder_feed(self) -> Feed:
        """Serves the rows to train on and to encode. A pretrained encoder needs them raw too."""
        return (
            self.feed.paired() if isinstance(self.arguments["encoder"], Pretrained) else self.feed
        )

    @property
    def training_rows(self) -> int:
        return sum(map(len, self.feed.train))

    @property
    def interventions(self) -> int:
        return len(self.feed.train) - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.feed.observation.shape

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1

    def design(self, latents: int, first: bool = False) -> tuple[Network, Plan]:
        """Return the network and the training plan for a representation of this size.

        Args:
            first: It starts at random, and is no repair.
        """
        recipe, custom = self.recipe, None if isinstance(self.encoder, str) else self.encoder
        encoder = self.encoder if isinstance(self.encoder, str) else "custom"
        problem = Problem(
            self.interventions + 1,
            self.training_rows,
            self.shape,
            latents,
            encoder,
            self.noise_level,
            on_accelerator(),
        )
        if first and is_built_in(recipe) and recipe.plan is hybrid_defaults:
            plan = first_plan(self.config, problem)
        else:
            plan = make_plan(self.config, recipe.plan(problem), recipe.weights, problem)
        sizes = (self.shape, latents, self.interventions, plan.hidden, plan.decoder_hidden)
        network = network_of(recipe.build, Architecture(recipe.name, encoder, *sizes, custom))
        if self.has_own_code:
            network.check(recipe)
        return network, plan

    def sample_training(self, values: int) -> np.ndarray:
        """Return (environments, rows, ...), equally many of each: about `values` in all."""
        groups = self.feed.train
        rows = values // (len(groups) * int(np.prod(self.shape)))
        return self.feed.sample(groups, min(max(rows, 32), max(map(len, groups))), [self.seed])

    def rows_of(self, environment: int, n: int) -> np.ndarray:
        """Return `n` training rows of one environment, (n, ...)."""
        return self.feed.sample([self.feed.train[environment]], n, [self.seed])[0]

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """Each environment's rows, ascending. Of very many images, evenly spaced runs do."""
        pairs = zip(self.feed.train, self.feed.held, strict=True)
        groups = [np.sort(np.concatenate(pair)) for pair in pairs]
        if self.is_table:
            return groups
        strides = [max(round(len(rows) / _MOST_IMAGES), 1) for rows in groups]
        return [r[np.arange(len(r)) // 512 % s == 0] for r, s in zip(groups, strides, strict=True)]

    def of_environments(self, chosen: np.ndarray) -> "Task":
        """Return this task on the `chosen` (environments,), whose labels are taken whole."""
        parts: Any = self.labels, self.environments.rows, self.feed.train, self.feed.held
        labels, rows, train, held = (list(compress(part, chosen)) for part in parts)
        environments = replace(self.environments, labels=labels, rows=rows)
        return replace(
            self, environments=environments, feed=self.feed.of_rows(train, held), parts=None
        )

    def encode(self, network: Network, params: Params) -> list[np.ndarray]:
        """Return the representation (rows, k) of each of `groups`."""
        rows, params = np.concatenate(self.groups), jax.device_put(params)
        h = np.empty((len(rows), network.architecture.latents), np.float32)
        for places, x in self.encoder_feed.pieces(rows):
            h[places] = network.encode(params, x)
        return np.split(h, np.cumsum([len(group) for group in self.groups])[:-1])

    def split(self, groups: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Split what `encode` gives into each one's training rows and its held-out rows."""
        parts = list(zip(groups, map(np.isin, self.groups, self.feed.held), strict=True))
        return [h[~out] for h, out in parts], [h[out] for h, out in parts]

    def row_worth(self, encoded: list[np.ndarray]) -> np.ndarray:
        """Return (environments,): what a row that `encode` gives is worth in independent ones."""
        rows = np.concatenate(self.groups)
        order = np.argsort(rows)
        places = self.environments.with_rows(self.groups).places(rows[order])
        return row_worth(np.concatenate(encoded)[order], *places)

    @property
    def room(self) -> int:
        """The most latents that the interventions can need."""
        if not self.is_table:
            return min(self.interventions, _MOST_IMAGE_LATENTS)
        many = self.interventions > FEW or self.noise is not None
        return self.probe.room if many and self.probe else self.interventions

    @cached_property
    def probe(self) -> Probe | None:
        """What a table's principal components show of each intervention, before any training."""
        return probe_table(self.feed, self.environments) if self.is_table else None
