"""The front door: a scikit-learn transformer."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import jax
import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import _check_feature_names_in

from crl_jax.config import Config, with_settings
from crl_jax.data.environments import Label
from crl_jax.data.given import Given
from crl_jax.data.known_edges import Pair
from crl_jax.data.names import are_text
from crl_jax.fitting.adaptation import adapt
from crl_jax.fitting.pipeline import fit_steps
from crl_jax.fitting.prepare import prepare, seed_of
from crl_jax.fitting.scheduler import Steps, run_alone
from crl_jax.model.generative import Model
from crl_jax.model.pure import Transform
from crl_jax.model.sampling import sample
from crl_jax.model.treatment import Asked, Treatment, treatment_of
from crl_jax.recipes import Recipe, find_recipe
from crl_jax.store import pickles
from crl_jax.support.arguments import check_integer
from crl_jax.support.threads import blas_threads

if TYPE_CHECKING:
    import flax.linen as nn
    import networkx as nx
    import pandas as pd
    from flax import nnx

    from crl_jax.nn import Pretrained

    Module = nn.Module | nnx.Module | Pretrained

Seed = int | jax.Array | np.random.RandomState | np.random.Generator | None


class CausalRepresentation(TransformerMixin, BaseEstimator):
    """Latent causal variables and their graph, from a control and several interventions.

    Latents have mean 0 and variance 1 in the control. Each has the sign by which its own
    interventions raise it, on average.

    Args:
        method: "hybrid", "contrastive" (the paper's), "vae", "linear", or a `Recipe`.
        control: The control's label, or labels to pool: a list, or a pattern such as "NT*". Any of
            those that clearly differs becomes an intervention. None takes the label 0.
        intervention: "perfect" or "imperfect". It is an assumption that the data cannot confirm.
        mechanisms: "linear" is the paper's model. "nonlinear" allows curves and any law of noise.
            "auto" starts from the first, and moves to the second only on held-out evidence.
        max_targets: The most latents that one intervention may hit. "auto" sets no limit.
        separator: The text that joins interventions in a label, such as "+" for "A+B".
        required_edges, forbidden_edges: Pairs of intervention labels, cause first.
        n_latents: "auto" finds which interventions share a target and which do nothing.
        n_context: Latents that no intervention touches.
        normalize: None, "log" for log(1 + x), or "counts" for raw counts, with their noise.
        encoder: "auto", "mlp", "conv", "keypoint", or a Flax module of linen or NNX from
            (rows, ...) to (rows, any width). A linear map to the latents is put after it. As a
            `crl_jax.nn.Pretrained` it gets the raw rows, and can be frozen.
        n_restarts: Networks to train. The best on held-out rows is kept.
        config: Everything else. `set_params(config__steps=500)` changes one field.
        random_state: On one CPU an integer or a JAX key gives one result. A NumPy generator is
            drawn from.

    Attributes:
        environments_: The interventions' labels, sorted.
        latent_names_: Each latent's name: its strongest interventions, joined by "+".
        targets_: Each intervention's column of `transform`, or None if it moves none. Of several,
            it is the strongest.
        target_matrix_: (interventions, d), true where an intervention hits a latent.
        effects_: A DataFrame with a row per intervention: `rows`, `effect` in standard deviations
            of the control, `q_value`, and the share of rows `responding`, NaN without a target.
            Their 95% intervals are `low` to `high`, and `responding_low` to `responding_high`.
        shifts_: A DataFrame, interventions by latents: the mean of its rows, with any escapers.
        guides_: With `genes`, a DataFrame with a row per guide: its `gene`, that gene's `change`,
            `low`, `high` and `q_value`, and its `agreement` with the gene's other guides.
        interactions_: With `separator`, a DataFrame with a row per combination: its `departure`
            from what its parts predict, a `q_value`, and the `latent` where it departs most.
        doses_: A DataFrame with a few rows per intervention that acts and came in several doses:
            the `response` at a `dose`, from `low` to `high`, and the `fitted` one. Each is a share
            of the effect at the highest dose. `half` and `slope` are those of Hill's curve.
        loadings_: A DataFrame, features by latents: a feature's mean change, after `normalize`,
            per standard deviation of the latent in the control. Without a graph, it is the change
            that the latent's own interventions make.
        adjacency_: (d, d), a DAG. [i, j] is the weight of the edge i -> j, 0 for none. That of a
            curved edge is its root mean square slope in the control, with its mean slope's sign.
        edges_: A DataFrame with a row per edge: `cause`, `effect`, `weight`, its 95% interval from
            `low` to `high`, `evidence` and `stability`. The evidence is "covariances", "shifts",
            "both" or "required". It is "undirected" for a related pair that is no edge.
        edge_scores_: (d, d), non-negative, without unit. A rejected edge keeps the score that it
            failed with, and the hybrid gives 0 to one against its causal order.
        edge_stability_: (d, d), the share of resamples and restarts that keep each edge.
        graph_: A `networkx.DiGraph` over `latent_names_`.
        diagnostics_: The verdict on the whole and on each claim, and the reasons.
        history_: The training log, an array per name.
    """

    def __init__(
        self,
        *,
        method: str | Recipe = "hybrid",
        control: Label | Sequence[Label] | None = None,
        intervention: str = "perfect",
        mechanisms: str = "auto",
        max_targets: int | Literal["auto"] = "auto",
        separator: str | None = None,
        required_edges: Sequence[Pair] | None = None,
        forbidden_edges: Sequence[Pair] | None = None,
        n_latents: int | Literal["auto"] = "auto",
        n_context: int | Literal["auto"] = "auto",
        normalize: str | None = None,
        encoder: "str | Module" = "auto",
        n_restarts: int = 1,
        config: Config | None = None,
        random_state: Seed = None,
    ) -> None:
        self.method = method
        self.control = control
        self.intervention = intervention
        self.mechanisms = mechanisms
        self.max_targets = max_targets
        self.separator = separator
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.n_latents = n_latents
        self.n_context = n_context
        self.normalize = normalize
        self.encoder = encoder
        self.n_restarts = n_restarts
        self.config = config
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        env: Any = None,
        covariates: Any = None,
        size: Any = None,
        layer: str | None = None,
        genes: Any = None,
    ) -> Self:
        """Fit to `X`: (rows, features), (rows, height, width, channels) or an AnnData.

        With an AnnData, `env`, `covariates` and `size` may be names of `obs` columns. Later calls
        on an AnnData fall back on those names. Columns that its `var` marks as guides or hashtags
        are left out. Values with a pandas index are matched to the rows of `X` by it.

        Args:
            y: Serves as `env` only when that is absent.
            env: (rows,), each row's environment, as strings or integers. Or a table (rows,
                interventions) of 0, 1 or a dose: a DataFrame, a sparse matrix, an AnnData, or the
                name of one in `obsm` or of a MuData's modality. A row of zeros is a control.
            covariates: A DataFrame of what to remove. Categorical and text columns are batches,
                and the others are numeric.
            size: (rows,), each row's total count, when `X` holds only some of the genes.
            layer: Of an AnnData, or "raw".
            genes: Maps each guide's label to its gene, or names such a column of `obs`.

        Raises:
            ValueError: For bad input.
            DivergenceError: If training diverged.
        """
        more = {"covariates": covariates, "size": size, "layer": layer, "genes": genes}
        with blas_threads(X):
            task = prepare(X, y if env is None else env, self._arguments(), **more)
            return self._adopt(run_alone(fit_steps(task)))

    def fit_transform(self, X: Any, y: Any = None, **more: Any) -> Any:
        """Fit, and return the latents (rows, d) of the same rows. It takes what `fit` takes."""
        same = {name: more[name] for name in ("covariates", "size", "layer") if name in more}
        return self.fit(X, y, **more).transform(X, **same)

    def adapt(
        self,
        X: Any,
        env: Any = None,
        *,
        covariates: Any = None,
        size: Any = None,
        layer: str | None = None,
    ) -> Self:
        """Return a new model that also knows these batches and labels, and these features only.

        A batch is learned from its own control rows. Where no covariate names batches, all of `X`
        is one, which replaces the fit's. Features that are absent or dead are integrated out. The
        latents, the graph and the old interventions' effects stay as they are.
        """
        with blas_threads(X):
            return self._like(adapt(self._model, self._given(X, env, covariates, size, layer)))

    def _like(self, fitted: Model) -> Self:
        other = object.__new__(type(self))
        for name, value in vars(self).items():
            # `set_output` changes its dict in place.
            setattr(other, name, dict(value) if isinstance(value, dict) else value)
        return other._adopt(fitted)

    def _fit_steps(self, X: Any, env: Any, **more: Any) -> Steps[Self]:
        """The same fit, for a scheduler that trains the networks of many fits together."""
        return self._adopt((yield from fit_steps(prepare(X, env, self._arguments(), **more))))

    def _arguments(self) -> dict[str, Any]:
        # Not `get_params`, since a subclass may have more arguments or fewer.
        return {name: getattr(self, name) for name in CausalRepresentation._get_param_names()}

    def set_params(self, **params: Any) -> Self:
        """Set arguments. `config__NAME` sets a field of `config`, or a recipe's own weight."""
        nested = [name for name in params if name.startswith("config__")]
        settings = {name.removeprefix("config__"): params.pop(name) for name in nested}
        if settings:
            own = find_recipe(params.get("method", self.method)).weights
            params["config"] = with_settings(
                params.get("config", self.config) or Config(), settings, own
            )
        return super().set_params(**params)

    def _adopt(self, fitted: Model) -> Self:
        self._fitted, structure = fitted, fitted.structure
        self.environments_ = fitted.labels[1:]
        self.latent_names_ = fitted.latent_names()
        targets = [int(target) if target >= 0 else None for target in structure.targets]
        self.targets_ = dict(zip(self.environments_, targets, strict=True))
        self.adjacency_ = structure.adjacency
        self.edge_scores_ = structure.scores
        self.edge_stability_ = fitted.stability
        self.diagnostics_ = fitted.diagnostics
        self.history_ = fitted.history
        self.n_features_in_ = fitted.width
        self.__dict__.pop("feature_names_in_", None)
        if fitted.features is not None and are_text(fitted.features):
            self.feature_names_in_ = np.array(fitted.features, object)
        return self

    @property
    def _model(self) -> Model:
        if "_fitted" not in vars(self):
            raise NotFittedError("This model is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def _output(self) -> str:
        own = getattr(self, "_sklearn_output_config", {})
        return own.get("transform", get_config()["transform_output"])

    def _given(self, X: Any, env: Any, covariates: Any, size: Any, layer: str | None) -> Given:
        return Given(X, env, covariates, size, layer, self._model.width).opened(self._model.keys)

    @property
    def graph_(self) -> "nx.DiGraph":
        import networkx as nx

        from crl_jax.model.tables import edge_list

        names, graph = self._model.latent_names(), nx.DiGraph()
        graph.add_nodes_from(names)
        table = edge_list(self._model).set_index(["cause", "effect"])
        for i, j in np.argwhere(self.adjacency_):
            low, high, evidence = table.loc[(i, j), ["low", "high", "evidence"]]
            graph.add_edge(
                names[i],
                names[j],
                weight=float(self.adjacency_[i, j]),
                score=float(self.edge_scores_[i, j]),
                stability=float(self.edge_stability_[i, j]),
                low=float(low),
                high=float(high),
                evidence=evidence,
            )
        return graph

    @property
    def target_matrix_(self) -> np.ndarray:
        return self._model.structure.target_matrix

    @property
    def effects_(self) -> "pd.DataFrame":
        from crl_jax.model.tables import effects_table

        return effects_table(self._model)

    @property
    def edges_(self) -> "pd.DataFrame":
        from crl_jax.model.tables import edges_table

        return edges_table(self._model)

    @property
    def shifts_(self) -> "pd.DataFrame":
        from crl_jax.model.tables import shifts_table

        return shifts_table(self._model)

    @property
    def guides_(self) -> "pd.DataFrame":
        from crl_jax.model.tables import guides_table

        return guides_table(self._model)

    @property
    def interactions_(self) -> "pd.DataFrame":
        from crl_jax.model.tables import interactions_table

        return interactions_table(self._model)

    @property
    def doses_(self) -> "pd.DataFrame":
        from crl_jax.model.tables import doses_table

        return doses_table(self._model)

    @property
    def loadings_(self) -> "pd.DataFrame":
        from crl_jax.model.tables import loadings_table

        return loadings_table(self._model)

    def transform(
        self, X: Any, *, covariates: Any = None, size: Any = None, layer: str | None = None
    ) -> Any:
        """Return the latents (rows, d), NaN for a wild row. Named columns are matched by name.

        They are an array, unless scikit-learn's `set_output` or `set_config` asks for a DataFrame.
        """
        given = self._given(X, None, covariates, size, layer)
        latents = self._model.transform(given)
        if not (given.is_annotated and self._output == "pandas"):
            return latents
        import pandas as pd

        # scikit-learn names the columns, but takes an index only from a DataFrame.
        return pd.DataFrame(latents, given.row_names)

    def transform_function(self) -> Transform:
        """Return `transform` as a pure JAX function, for `jit`, `vmap` and `jacobian`.

        It is a pytree, and is called as `f(x, covariates=None, size=None)` on one raw row or many.
        """
        return Transform.of(self._model)

    def log_odds(
        self, X: Any, *, covariates: Any = None, size: Any = None, layer: str | None = None
    ) -> np.ndarray:
        """Return (rows, interventions): each of `environments_` against the control."""
        return self._model.log_odds(self._given(X, None, covariates, size, layer))

    def responded(
        self,
        X: Any,
        env: Any = None,
        *,
        covariates: Any = None,
        size: Any = None,
        layer: str | None = None,
    ) -> np.ndarray:
        """Return (rows,): the probability that each row's intervention took hold.

        It is 0 in the control and where no effect was found. It is NaN where it is unknown: in a
        wild row, a group that was set aside, or one that acts but has no target.
        """
        return self._model.latents_and_responses(self._given(X, env, covariates, size, layer))[1]

    def differential(
        self,
        X: Any,
        env: Any = None,
        *,
        covariates: Any = None,
        size: Any = None,
        layer: str | None = None,
        by: Any = None,
        replicates: Any = None,
    ) -> "pd.DataFrame":
        """Compare each intervention with the control, in each feature.

        Args:
            by: Compare within each of its levels, such as cell types. It is the name of a covariate
                or of an `obs` column, or a value for each row.
            replicates: Given likewise. Count those in which each change holds.

        Returns:
            A row for each `intervention` and `feature`: the `change`, its 95% interval from `low`
            to `high`, and a `q_value`. A change of counts is the log2 fold change of their mean,
            and any other is the difference of means after `normalize`. `by` adds `level`,
            `q_differs` and `only_here`, and `replicates` adds `replicates` and `holds_in`.
        """
        from crl_jax.model.differential import differential_table

        given = self._given(X, env, covariates, size, layer)
        return differential_table(self._model, given, by, replicates)

    def annotate(
        self,
        adata: Any,
        *,
        env: Any = None,
        covariates: Any = None,
        size: Any = None,
        layer: str | None = None,
    ) -> None:
        """Write the results into an AnnData.

        They go to `obsm["X_crl"]`, `varm["crl_loadings"]` and `uns["crl"]`, and where the labels
        are known, to `obs["crl_responded"]`.
        """
        from crl_jax.model.tables import annotate

        annotate(self._model, self._given(adata, env, covariates, size, layer))

    def inverse_transform(self, Z: Any) -> np.ndarray:
        """Decode latents (rows, d) into the units of X, with context latents at their mean."""
        return self._model.inverse_transform(Z)

    def _treatment(self, interventions: Asked) -> Treatment:
        treatment = treatment_of(self._model, interventions)
        if self._model.has_graph:
            treatment.warn_of_shared_latents()
        return treatment

    def predict_change(self, interventions: Asked) -> "pd.DataFrame":
        """Predict each feature's change under all of `interventions` at once.

        It uses the graph where one is claimed and the sum where none is, corrected by any
        combinations that were seen. A dict gives each intervention a dose.

        Returns:
            A row for each feature: the `change` in the units of `differential`, its 90% interval
            from `low` to `high`, and the `sum_of_parts`. `attrs["beyond"]` is true, with a warning,
            if the combination leads beyond the fitted rows.
        """
        from crl_jax.model.tables import prediction_table

        return prediction_table(self._model, self._treatment(interventions))

    def suggest(
        self,
        goal: Any = None,
        size: int | None = None,
        *,
        covariates: Any = None,
        totals: Any = None,
        layer: str | None = None,
    ) -> "pd.DataFrame":
        """Rank what to run next, the best first. Each row has its `interventions`, and `why`.

        Args:
            goal: Rows of a wanted state, as `transform` takes them. Sets of interventions are then
                ranked by the `distance` that they would leave, in standard deviations of the
                control, with its 90% interval from `low` to `high`. Without it, experiments are
                ranked by the wrong entries of the graph that each `settles`, with so many `rows`.
            size: The most interventions in a set. None is 2.
            totals: What `transform` takes as `size`.
        """
        from crl_jax.model.suggestions import suggestions

        return suggestions(self._model, self._given(goal, None, covariates, totals, layer), size)

    def sample(
        self, n: int, interventions: Asked | None = None, random_state: Seed = None
    ) -> "np.ndarray | pd.DataFrame":
        """Generate `n` rows of X under all of `interventions` at once. None gives the control.

        Counts come with their noise, and other rows without. A row escapes an intervention as
        often as the fitted ones did. A table's mean changes as `predict_change` has it, with the
        same warnings. With `separator`, "A+B" may be a combination that was never seen.

        Returns:
            An array, or a DataFrame with the features' names: of the library that scikit-learn's
            `set_output` or `set_config` asks for, or else of pandas after a fit on an AnnData.
        """
        check_integer("n", n, 1)
        model, drawn_from = self._model, isinstance(random_state, np.random.Generator)
        treatment = self._treatment(() if interventions is None else interventions)
        rows = sample(model, n, treatment, random_state if drawn_from else seed_of(random_state))
        if rows.ndim > 2 or (model.keys is None and self._output == "default"):
            return rows
        from crl_jax.model.tables import samples_table

        return samples_table(model, rows, self._output)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`. `input_features` must be the fit's."""
        names = self._model.latent_names()
        _check_feature_names_in(self, input_features, generate_names=False)
        return np.array(names, object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and the arguments it was fitted with, atomically. `load` reads it."""
        from crl_jax.store.file import write_model

        write_model(path, self._model)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "encoder" in state:
            state["encoder"] = pickles.pack_encoder(state["encoder"])
        return state | ({"_fitted": pickles.pack(self._fitted)} if "_fitted" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An argument that is newer than the pickle takes its default.
        super().__setstate__(CausalRepresentation().get_params() | state)
        self.encoder = pickles.unpack_encoder(self.encoder)
        if "_fitted" in state:
            self._fitted = pickles.unpack(state["_fitted"], self._arguments())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def load(
    path: str | os.PathLike[str], *, method: Recipe | None = None, encoder: "Module | None" = None
) -> CausalRepresentation:
    """Read a model that `save` wrote. No code is run from the file.

    Args:
        method: The recipe that it was fitted with, if it was not a built-in one.
        encoder: The Flax module or `Pretrained` that it was fitted with, if any.
    """
    from crl_jax.store.file import read_model

    model = read_model(path, method, encoder)
    return CausalRepresentation(**model.arguments)._adopt(model)
