"""Parquet: one file, or a folder of them whose subfolders may be named `column=value`."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from crl_jax.io.limits import check_bytes, check_cells
from crl_jax.io.part import Wanted, natural_order, reading
from crl_jax.io.table import Table, unnamed

SUFFIXES = (".parquet", ".parq", ".pq")
_DESCRIPTIONS = (".md", ".txt", ".json", ".yaml", ".yml")


def _data_files(folder: Path) -> list[Path]:
    """Return the files under `folder`, less descriptions and markers such as `_SUCCESS`."""
    return [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() not in _DESCRIPTIONS
        and not any(_is_hidden(name) for name in file.relative_to(folder).parts)
        and file.is_file()
    ]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_dataset(folder: Path) -> bool:
    """Tell a folder of Parquet files from one of images, which may hold a table about them."""
    if folder.suffix.lower() in SUFFIXES:
        return True
    if not any(name.lower().endswith(SUFFIXES) for *_, names in os.walk(folder) for name in names):
        return False
    marked = [file.suffix.lower() in SUFFIXES for file in _data_files(folder)]
    return 2 * sum(marked) > len(marked)


def _frame(path: Path, files: list[Path]) -> tuple[pd.DataFrame, list[Any]]:
    """Return all stored columns, and how pandas described its index."""
    import pyarrow as pa
    from pyarrow import dataset

    # Partitions are read as text, since a guess at their type would make "01" and "1" one label.
    keys = {
        name.partition("=")[0]: pa.string()
        for file in files
        for name in file.relative_to(path).parts[:-1]
        if "=" in name
    }
    where = {"source": [str(file.absolute()) for file in files], "format": "parquet"}
    with reading(path, "Parquet", pa.ArrowException):
        pieces = list(dataset.dataset(**where).get_fragments())
        rows = sum(piece.metadata.num_rows for piece in pieces)
        # By itself, pyarrow keeps only the columns of the first file, and in that file's types.
        schemas = [piece.physical_schema for piece in pieces]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    keys = {name: kind for name, kind in keys.items() if name not in schema.names}
    check_cells(path, rows, max(piece.metadata.num_columns for piece in pieces) + len(keys))
    with reading(path, "Parquet", pa.ArrowException):
        table = dataset.dataset(
            **where,
            schema=pa.schema([*schema, *keys.items()]),
            partitioning=dataset.partitioning(pa.schema(keys), flavor="hive"),
            partition_base_dir=str(path.absolute()),
        ).to_table()
        return table.to_pandas(), (schema.pandas_metadata or {}).get("index_columns", [])


def read_parquet(path: Path, wanted: Wanted) -> Table:
    """Read a table whose index is each row's number. A stored index becomes the row names."""
    files = sorted(_data_files(path), key=natural_order) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path} holds no Parquet files.")
    check_bytes(path, sum(file.stat().st_size for file in files))
    (frame, index), row_names = _frame(path, files), []
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    for level in index:
        if isinstance(level, dict):
            # Of a range, only the ends are stored.
            values, name = range(level["start"], level["stop"], level["step"]), level["name"]
            if name is not None and str(name) not in frame and len(values) == len(frame):
                frame[str(name)] = values
                row_names.append(str(name))
        elif level in frame:
            row_names.append(unnamed(list(frame)) if level.startswith("__index_") else level)
            frame.columns = [row_names[-1] if name == level else name for name in frame]
    frame.attrs = {"unit": "row"}
    return Table(frame, wanted.dialect.marks, row_names)
