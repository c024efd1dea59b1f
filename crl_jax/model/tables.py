"""A model's results as DataFrames, and in an AnnData."""

from typing import Any

import numpy as np
import pandas as pd

from crl_jax.analysis.differential import REACH
from crl_jax.data.containers import refuse_container
from crl_jax.data.feature_types import Fitted, are_labels, measured
from crl_jax.data.given import Given, in_memory
from crl_jax.data.names import as_index, text, to_find
from crl_jax.model import prediction
from crl_jax.model.generative import Model
from crl_jax.model.prediction import Predictor
from crl_jax.model.summary import Edges, Summary
from crl_jax.model.treatment import Treatment


def _summary(model: Model, name: str) -> Summary:
    if model.summary is None:
        raise AttributeError(f"This model was stored without {name}. Fit it again to get them.")
    return model.summary


def _interventions(model: Model) -> pd.Index:
    return pd.Index(model.labels[1:], name="intervention")


def _features(model: Model) -> pd.Index:
    index = as_index(model.features) if model.features else pd.RangeIndex(model.width)
    return index.rename("feature") if index.nlevels == 1 else index


def effects_table(model: Model) -> pd.DataFrame:
    found = _summary(model, "effects_")
    columns = {name: getattr(found, name) for name in ("rows", "effect", "q_value", "responding")}
    if found.intervals is not None:
        names = "low", "high", "responding_low", "responding_high"
        columns |= dict(zip(names, found.intervals.T, strict=True))
    return pd.DataFrame(columns, _interventions(model))


def shifts_table(model: Model) -> pd.DataFrame:
    if (shifts := _summary(model, "shifts_").shifts) is None:
        raise AttributeError("This model was stored without shifts_. Fit it again to get them.")
    return pd.DataFrame(shifts, _interventions(model), model.latent_names(), copy=True)


def guides_table(model: Model) -> pd.DataFrame:
    if (guides := _summary(model, "guides_").guides) is None:
        raise AttributeError("Only a model that was fitted with genes= has guides_.")
    return pd.DataFrame(guides._asdict(), _interventions(model)).query("gene != ''")


def edge_list(model: Model) -> pd.DataFrame:
    """Return `edges_`, with the latents by their numbers."""
    weights, found = model.structure.adjacency, model.summary and model.summary.edges
    if not found:
        # Earlier releases read every graph from covariances, and stored no errors.
        unknown = np.full(weights.shape, np.nan)
        found = Edges(weights != 0, unknown == 0, 0 * weights, unknown, model.stability)
    kinds = np.array(["required", "covariances", "shifts", "both", "undirected"], object)
    kind = np.where(weights, found.by_covariances + 2 * found.by_shifts, 4)
    weights = np.where((weights != 0) | (weights.T != 0), weights, found.related)
    at = np.nonzero(weights)
    weight, reach = weights[at], REACH * found.errors[at]
    columns = {"cause": at[0], "effect": at[1], "weight": weight}
    columns |= {"low": weight - reach, "high": weight + reach, "evidence": kinds[kind[at]]}
    table = pd.DataFrame(columns | {"stability": found.stability[at]})
    order = np.lexsort((-np.abs(weight), -found.stability[at], kind[at] == 4))
    return table.iloc[order].reset_index(drop=True)


def edges_table(model: Model) -> pd.DataFrame:
    table, names = edge_list(model), np.array(model.latent_names(), object)
    return table.assign(cause=names[table["cause"]], effect=names[table["effect"]])


def loadings_table(model: Model) -> pd.DataFrame:
    if (loadings := _summary(model, "loadings_").loadings) is None:
        raise AttributeError("Only a model of a table has loadings_.")
    return pd.DataFrame(loadings.values, _features(model), model.latent_names(), copy=True)


def prediction_table(model: Model, treatment: Treatment) -> pd.DataFrame:
    if model.changes is None:
        model.check_decodes()
        raise ValueError(
            "This model was stored without the changes that predictions need. Fit it again."
            if model.architecture.is_table
            else "predict_change is for the features of a table. For images, use sample."
        )
    found = (predictor := Predictor(model)).predict(treatment)
    reach = prediction.REACH * np.sqrt(found.variance)
    columns = {"change": found.change, "low": found.change - reach, "high": found.change + reach}
    table = pd.DataFrame(columns | {"sum_of_parts": found.parts.sum(0)}).iloc[model.present]
    table = table.set_axis(_features(model))
    table.attrs["beyond"] = predictor.warn(treatment)
    if rule := model.changes.adding:
        table.attrs |= {"held_out_error": rule.error, "held_out_error_of_sum": rule.error_of_sum}
    return table


def interactions_table(model: Model) -> pd.DataFrame:
    if (found := model.combinations) is None:
        raise AttributeError("Only a model of labels that a separator splits has interactions_.")
    latent = np.array([*model.latent_names(), ""], object)[found.latent]
    columns = {"departure": found.departure, "q_value": found.q_value, "latent": latent}
    return pd.DataFrame(columns, pd.Index(found.labels, name="combination"))


def doses_table(model: Model) -> pd.DataFrame:
    names = ["intervention", "dose", "rows", "response", "low", "high", "fitted", "half", "slope"]
    points = [
        (
            one.label,
            dose,
            rows,
            y,
            y - REACH * error,
            y + REACH * error,
            one.amount(dose),
            one.half,
            one.slope,
        )
        for one in model.doses
        for dose, rows, y, error in zip(one.dose, one.rows, one.response, one.error, strict=True)
    ]
    return pd.DataFrame(points, columns=names)


def samples_table(model: Model, rows: np.ndarray, library: str) -> Any:
    """Return `rows` (rows, features) as a DataFrame of "pandas" or of "polars"."""
    if library != "polars":
        return pd.DataFrame(rows, columns=as_index(model.features) if model.features else None)
    import polars as pl

    names = list(map(text, model.features or ()))
    if (twice := pd.Index(names).duplicated()).any():
        raise ValueError(
            f"Two features are named {names[twice.argmax()]!r}, which polars does not allow. Use "
            'set_output(transform="pandas").'
        )
    return pl.DataFrame(rows, schema=names or None, orient="row")


def _by_gene(model: Model, var: pd.DataFrame) -> np.ndarray:
    """Return the loadings (genes, d) in the order of `var`, with NaN for what was not fitted."""
    loadings, genes = loadings_table(model), list(map(text, var.index))
    kept = measured(genes, are_labels(var), Fitted(model.features, len(loadings)), "the AnnData")
    genes = [genes[j] for j in kept]
    if (names := to_find(model.features, genes)) not in (None, genes):
        loadings = loadings.set_axis(names)
        loadings = loadings[~loadings.index.duplicated()].reindex(genes)
    return loadings.set_axis(kept).reindex(range(len(var))).to_numpy()


def annotate(model: Model, given: Given) -> None:
    """Write the results into the AnnData `given.X`. Nothing is written if anything fails."""
    if not given.is_annotated:
        refuse_container(given.X, "X")
        raise ValueError(f"annotate needs an AnnData, not a {type(given.X).__name__}.")
    data, keys = given.X, model.keys or {}
    named = [*data.obs.columns, *data.obsm, *(() if given.whole is None else given.whole.mod)]
    if given.env is not None or keys.get("env") in named:
        latents, responded = model.latents_and_responses(given)
    else:
        latents, responded = model.transform(given), None
    if data.is_view and data.isbacked:
        # A view becomes a copy once it is written to, but anndata makes none of a backed one.
        data._init_as_actual(data.to_memory())
    write_into(data, model, latents, responded)


def write_into(data: Any, model: Model, latents: np.ndarray, responded: np.ndarray | None) -> None:
    """Write the model's results, `latents` (rows, d) and `responded` (rows,) into an AnnData."""
    names, found, targets = model.latent_names(), model.diagnostics, model.structure.targets
    notes: dict[str, Any] = {
        "latent_names": np.array(names, object),
        "adjacency": model.structure.adjacency.copy(),
        "target_matrix": model.structure.target_matrix,
        "verdict": found.verdict,
        "claims": dict(found.claims),
        "reasons": np.array(found.reasons, object),
        "reliability": np.array([found.reliability.get(name, np.nan) for name in names]),
    }
    if model.summary:
        effects = effects_table(model).assign(latent=np.array([*names, ""], object)[targets])
        notes["edges"] = (
            edges_table(model)
            .astype(dict.fromkeys(("cause", "effect", "evidence"), "category"))
            .rename(index=str)
        )
        notes["effects"] = effects.rename(index=str)
        data.varm["crl_loadings"] = _by_gene(model, in_memory(data.var))
    data.obsm["X_crl"], data.uns["crl"] = latents, notes
    if responded is not None:
        data.obs["crl_responded"] = responded
