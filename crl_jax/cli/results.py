"""What `crl-jax fit` writes and prints."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crl_jax import __version__
from crl_jax.data.assignments import Table
from crl_jax.data.given import Given
from crl_jax.estimator import CausalRepresentation
from crl_jax.io import writers

# Files appear in the order of their names, and summary.json must be the last.
FILES = (
    "latents.csv", "responders.csv", "effects.csv", "edges.csv", "related.csv", "graph.graphml",
    "summary.json", "model.safetensors", "report.html",
)  # fmt: skip
LOADINGS, INTERACTIONS, ANNOTATED = "loadings.csv", "interactions.csv", "annotated.h5ad"
GUIDES, DOSES = "guides.csv", "doses.csv"


def _effects(model: CausalRepresentation) -> pd.DataFrame:
    """Return a row per intervention, then one for each group that was set aside."""
    names, aside = model.latent_names_, model.diagnostics_.set_aside
    latent = ["" if j is None else names[j] for j in model.targets_.values()]
    table = model.effects_.astype(float)
    table.insert(4, "latent", latent)
    table = table.reindex([*model.environments_, *aside])
    return table.assign(rows=[*model.effects_["rows"], *aside.values()]).reset_index()


def _summary(model: CausalRepresentation, rows: int, edges: pd.DataFrame) -> dict[str, Any]:
    fitted = model._model
    keys, covariates = fitted.keys or {}, fitted.covariates.columns if fitted.covariates else []
    return {
        **asdict(model.diagnostics_),
        "method": model.method,
        "control": fitted.labels[0],
        "controls": fitted.controls,
        "rows": rows,
        "features": fitted.features,
        "covariates": {c["name"]: "batch" if "levels" in c else "numeric" for c in covariates},
        "size": keys.get("size"),
        "layer": keys.get("layer"),
        "n_latents": len(model.latent_names_),
        "latent_names": model.latent_names_,
        "targets": model.targets_,
        "target_sets": {
            label: np.flatnonzero(hits).tolist()
            for label, hits in zip(model.environments_, model.target_matrix_, strict=True)
        },
        "edges": edges.to_dict("records"),
        "seed": model.random_state,
        "crl_jax": __version__,
    }


def write_results(
    model: CausalRepresentation,
    given: Given,
    barcodes: np.ndarray | None,
    paths: Mapping[str, Path],
) -> None:
    """Write `FILES`, and the other tables that have a path, for the rows of the fit."""
    from crl_jax.report.page import render_report

    (z, responded), graph = model._model.latents_and_responses(given), model.graph_
    labels = given.env
    if isinstance(labels, Table):
        labels = model._model.assignments(labels, len(z)).labels()
    edges, leading = writers.edge_table(graph), {"barcode": barcodes, "environment": labels}
    writers.write_columns(paths["latents.csv"], leading, z.round(6), model.latent_names_)
    writers.write_columns(paths["responders.csv"], leading, responded.round(6), ["responded"])
    writers.write_csv(paths["effects.csv"], _effects(model))
    if LOADINGS in paths:
        table = model.loadings_
        features = {"feature": table.index.to_numpy()}
        writers.write_columns(paths[LOADINGS], features, table.to_numpy(float), list(table))
    if INTERACTIONS in paths:
        none = pd.DataFrame(columns=["combination", "departure", "q_value", "latent"])
        found = model.interactions_.reset_index() if model._model.combinations else none
        writers.write_csv(paths[INTERACTIONS], found)
    writers.write_csv(paths["edges.csv"], edges)
    related = model.edges_.query("evidence == 'undirected'").drop(columns="evidence")
    related = related.rename(columns={"cause": "first", "effect": "second"})
    writers.write_csv(paths["related.csv"], related)
    if DOSES in paths:
        writers.write_csv(paths[DOSES], model.doses_)
    if GUIDES in paths:
        writers.write_csv(paths[GUIDES], model.guides_.reset_index())
    writers.write_graphml(paths["graph.graphml"], graph)
    writers.write_json(paths["summary.json"], _summary(model, len(z), edges))
    model.save(paths["model.safetensors"])
    paths["report.html"].write_text(render_report(model, given.X, given.env, z, responded), "utf-8")


def print_results(model: CausalRepresentation, folder: Path) -> None:
    found, graph = model.diagnostics_, model.graph_
    print(f"Verdict: {found.verdict}", *(f"  - {reason}" for reason in found.reasons), sep="\n")
    print("Claims:", ", ".join(f"{claim} {verdict}" for claim, verdict in found.claims.items()))
    if len(pooled := model._model.controls) > 1:
        print("Pooled as the control:", ", ".join(map(str, pooled)))
    if found.set_aside:
        print(f"Groups set aside for too few rows: {len(found.set_aside):,}. See effects.csv")
    print(f"{len(graph)} latents and {graph.size()} edges. See {folder / 'report.html'}")
