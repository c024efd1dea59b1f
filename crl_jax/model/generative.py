"""The generative model: environment → latents → observation. It holds nothing of the data."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from crl_jax.analysis.doses import Dose
from crl_jax.analysis.responders import responding, with_escapers
from crl_jax.data.assignments import Assignments
from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import Label, control_labels
from crl_jax.data.fences import Fences
from crl_jax.data.given import Given
from crl_jax.data.names import Name
from crl_jax.data.source import Source
from crl_jax.discover.combined import Combined
from crl_jax.discover.extended import Extended
from crl_jax.discover.structure import Structure
from crl_jax.methods.base import Params
from crl_jax.model.changes import Changes
from crl_jax.model.combinations import Combinations
from crl_jax.model.extent import PROBED, Extent, wild_rows
from crl_jax.model.membership import carried
from crl_jax.model.missing import Missing, without_features
from crl_jax.model.network import Network, network_of
from crl_jax.model.reach import Reach
from crl_jax.model.summary import Summary, name_latents
from crl_jax.observations.adjustment import Adjustment, adjusted
from crl_jax.observations.base import Observation
from crl_jax.observations.paired import Paired
from crl_jax.recipes import Architecture, Recipe
from crl_jax.verdict.diagnostics import Diagnostics
from crl_jax.verdict.finding import listed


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
        changes: Of a table's features. Earlier releases stored none.
        doses: The curve of each intervention that acts, and came in several.
        joiner: The `separator` of a fit on a table of interventions.
        missing: If it was adapted to fewer features. `features` and the loadings are of those.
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
    changes: Changes | None = None
    doses: Sequence[Dose] = ()
    joiner: str | None = None
    missing: Missing | None = None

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
    def separator(self) -> str | None:
        return self.joiner or self.arguments.get("separator")

    def assignments(self, env: Any, n_rows: int) -> Assignments:
        """Read `env` with the fit's control and separator."""
        return Assignments.of(env, self.arguments["control"], self.separator, n_rows)

    @property
    def controls(self) -> list[Label]:
        """The labels that are pooled as the control."""
        return (
            self.labels[:1] if (own := self.arguments["control"]) is None else control_labels(own)
        )

    @property
    def covariates(self) -> Covariates | None:
        found = self.adjustment and self.adjustment.covariates
        return found if found and found.columns else None

    @property
    def present(self) -> Any:
        """The places of its features among those of the fit."""
        return self.missing.present if self.missing else slice(None)

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """Of one of the user's rows."""
        return self.missing.present.shape if self.missing else self.observation.raw_shape

    @property
    def width(self) -> int:
        return int(np.prod(self.raw_shape))

    @property
    def live(self) -> np.ndarray:
        """(features,) of a table: true for those that are not known to be dead."""
        return (
            ~np.isin(self.missing.present, self.missing.lost)
            if self.missing
            else np.ones(self.width, bool)
        )

    def unheard_of(self, rows: int, controls: int = 0) -> np.ndarray:
        """Return (features,) of a table: true for those that are dead if constant in such rows."""
        if self.extent and self.extent.ties is not None:
            return self.extent.unheard_of(rows, controls)[self.present]
        # An earlier release stored no ties. Its models answer as they did, until they are adapted.
        return (self.observation.columns.scale != 0)[self.present] & (controls > 0)  # type: ignore[attr-defined]

    def amount(self, label: Label, dose: Any) -> Any:
        """Return the share of the full effect of `label` that a `dose` has, or each of several."""
        curve = next((one for one in self.doses if one.label == label), None)
        return curve.amount(dose) if curve else 1.0 * (dose > 0)

    @property
    def has_graph(self) -> bool:
        return self.diagnostics.claims["graph"] != "failed"

    @property
    def has_programmes(self) -> bool:
        """Without a graph, a latent holds its interventions' downstream effects too."""
        return not (self.has_graph or self.structure.adjacency.any())

    def with_note(self, note: str) -> "Model":
        """Add to the verdict's reasons, which end with its assumption."""
        *reasons, assumption = self.diagnostics.reasons
        found = replace(self.diagnostics, reasons=[*reasons, note, assumption])
        return replace(self, diagnostics=found)

    def latent_names(self) -> list[str]:
        if self.summary:
            return list(self.summary.names)
        return name_latents(self.labels[1:], self.structure.targets, self.structure.d)

    def rows(self, given: Given) -> Source:
        """Return the checked rows, with their sizes. `given` has the keys of the fit already."""
        source = given.source(self.features)
        if source.shape[1:] != self.raw_shape:
            raise ValueError(
                f"X has rows of the shape {source.shape[1:]}, but the model was fitted on "
                f"{self.raw_shape}. Pass the same features."
            )
        if source.size is not None and not (
            self.summary and self.observation.normalize == "counts"
        ):
            raise ValueError("The model was fitted without size, so leave it out here too.")
        return source

    def widened(self, source: Source) -> Source:
        """Return `rows` with all the columns of the fit."""
        return self.missing.widened(source, self.observation) if self.missing else source  # type: ignore[arg-type]

    def source(self, given: Given) -> Source:
        """Return `rows` with their encoded covariates."""
        source = self.rows(given := given.with_keys(self.keys))
        if not self.covariates and Covariates.fit(given.frame(), source.shape[0]):
            raise ValueError("The model was fitted without covariates, so leave them out here too.")
        if self.adjustment:
            frame = given.frame() if self.covariates else None
            source.design = self.adjustment.covariates.design(frame, source.shape[0])
        return source

    def _without_dead(self, source: Source) -> "Model":
        """Return the model that does without the features that are dead in `source`."""
        if source.is_images or self.architecture.raw_shape or not self.network.decodes:
            return self
        dead, _ = source.constant_columns(among := self.live & self.unheard_of(source.shape[0]))
        # Where most are constant, the rows are copies of each other.
        if not 0 < len(dead) <= among.sum() / 2:
            return self
        model, kept = without_features(self, dead[:0], dead)
        warnings.warn(
            f"These features have one value in every row, unlike at the fit, and count as missing: "
            f"{listed([self.features[j] if self.features else j for j in dead.tolist()])}. The "
            f"latents keep a correlation of {kept.min():.2f} or more with what they would be.",
            stacklevel=1,
        )
        return model

    def represent(self, source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows' numbers and representation. Then warn, if they are unlike the fit's."""
        model = self._without_dead(source)
        return model._represent(model.widened(source))

    def _represent(self, source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
        return np.concatenate([finish(h) for _, h in self.represent(self.source(given))])

    def transform(self, given: Given) -> np.ndarray:
        return self._read(given, self.structure.latents)

    def _odds_of_head(self, found: Structure, h: np.ndarray) -> np.ndarray:
        """Return (rows, interventions), from a recipe's own head wherever that knows them."""
        if not isinstance(own := found.density, Combined | Extended):
            return self.network.log_odds(self.params, h).astype(float)
        odds = self._odds_of_head(own.parts, h)
        if isinstance(own, Combined):
            return odds @ own.members.T
        known = (own.source >= 0) & (own.source < odds.shape[1])
        return np.where(known, odds.take(own.source, 1, mode="wrap"), found.log_odds(h))

    def log_odds(self, given: Given) -> np.ndarray:
        if self.recipe.own_log_odds:
            return self._read(given, partial(self._odds_of_head, self.structure))
        odds, some = self._read(given, self.structure.log_odds), self.shares % 1 > 0
        odds[:, some] = with_escapers(odds[:, some], self.shares[some])
        return odds

    def latents_and_responses(self, given: Given) -> tuple[np.ndarray, np.ndarray]:
        """Return `transform` (rows, d), and the probability (rows,) that each row responded."""
        source, latents = self.source(given), []
        members, aside = carried(self, given.with_keys(self.keys).labels(), source.shape[0])
        escapes = np.ones(source.shape[0])
        for at, h in self.represent(source):
            latents.append(self.structure.latents(h))
            rows, own = members[at].nonzero()
            odds = self.structure.log_odds(h[rows], own)
            np.multiply.at(escapes, at[rows], 1 - responding(odds, self.shares[own]))
        z, unplaced = (
            np.concatenate(latents),
            self.summary.unplaced if self.summary else 0 * self.shares,
        )
        unknown = (aside | (members @ unplaced > 0)) & (
            members @ (self.structure.targets >= 0) == 0
        )
        return z, np.where(unknown | np.isnan(z[:, 0]), np.nan, 1 - escapes)

    def check_decodes(self, task: str = "generate data") -> None:
        if not self.network.decodes:
            raise ValueError(
                f"method={self.recipe.name!r} has no decoder, so it cannot {task}. "
                "Fit with method='hybrid'."
            )

    def inputs_of(self, h: np.ndarray) -> np.ndarray:
        """Decode `h` (rows, k) into what `observation` takes back."""
        self.check_decodes()
        return self.restored(self.network.decode(self.params, h))

    def restored(self, x: np.ndarray) -> np.ndarray:
        return self.adjustment.restore(x) if self.adjustment else x

    def inverse_transform(self, Z: object) -> np.ndarray:
        source, d = Given(Z).source(self.latent_names()), self.structure.d
        if source.shape[1:] != (d,):
            raise ValueError(f"Z must have the shape (rows, {d}), not {source.shape}.")
        h = self.structure.representation(source.read(0, source.shape[0]))
        return self.observation.inverse(self.inputs_of(h))[:, self.present]
