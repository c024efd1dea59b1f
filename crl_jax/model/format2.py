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


def migrate(old: Record) -> Record:
    summary, fences = old.get("summary"), old.get("fences")
    return old | {
        "observation": _observation(old["observation"]),
        "summary": summary and _summary(summary, old["observation"]),
        "fences": fences and fences | {"voids": False},
    }
