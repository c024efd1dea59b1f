"""The generative model: environment → latents → observation. It holds nothing of the data."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crl_jax.analysis.responders import responding, with_escapers
from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import Label, control_labels, encode_labels
from crl_jax.data.fences import Fences
from crl_jax.data.given import Given
from crl_jax.data.names import Name
from crl_jax.data.source import Source
from crl_jax.discover.combined import Combined
from crl_jax.discover.structure import Structure
from crl_jax.methods.base import Params
from crl_jax.model.combinations import Combinations
from crl_jax.model.extent import PROBED, Extent, wild_rows
from crl_jax.model.network import Network, network_of
from crl_jax.model.reach import Reach, draw_within_reach, round_trip
from crl_jax.model.summary import Summary, name_latents
from crl_jax.model.treatment import Treatment, treatment_of
from crl_jax.observations.adjustment import Adjustment, adjusted
from crl_jax.observations.base import Observation
from crl_jax.observations.paired import Paired
from crl_jax.recipes import Architecture, Recipe
from crl_jax.verdict.diagnostics import Diagnostics


@dataclass(frozen=True)
class Model:
    """The result of a fit.

    The structure's density draws scores, the network decodes them, and `observation` makes rows.

    Attributes:
        arguments: The estimator's, as they were at the fit.
        labels: Of the environments, the control first.
        reach: Where `sample` trusts the decoder. None is everywhere.
        features: The columns' names, if they had any.
        stability: (d, d).
        history: The training log, an array (blocks,) per name.
        adjustment: For the covariates, if there were any.
        summary: None in a model of format 1.
        keys: If it was fitted on an AnnData, the names in it that were given.
        combinations: If some labels join several interventions.
        fences, extent: What the fitted rows were like. A model of format 1 has neither.
    """

    arguments: dict[str, Any]
    labels: list[Label]
    structure: Structure
    recipe: Recipe
    architecture: Architecture
    params: Params
    observation: Observation
    reach: Reach | None
    features: list[Name] | None
    stability: np.ndarray
    diagnostics: Diagnostics
    history: dict[str, np.ndarray]
    adjustment: Adjustment | None
    summary: Summary | None
    keys: dict[str, Any] | None
    combinations: Combinations | None = None
    fences: Fences | None = None
    extent: Extent | None = None

    @property
    def network(self) -> Network:
        return network_of(self.recipe.build, self.architecture)

    @property
    def shares(self) -> np.ndarray:
        """(interventions,): of each one's rows, the share that the model has respond."""
        if self.summary is None:
            return 1.0 * (self.structure.targets >= 0)
        return np.nan_to_num(self.summary.responding)

    @property
    def has_programmes(self) -> bool:
        """Without a graph, a latent holds its interventions' downstream effects too."""
        return self.diagnostics.claims["graph"] == "failed" and not self.structure.adjacency.any()

    def latent_names(self) -> list[str]:
        if self.summary:
            return list(self.summary.names)
        return name_latents(self.labels[1:], self.structure.targets, self.structure.d)

    def rows(self, given: Given) -> Source:
        """Return the checked rows, with their sizes. `given` has the keys of the fit already."""
        source = given.source(self.features)
        if source.shape[1:] != self.observation.raw_shape:
            raise ValueError(
                f"X has rows of the shape {source.shape[1:]}, but the model was fitted on "
                f"{self.observation.raw_shape}. Pass the same features."
            )
        if source.size is not None and not (
            self.summary and self.observation.normalize == "counts"
        ):
            raise ValueError("The model was fitted without size, so leave it out here too.")
        return source

    def source(self, given: Given) -> Source:
        """Return `rows` with their encoded covariates."""
        source = self.rows(given := given.with_keys(self.keys))
        if self.adjustment:
            source.design = self.adjustment.covariates.design(given.frame(), source.shape[0])
        elif Covariates.fit(given.frame(), source.shape[0]):
            raise ValueError("The model was fitted without covariates, so leave them out here too.")
        return source

    def _represent(self, source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows' numbers and representation. Then warn, if they are unlike the fit's."""
        fences, some = self.fences, []
        step = -(-source.shape[0] // PROBED[self.architecture.is_table])
        complaint, void = wild_rows(fences, source) if fences else (None, np.zeros(0, int))
        mended = fences.around(source) if fences else source
        served: Any = Paired(self.observation) if self.architecture.raw_shape else self.observation
        for at, x in adjusted(mended, served, self.adjustment):
            some.append(x[at % step == 0])
            yield (
                at,
                np.where(np.isin(at, void)[:, None], np.nan, self.network.encode(self.params, x)),
            )
        if self.extent and not complaint:
            complaint = self.extent.complaint(self.network, self.params, np.concatenate(some))
        if complaint:
            warnings.warn(complaint, stacklevel=1)

    def _read(self, given: Given, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.concatenate([finish(h) for _, h in self._represent(self.source(given))])

    def transform(self, given: Given) -> np.ndarray:
        return self._read(given, self.structure.latents)

    def log_odds(self, given: Given) -> np.ndarray:
        if self.recipe.own_log_odds:
            head = self.network.log_odds
            odds = self._read(given, lambda h: head(self.params, h).astype(float))
            density = self.structure.density
            return odds @ density.members.T if isinstance(density, Combined) else odds
        odds, some = self._read(given, self.structure.log_odds), self.shares % 1 > 0
        odds[:, some] = with_escapers(odds[:, some], self.shares[some])
        return odds

    def _interventions(self, env: Any, n_rows: int) -> np.ndarray:
        """Return (rows,): each one's intervention, -1 in the control and -2 if set aside."""
        if env is None:
            raise ValueError("Each row's environment is needed: pass env=.")
        labels, codes = encode_labels(env, n_rows)
        numbers = (
            dict.fromkeys(self.diagnostics.set_aside, -2)
            | dict.fromkeys(control_labels(self.arguments["control"]), -1)
            | {label: e - 1 for e, label in enumerate(self.labels)}
        )
        if unknown := [label for label in labels if label not in numbers]:
            raise ValueError(
                f"The environment {unknown[0]!r} was not seen at the fit. Leave its rows out, or "
                "use transform, which needs no labels."
            )
        return np.array([numbers[label] for label in labels])[codes]

    def latents_and_responses(self, given: Given) -> tuple[np.ndarray, np.ndarray]:
        """Return `transform` (rows, d), and the probability (rows,) that each row responded."""
        source, latents = self.source(given), []
        which = self._interventions(given.with_keys(self.keys).labels(), source.shape[0])
        found = np.where(which == -2, np.nan, 0.0)
        for at, h in self._represent(source):
            latents.append(self.structure.latents(h))
            own = which[at][treated := which[at] >= 0]
            odds = self.structure.log_odds(h[treated], own)
            found[at[treated]] = responding(odds, self.shares[own])
        z = np.concatenate(latents)
        unplaced = np.flatnonzero(self.summary.unplaced) if self.summary else np.zeros(0, int)
        return z, np.where(np.isin(which, unplaced) | np.isnan(z[:, 0]), np.nan, found)

    def inputs_of(self, h: np.ndarray) -> np.ndarray:
        """Decode `h` (rows, k) into what `observation` takes back."""
        if not self.network.decodes:
            raise ValueError(
                f"method={self.recipe.name!r} has no decoder, so it cannot generate data. "
                "Fit with method='hybrid'."
            )
        return self._restored(self.network.decode(self.params, h))

    def _restored(self, x: np.ndarray) -> np.ndarray:
        return self.adjustment.restore(x) if self.adjustment else x

    def inverse_transform(self, Z: object) -> np.ndarray:
        source, d = Given(Z).source(self.latent_names()), self.structure.d
        if source.shape[1:] != (d,):
            raise ValueError(f"Z must have the shape (rows, {d}), not {source.shape}.")
        h = self.structure.representation(source.read(0, source.shape[0]))
        return self.observation.inverse(self.inputs_of(h))

    def draw(self, rng: np.random.Generator, n: int, treatment: Treatment) -> np.ndarray:
        """Draw the representation (n, k). Each row may escape each of the interventions."""
        (applied, shares, _), sample = treatment, self.structure.density.sample
        if (shares == 1).all():
            return sample(rng, n, applied)
        responds = rng.random((n, len(applied))) < shares
        patterns, which = np.unique(responds, axis=0, return_inverse=True)
        h = np.empty((n, self.architecture.latents))
        for index, pattern in enumerate(patterns):
            rows = which.ravel() == index
            h[rows] = sample(rng, rows.sum(), np.array(applied)[pattern].tolist())
        return h

    def sample(self, n: int, interventions: Sequence[Label], seed: Any) -> np.ndarray:
        rng, applied = np.random.default_rng(seed), treatment_of(self, interventions)
        applied.warn()
        if self.reach is None:
            return self.observation.draw(rng, self.inputs_of(self.draw(rng, n, applied)))

        def draw(rows: int) -> tuple[np.ndarray, np.ndarray]:
            h = self.draw(rng, rows, applied)
            return round_trip(self.network, self.params, self.structure.unmixing, h)

        return self.observation.draw(rng, self._restored(draw_within_reach(draw, n, self.reach)))
