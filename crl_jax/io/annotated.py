"""AnnData on disk: `.h5ad` files and `.zarr` folders."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
from scipy import sparse

from crl_jax.data.source import check_shape
from crl_jax.io.limits import check_bytes, check_cells
from crl_jax.io.part import Part, Wanted, from_matrix, reading


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    kind = "an AnnData in zarr" if path.is_dir() else "an h5ad file"
    # anndata has no common class for its errors, and nor have zarr's codecs.
    with reading(path, kind, Exception), warnings.catch_warnings():
        # They are about old layouts and repeated names, both of which are fine here.
        warnings.simplefilter("ignore")
        yield


def _open(path: Path, stack: ExitStack) -> Any:
    if not path.is_dir():
        return stack.enter_context(h5py.File(path))
    import zarr

    # Consolidated metadata goes stale when an element is added to the store.
    return zarr.open_group(path, mode="r", use_consolidated=False)


def _matrices(root: Any) -> dict[str, str]:
    """Return the key in the store of each matrix that --layer can name."""
    own = {"X": "X", "raw": "raw.X"}
    if "raw" in root and hasattr(root["raw"], "keys"):
        own["raw"] = "raw/X"
    # Some versions of anndata store an absent X as a null element.
    found = {
        name: key
        for name, key in own.items()
        if key in root and root[key].attrs.get("encoding-type") != "null"
    }
    layers = root["layers"] if "layers" in root else ()  # noqa: SIM401
    return found | {name: f"layers/{name}" for name in layers}


def _check_size(path: Path, stored: Any) -> None:
    """Refuse a matrix that is too large once it is unpacked."""
    if hasattr(stored, "shape"):
        check_shape(stored.shape)
        check_cells(path, stored.shape[0], int(np.prod(stored.shape[1:])))
    else:
        arrays = [stored[name] for name in ("data", "indices") if name in stored]
        check_bytes(path, sum(array.size * array.dtype.itemsize for array in arrays))


def read_annotated(path: Path, wanted: Wanted) -> Part:
    """Read `obs`, and the one matrix that is wanted with its `var`."""
    layer, cells = wanted.layer or "X", None
    with ExitStack() as stack:
        with _reading(path):
            root = _open(path, stack)
            # Before anndata 0.7, obs was one array with its categories in uns.
            is_old, matrices = hasattr(root["obs"], "shape") or "raw.X" in root, _matrices(root)
        if layer not in matrices:
            what = "no X" if layer == "X" else f"no layer {layer!r}"
            remedy = f"With --layer, choose from {list(matrices)}." if matrices else "Add one."
            raise ValueError(f"{path} has {what}. {remedy}")
        key = matrices[layer]
        _check_size(path, root[key])
        with _reading(path):
            if is_old or wanted.whole:
                cells = anndata.read_zarr(root) if path.is_dir() else anndata.read_h5ad(path)
                holder = cells.raw if key.startswith("raw") else cells
                x = cells.layers[layer] if key.startswith("layers") else holder.X
                obs, var = cells.obs, holder.var
            else:
                keys = key, "obs", "raw/var" if key == "raw/X" else "var"
                x, obs, var = (anndata.io.read_elem(root[name]) for name in keys)
            if sparse.issparse(x):
                # SciPy trusts the indices, and would read outside its arrays.
                x.check_format(full_check=True)
                x = x.tocsr()
            if x.shape[0] != len(obs):
                raise ValueError(f"obs has {len(obs)} rows, but {key} has {x.shape[0]}.")
            names, arrays = list(map(str, var.index)), {k: v.array for k, v in obs.items()}
    part = from_matrix(path, x, names, arrays, wanted)
    barcodes = obs.index.astype(str).to_numpy(object)
    return replace(part, barcodes=barcodes, cells=cells if wanted.whole else None)


def write_annotated(path: Path, cells: anndata.AnnData) -> None:
    # Whatever was read must be written back as it was.
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(path, convert_strings_to_categoricals=False)
