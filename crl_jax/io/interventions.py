"""A table of interventions, from the inputs' columns, or as an AnnData or a MuData holds it."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from scipy import sparse

from crl_jax.data import assignments
from crl_jax.data.assignments import Table
from crl_jax.io import columns
from crl_jax.io.part import Part


def _from_columns(part: Part, wanted: Sequence[str]) -> Part:
    if part.names is None or part.barcodes is not None:
        raise ValueError(
            f"--interventions names columns of a table, and {part.path} is none. With an AnnData "
            "or a MuData, name the entry of obsm or the modality with --env."
        )
    names = columns.pick_features(part.path, part.names, wanted)
    table = assignments.table_of(pd.DataFrame(part.values(names), columns=names))
    return replace(part, table=table, names=[name for name in part.names if name not in names])


def table_of(
    parts: Sequence[Part], wanted: Sequence[str] | None
) -> tuple[Table | None, list[Part]]:
    """Return the table of all parts, if they have one, and those without its `wanted` columns."""
    parts = [_from_columns(part, wanted) if wanted else part for part in parts]
    if not (tables := [part.table for part in parts if part.table]):
        return None, parts
    if bare := [part.path for part in parts if part.table is None]:
        raise ValueError(f"{bare[0]} has no table of interventions, and other inputs have one.")
    places = {name: j for j, name in enumerate(dict.fromkeys(n for t in tables for n in t.names))}
    spread = sparse.eye_array(len(places), format="csr")
    blocks = [own.doses @ spread[[places[name] for name in own.names]] for own in tables]
    return Table(sparse.vstack(blocks, format="csr"), list(places)), parts
