"""From the paths on a command line to rows and their labels."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from crl_jax.io import columns
from crl_jax.io.delimited import read_delimited
from crl_jax.io.image_folder import ImageFolder, align_folders
from crl_jax.io.limits import check_bytes, check_cells
from crl_jax.io.part import Part, Wanted, from_frame, from_matrix, reading, unzipped
from crl_jax.io.stack import Stack
from crl_jax.observations.base import Observation

_FEATURES_ONLY = Wanted()


def _read_text(path: Path, wanted: Wanted) -> Part:
    def text_columns(names: list[str]) -> list[str]:
        label, spelling = wanted.label_column(path, names), wanted.note_columns(path, names)
        return [*filter(None, [label]), *(spelling[name] for name in wanted.batches)]

    return from_frame(path, read_delimited(path, text_columns), wanted)


def _read_parquet(path: Path, wanted: Wanted) -> Part:
    from pyarrow import parquet

    with reading(path, "Parquet"):
        metadata = parquet.read_metadata(path)
    check_cells(path, metadata.num_rows, metadata.num_columns)
    with reading(path, "Parquet"):
        frame = pd.read_parquet(path)
    asked = (wanted.env, wanted.size, *wanted.covariates)
    if levels := [name for name in frame.index.names if name is not None and name in asked]:
        frame = frame.reset_index(levels)
    return from_frame(path, frame.rename(columns=str).set_axis(range(1, len(frame) + 1)), wanted)


def _read_npz(path: Path, wanted: Wanted) -> Part:
    with reading(path, "an npz file"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_bytes(path, size)
    with reading(path, "an npz file of plain arrays"), np.load(path) as archive:
        arrays = dict(archive)
    if wanted.layer in (None, "X"):
        only = next(iter(arrays)) if len(arrays) == 1 else "X"
        key = columns.find_name("X", list(arrays)) or only
    else:
        key = columns.require(path, wanted.layer or "", list(arrays), "--layer", "array")
    names = arrays.pop("features").astype(str).tolist() if "features" in arrays else None
    return from_matrix(path, arrays.pop(key, None), names, arrays, wanted)


def _read_annotated(path: Path, wanted: Wanted) -> Part:
    # anndata is slow to import.
    from crl_jax.io.annotated import read_annotated

    return read_annotated(path, wanted)


def _read_images(path: Path, wanted: Wanted) -> Part:
    folder = ImageFolder(path)
    if wanted.covariates or wanted.size or wanted.layer:
        raise ValueError(
            f"{path} is a folder of images, which has no covariates, size or layers. Put the "
            "images and their covariates into an npz file."
        )
    return Part(path, len(folder.files), None, None, lambda _: folder)


_READERS = {
    ".csv": _read_text,
    ".tsv": _read_text,
    ".txt": _read_text,
    ".parquet": _read_parquet,
    ".npz": _read_npz,
    ".h5ad": _read_annotated,
    ".zarr": _read_annotated,
}


def _format(path: Path) -> str | None:
    """Return the suffix that stands for the format, or None for a folder of images."""
    suffix = unzipped(path).suffix.lower()
    if not path.is_dir():
        return suffix
    marked = any((path / name).exists() for name in ("zarr.json", ".zgroup"))
    return ".zarr" if marked or suffix == ".zarr" else None


def is_annotated(path: Path) -> bool:
    return _format(path) in (".h5ad", ".zarr")


def has_layers(path: Path) -> bool:
    return is_annotated(path) or _format(path) == ".npz"


def read_part(path: Path, env: str | None, wanted: Wanted = _FEATURES_ONLY) -> Part:
    """Read a file or a folder. Its labels are in the column `env`, or in a usual one."""
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    reader = _read_images if (suffix := _format(path)) is None else _READERS.get(suffix)
    if reader is None:
        raise ValueError(f"{path} has an unknown format. Use {', '.join(_READERS)} or a folder.")
    check_bytes(path, path.stat().st_size)
    part = reader(path, replace(wanted, env=env))
    if not part.rows:
        raise ValueError(f"{path} has no rows.")
    return part


def barcodes_of(parts: Sequence[Part]) -> np.ndarray | None:
    """Return (rows,): the `obs_names`, if any part has them, and "" for the rows of the others."""
    if all(part.barcodes is None for part in parts):
        return None
    found = [np.full(p.rows, "", object) if p.barcodes is None else p.barcodes for p in parts]
    return np.concatenate(found)


def labels_of(parts: Sequence[Part]) -> np.ndarray | None:
    """Return each row's label as text: from a column, or else from the names of several files."""
    if all(part.labels is not None for part in parts):
        labels = np.concatenate([part.labels for part in parts])  # type: ignore[misc]
        columns.check_spellings(pd.unique(labels).tolist())
        return labels
    if len(parts) == 1:
        return None
    stems = [part.stem for part in parts]
    if twice := [stem for stem in stems if stems.count(stem) > 1]:
        raise ValueError(f"Two inputs are named {twice[0]!r}, and names are labels. Rename one.")
    return np.array(stems, object).repeat([part.rows for part in parts])


def _features(part: Part, wanted: Sequence[str] | None) -> list[str] | None:
    if part.names is None:
        return None
    # Genes may share a name. Taken whole and in order, they need not be told apart.
    if part.barcodes is not None and (wanted is None or list(wanted) == part.names):
        return part.names
    for name in part.notes if part.barcodes is None else ():
        if name in (wanted or ()) and name not in part.names:
            raise ValueError(
                f"{name!r} holds the labels, a covariate or the size, so it cannot also be a "
                "feature. Leave it out of one of the flags."
            )
    return columns.pick_features(part.path, part.names, wanted)


def rows_of(
    parts: Sequence[Part], features: Sequence[str] | None, fitted: Observation | None = None
) -> Stack:
    """Return the rows of all parts, with their columns matched by name."""
    first, arrays = parts[0], []
    if (names := _features(first, features)) is None and features is not None:
        raise ValueError(f"{first.path} has no column names by which to find the features.")
    for part in parts:
        if (part.names is None) != (names is None):
            raise ValueError(f"Only one of {first.path} and {part.path} has column names.")
        own = _features(part, names)
        if features is None and (extra := sorted(set(part.names or ()) - set(own or ()))):
            raise ValueError(f"{part.path} has a column {extra[0]!r} that {first.path} lacks.")
        arrays.append(part.values(own))
    align_folders([array for array in arrays if isinstance(array, ImageFolder)], fitted)
    for part, array in zip(parts, arrays, strict=True):
        if array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"The inputs have mixed sizes: rows of {first.path} are {arrays[0].shape[1:]} and "
                f"those of {part.path} are {array.shape[1:]}."
            )
    return Stack(arrays, names)
