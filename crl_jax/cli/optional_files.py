"""Telling the files that only some fits write from a user's own of the same names."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from crl_jax.cli import figures, results
from crl_jax.io import writers

OPTIONAL: tuple[str, ...] = (
    results.LOADINGS,
    results.INTERACTIONS,
    results.ANNOTATED,
    results.GUIDES,
    results.DOSES,
)
OPTIONAL += (*figures.OF_ALL, *figures.OF_TABLES)
_SUMMARY, _KEY = "summary.json", "optional_files"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_in_summary(paths: Mapping[str, Path]) -> None:
    """Add a digest of each optional file among the written `paths` to their summary."""
    digests = {name: _sha256(paths[name]) for name in OPTIONAL if name in paths}
    writers.write_json(paths[_SUMMARY], json.loads(paths[_SUMMARY].read_bytes()) | {_KEY: digests})


def left_over(folder: Path, paths: Mapping[str, Path]) -> list[str]:
    """Name the optional files that `paths` lacks, and that are as the fit in `folder` left them."""
    try:
        listed = dict(json.loads((folder / _SUMMARY).read_bytes())[_KEY])
    except (OSError, ValueError, LookupError, TypeError):
        return []
    names = (name for name in OPTIONAL if name not in paths and (folder / name).is_file())
    return [name for name in names if name in listed and listed[name] == _sha256(folder / name)]
