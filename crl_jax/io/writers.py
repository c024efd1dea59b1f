"""Tables and graphs on disk, in which users' text stays text."""

import csv
import re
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


def write_latents(path: Path, z: np.ndarray, names: list[str], labels: np.ndarray | None) -> None:
    frame = pd.DataFrame(z.round(6), columns=names)
    if labels is not None:
        frame.insert(0, "environment", labels)
    write_csv(path, frame)


def edge_table(graph: nx.DiGraph) -> pd.DataFrame:
    rows = [{"source": a, "target": b, **values} for a, b, values in graph.edges(data=True)]
    return pd.DataFrame(rows, columns=["source", "target", "weight", "score", "stability"])


def write_graphml(path: Path, graph: nx.DiGraph) -> None:
    nx.write_graphml(nx.relabel_nodes(graph, xml_text), path)
