"""A fit against the truth."""

import re
from typing import Any

import numpy as np

from crl_jax import metrics
from crl_jax.bench.dataset import Dataset
from crl_jax.discover.graph import ancestors
from crl_jax.estimator import CausalRepresentation

# Below the ceiling: the most that a solved world's MCC may lie, and the least for a wrong one.
_SOLVED, _WRONG = 0.03, 0.1


def wrong_targets(true: Any, found: Any, ours: Any, theirs: Any) -> Any:
    """Count the entries that differ between two target matrices, given their matched columns."""
    return true.sum() + found.sum() - 2 * (true[:, ours] & found[:, theirs]).sum()


def _of_ours(model: CausalRepresentation, data: Dataset, z: np.ndarray) -> dict[str, Any]:
    fitted, acts = np.array(model.environments_), data.target_matrix.sum(1) > 0
    true, found = data.target_matrix[fitted - 1], model.target_matrix_
    # An intervention that was set aside has all its targets wrong.
    wrong = wrong_targets(true, found, *metrics.match(data.test.z, z)) - true.sum()
    record: dict[str, Any] = {
        "verdict": model.diagnostics_.verdict,
        "reasons": model.diagnostics_.reasons,
        "wrong_targets": int(data.target_matrix.sum() + wrong),
    }
    if (idle := fitted[~acts[fitted - 1]]).size:
        record["false_discoveries"] = float((model.effects_.q_value[idle] < 0.05).mean())
    if data.responded is not None:
        chance = model.responded(data.rows.x, data.env, covariates=data.rows.covariates)
        chance, escaped = np.nan_to_num(chance), np.append(False, acts)[data.env] & ~data.responded
        if escaped.any() and data.responded.any():
            record["responders"] = metrics.area_under_curve(chance[data.responded], chance[escaped])
    return record


def score(model: Any, latents: Any, data: Dataset) -> dict[str, Any]:
    """Score the `latents` (rows, k) of the scored rows, and the model's graph if it has one."""
    # A row that is taken for an outlier has no latents, and counts as a miss.
    z, true = np.nan_to_num(np.asarray(latents, float), posinf=0, neginf=0), data.test.z
    record = {"latents": z.shape[-1], "mcc": metrics.mcc(true, z), "r2": metrics.r2(true, z)}
    if (found := getattr(model, "adjacency_", None)) is not None:
        if np.shape(found) != z.shape[1:] * 2:
            raise ValueError(f"adjacency_ is {np.shape(found)}, for {z.shape[1]} latents.")
        # Soft interventions identify the ancestors, and not which of them are parents.
        truth = ancestors(data.adjacency != 0) if data.soft else data.adjacency
        graph = ancestors(np.asarray(found) != 0) if data.soft else found
        scores = getattr(model, "edge_scores_", found)
        record |= metrics.evaluate(true, z, truth, graph, scores, 2 * len(truth))
    return record | (_of_ours(model, data, z) if isinstance(model, CausalRepresentation) else {})


def judge(record: dict[str, Any], data: Dataset, cause: str | None) -> dict[str, Any]:
    """Say whether a scored fit solves its world, is wrong, and has `cause` among its reasons."""
    # Under soft interventions a latent may hold its ancestors, so only their span is judged.
    gap = record["ceiling"] - (max(record["r2"], 0) ** 0.5 if data.soft else record["mcc"])
    errors = record.get("shd", np.count_nonzero(data.adjacency))
    found = {
        "solved": bool(gap <= _SOLVED and errors <= 1),
        "wrong": bool(gap > _WRONG or errors > len(data.adjacency) / 2),
    }
    if cause and "reasons" in record:
        # The note that a wider model was chosen has the right words, but blames nothing.
        blames = (reason for reason in record["reasons"] if "wider than the paper's" not in reason)
        found["named"] = record["verdict"] != "ok" and any(re.search(cause, r) for r in blames)
    return found
