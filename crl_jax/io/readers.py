"""From the paths on a command line to rows and their labels."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from crl_jax.data.feature_types import Fitted
from crl_jax.io import columns, parquet
from crl_jax.io.delimited import read_delimited
from crl_jax.io.image_folder import ImageFolder, align_folders
from crl_jax.io.labelling import labels_of as labels_of
from crl_jax.io.limits import check_bytes
from crl_jax.io.npz import read_npz
from crl_jax.io.part import Part, Wanted, from_table, unzipped
from crl_jax.io.stack import Stack
from crl_jax.io.workbook import read_workbook
from crl_jax.observations.base import Observation

_FEATURES_ONLY = Wanted()


def _read_text(path: Path, wanted: Wanted) -> Part:
    return from_table(path, read_delimited(path, wanted), wanted)


def _read_workbook(path: Path, wanted: Wanted) -> Part:
    return from_table(path, read_workbook(path, wanted), wanted)


def _read_parquet(path: Path, wanted: Wanted) -> Part:
    return from_table(path, parquet.read_parquet(path, wanted), wanted)


def _read_annotated(path: Path, wanted: Wanted, fitted: Fitted | None = None) -> Part:
    # anndata is slow to import.
    from crl_jax.io.annotated import read_annotated

    return read_annotated(path, wanted, fitted)


def _read_images(path: Path, wanted: Wanted) -> Part:
    folder = ImageFolder(path)
    if wanted.covariates or wanted.size or wanted.layer or wanted.genes:
        raise ValueError(
            f"{path} is a folder of images, which has no covariates, size or layers, and no "
            "genes. Put the images and their covariates into an npz file."
        )
    return Part(path, len(folder.files), None, None, lambda _: folder)


_READERS = {
    ".csv": _read_text,
    ".tsv": _read_text,
    ".txt": _read_text,
    ".xlsx": _read_workbook,
    ".xlsm": _read_workbook,
    **dict.fromkeys(parquet.SUFFIXES, _read_parquet),
    ".npz": read_npz,
    ".h5ad": _read_annotated,
    ".zarr": _read_annotated,
}


def _format(path: Path) -> str | None:
    """Return the suffix that stands for the format, or None for a folder of images."""
    suffix = unzipped(path).suffix.lower()
    if not path.is_dir():
        return ".h5ad" if suffix == ".h5mu" else suffix
    marked = any((path / name).exists() for name in ("zarr.json", ".zgroup"))
    if marked or suffix == ".zarr":
        return ".zarr"
    return ".parquet" if parquet.is_dataset(path) else None


def is_annotated(path: Path) -> bool:
    return _format(path) in (".h5ad", ".zarr")


def has_layers(path: Path) -> bool:
    return is_annotated(path) or _format(path) == ".npz"


def read_part(
    path: Path, env: str | None, wanted: Wanted = _FEATURES_ONLY, fitted: Fitted | None = None
) -> Part:
    """Read a file or a folder. Its labels are in the column `env`, or in a usual one.

    Args:
        fitted: The features of the model that it is read for, if there is one yet.
    """
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    reader = _read_images if (suffix := _format(path)) is None else _READERS.get(suffix)
    if reader is None:
        raise ValueError(f"{path} has an unknown format. Use {', '.join(_READERS)} or a folder.")
    check_bytes(path, path.stat().st_size)
    wanted = replace(wanted, env=env)
    part = _read_annotated(path, wanted, fitted) if is_annotated(path) else reader(path, wanted)
    if not part.rows:
        raise ValueError(f"{path} has no rows.")
    return part


def barcodes_of(parts: Sequence[Part]) -> np.ndarray | None:
    """Return (rows,): the `obs_names`, if any part has them, and "" for the rows of the others."""
    if all(part.barcodes is None for part in parts):
        return None
    found = [np.full(p.rows, "", object) if p.barcodes is None else p.barcodes for p in parts]
    return np.concatenate(found)


def _without_remarks(parts: Sequence[Part]) -> list[Part]:
    """Leave out the columns of remarks. Text that differs between the files may be a batch."""
    idle = []
    for name in dict.fromkeys(name for part in parts for name in part.remarks):
        texts = {part.remarks.get(name) for part in parts if name in (part.names or ())}
        if None not in texts and len(texts - {""}) < 2:
            idle.append(name)
            message = f"Left out the column {name!r}, which holds only remarks and no numbers."
            warnings.warn(message, stacklevel=3)
    return [
        replace(part, names=[name for name in part.names if name not in idle])
        if part.names and part.remarks
        else part
        for part in parts
    ]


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


def lacks(parts: Sequence[Part], features: Sequence[str]) -> list[str]:
    """Return those of the `features` that some part has no column for, in any spelling."""
    known = [
        {columns.fold(name) for name in (*own, *getattr(own, "short", {}).values())}
        for part in parts
        if (own := part.names)
    ]
    return [name for name in features if any(columns.fold(name) not in own for own in known)]


def rows_of(
    parts: Sequence[Part], features: Sequence[str] | None, fitted: Observation | None = None
) -> Stack:
    """Return the rows of all parts, with their columns matched by name."""
    parts = _without_remarks(parts) if features is None else parts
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
