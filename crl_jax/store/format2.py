"""From format 2 to format 3. Both are frozen, so this takes no name or number from other code."""

from typing import Any

import numpy as np

Record = dict[str, Any]


def _observation(old: Record) -> Record:
    if old["kind"] == "images":
        return old
    new = old | {"followers": None}
    if old["kind"] == "counts":
        noise = old["noise"] and old["noise"] | {"ceiling": np.full(len(old["mean"]), np.inf)}
        new |= {"depths": None, "rescales": False, "unit": 1.0, "noise": noise}
    return new


def _summary(old: Record, observation: Record) -> Record:
    if (values := old["loadings"]) is None:
        return old
    # Format 2 did not test them.
    return old | {
        "loadings": {"values": values, "clear": values != 0, "spread": np.abs(observation["scale"])}
    }


def _laws(values: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, Record]:
    """Turn curves through (laws, points) into a mean, a variance, and a law of the rest."""
    pairs = zip(scores, values, strict=True)
    low, mean, high = np.transpose([np.interp([-1, 0, 1], *pair) for pair in pairs])
    sd = (high - low)[:, None] / 2
    slopes = np.diff(scores) / np.diff(values) * sd
    laws = {
        "knots": (values[:, 1:-1] - mean[:, None]) / sd,
        "slopes": np.where(np.abs(slopes - 1).max(1, keepdims=True) < 1e-6, 1.0, slopes),
        "offset": 0 * mean,
        "rounding": 0 * mean + 1e-6,
    }
    return mean, sd[:, 0] ** 2, laws


def _structural(old: Record) -> Record:
    """Restate equations over a basis as an SCM. They took the representation to have no error."""
    equations, axes = old["equations"], old["coordinates"]
    weights, cuts = (
        equations["weights"],
        np.pad(equations["cuts"], ((1, 0), (0, 0)), constant_values=-1),
    )
    mean, variance, laws = _laws(equations["values"], equations["scores"])
    nodes = np.arange(k := cuts.shape[1])
    own, none = np.where(cuts < 0, nodes, cuts), np.zeros((*cuts.shape, k))
    curved = weights[1 + k :].any()
    interventions = {
        "hits": cuts >= 0,
        "kept": 0.0 * cuts,
        "mean": mean[own],
        "variance": variance[own],
        "share": np.ones(len(cuts)),
        "laws": {name: part[own] for name, part in laws.items()},
    }
    scm = {
        "adjacency": weights[1 : 1 + k],
        "mean": mean[nodes] + weights[0],
        "variance": variance[nodes],
        "curves": equations["basis"] | {"weights": weights[1:]} if curved else None,
        "laws": {name: part[nodes] for name, part in laws.items()},
        "interventions": interventions,
    }
    return {name: part for name, part in old.items() if name not in ("equations", "flexible")} | {
        "nodes": {name: axes[name] for name in ("origin", "unmixing")},
        "scm": scm,
        "proposal": {"mean": none[..., 0], "root": none, "gain": none, "spread": none + np.eye(k)},
    }


def _latents(old: Record) -> Record:
    if old["kind"] == "combined":
        return old | {"parts": _latents(old["parts"])}
    if old["kind"] == "noisy" and old.get("curves"):
        return old | {"curves": _structural(old["curves"])}
    return _structural(old) if old["kind"] == "nonlinear" else old


def migrate(old: Record) -> Record:
    summary, fences = old.get("summary"), old.get("fences")
    return old | {
        "latents": _latents(old["latents"]),
        "network": old["network"] | {"factors": 0},
        "observation": _observation(old["observation"]),
        "summary": summary and _summary(summary, old["observation"]),
        "fences": fences and fences | {"voids": False},
    }
