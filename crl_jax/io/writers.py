"""Tables and graphs on disk, in which users' text stays text."""

import csv
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?$)[=+\-@\t\r]")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def xml_text(text: object) -> str:
    """Spell out the control characters that XML has no way to hold."""
    return _NOT_XML.sub(lambda found: repr(found[0])[1:-1], str(text))


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    text = {name: frame[name].map(_inert) for name in frame if frame[name].dtype.kind == "O"}
    frame = frame.assign(**text).rename(columns=_inert)
    frame.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC)


def write_columns(
    path: Path, leading: Mapping[str, np.ndarray | None], values: np.ndarray, names: list[str]
) -> None:
    """Write `values` (rows, names) after those of the `leading` columns (rows,) that are given."""
    frame = pd.DataFrame(values, columns=names)
    for name, column in reversed(list(leading.items())):
        if column is not None:
            # Latents are named after labels, which can be anything.
            while name in frame:
                name += "_"
            frame.insert(0, name, column)
    write_csv(path, frame)


def _finite(value: Any) -> Any:
    """Return `value` with None for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value


def write_json(path: Path, document: dict[str, Any]) -> None:
    text = json.dumps(_finite(document), indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", "utf-8")


def edge_table(graph: nx.DiGraph) -> pd.DataFrame:
    rows = [{"source": a, "target": b, **values} for a, b, values in graph.edges(data=True)]
    names = "source", "target", "weight", "score", "stability", "low", "high", "evidence"
    return pd.DataFrame(rows, columns=names)


def write_graphml(path: Path, graph: nx.DiGraph) -> None:
    nx.write_graphml(nx.relabel_nodes(graph, xml_text), path)
