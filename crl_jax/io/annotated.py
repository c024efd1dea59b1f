"""AnnData on disk: `.h5ad` files and `.zarr` folders."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anndata
import h5py
import numpy as np
from scipy import sparse

from crl_jax.data.assignments import Table, table_of
from crl_jax.data.containers import measured_modality, several_modalities
from crl_jax.data.feature_types import Fitted, are_labels, measured
from crl_jax.data.given import Given, with_columns_of
from crl_jax.data.source import check_shape
from crl_jax.io.backed import SparseRows, stays_in_file
from crl_jax.io.columns import find_name
from crl_jax.io.dense import copy_columns, is_dense, read_dense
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


def _open(path: Path) -> Any:
    if not path.is_dir():
        return h5py.File(path)
    import zarr

    # Consolidated metadata goes stale when an element is added to the store.
    return zarr.open_group(path, mode="r", use_consolidated=False)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with _reading(path):
        root = _open(path)
    with nullcontext(root) if path.is_dir() else root:
        yield root


def _holds(root: Any, key: str) -> bool:
    # Some versions of anndata store an absent X as a null element.
    return key in root and root[key].attrs.get("encoding-type") != "null"


def _matrices(root: Any) -> dict[str, str]:
    """Return the key in the store of each matrix that --layer can name."""
    own = {"X": "X", "raw": "raw.X"}
    if "raw" in root and hasattr(root["raw"], "keys"):
        own["raw"] = "raw/X"
    found = {name: key for name, key in own.items() if _holds(root, key)}
    layers = root["layers"] if "layers" in root else ()  # noqa: SIM401
    return found | {name: f"layers/{name}" for name in layers}


def _check_size(path: Path, stored: Any) -> None:
    """Refuse a matrix that is too large to be read whole, once it is unpacked."""
    if hasattr(stored, "shape"):
        check_shape(stored.shape, to_pick_from=True)
        check_cells(path, stored.shape[0], int(np.prod(stored.shape[1:])))
    else:
        arrays = [stored[name] for name in ("data", "indices") if name in stored]
        check_bytes(path, sum(array.size * array.dtype.itemsize for array in arrays))


class Cells(NamedTuple):
    """All of an AnnData, to be written again.

    Attributes:
        data: It has an empty sparse matrix for each of those `left`.
        left: The keys of the dense and the large matrices, which stay in the store at `path`.
    """

    data: anndata.AnnData
    path: Path
    left: list[str]


def _in_blocks(stored: Any) -> Any:
    """Return what has the matrix's shape and type, if it is not to be read whole."""
    if is_dense(stored):
        return stored
    return anndata.io.sparse_dataset(stored) if stays_in_file(stored) else None


def _read_cells(path: Path, root: Any) -> Cells:
    left: list[str] = []

    def matrix(key: str) -> Any:
        if (stored := _in_blocks(root[key])) is None:
            return anndata.io.read_elem(root[key])
        left.append(key)
        return sparse.csr_matrix(stored.shape, dtype=np.float32)

    def elements(group: Any, *names: str) -> dict[str, Any]:
        return {name: anndata.io.read_elem(group[name]) for name in names if name in group}

    found = elements(root, "obs", "var", "uns", "obsm", "varm", "obsp", "varp")
    if _holds(root, "X"):
        found["X"] = matrix("X")
    if "raw" in root and hasattr(root["raw"], "keys") and _holds(root, "raw/X"):
        found["raw"] = {"X": matrix("raw/X"), **elements(root["raw"], "var", "varm")}
    if "layers" in root:
        found["layers"] = {name: matrix(f"layers/{name}") for name in root["layers"]}
    return Cells(anndata.AnnData(**found), path, left)


def _stored_values(path: Path, key: str, columns: np.ndarray) -> Any:
    with _reading(path):
        # The file stays open for as long as its rows can be asked for.
        stored = _open(path)[key]
    if not is_dense(stored):
        return SparseRows(stored, columns, partial(_reading, path))
    check_shape((stored.shape[0], len(columns)))
    check_cells(path, stored.shape[0], len(columns))
    return read_dense(stored, columns, partial(_reading, path))


def _measurements(path: Path, root: Any, wanted: Wanted) -> str:
    """Return the place in the store of the AnnData to model. A MuData's guides must be named."""
    with _reading(path):
        modalities = list(root["mod"]) if "mod" in root else None
    if modalities is None:
        return ""
    if (guides := next((key for key in wanted.keys if key in modalities), None)) is None:
        remedy = "Save the one to model as an .h5ad file, such as mdata[{}]"
        raise several_modalities(str(path), modalities, remedy)
    if wanted.whole:
        raise ValueError(f"--annotate copies an AnnData, and {path} is a MuData. Leave it out.")
    return f"mod/{measured_modality([name for name in modalities if name != guides], str(path))}/"


def _interventions(path: Path, store: Any, place: str, obs: Any, wanted: Wanted) -> tuple[Any, Any]:
    """Return the name of a table of interventions and that table, if one is wanted."""
    with _reading(path):
        holder = store["mod"] if place else store.get("obsm", {})
        names = [key for key in wanted.keys if key in list(getattr(holder, "keys", list)())]
        if not names or (not place and any(find_name(key, list(obs)) for key in wanted.keys)):
            return None, None
        values = anndata.io.read_elem(holder[names[0]])
    # Only the rows' names matter, by which a modality's are matched.
    found = Given(obs[[]], values).labels()
    return names[0], found if isinstance(found, Table) else table_of(found)


def read_annotated(path: Path, wanted: Wanted, fitted: Fitted | None) -> Part:
    """Read `obs`, and the one matrix that is wanted with its `var`, less guides and hashtags."""
    layer, cells = wanted.layer or "X", None
    with _opened(path) as store:
        root = store[place] if (place := _measurements(path, store, wanted)) else store
        with _reading(path):
            # Before anndata 0.7, obs was one array with its categories in uns.
            is_old, matrices = hasattr(root["obs"], "shape") or "raw.X" in root, _matrices(root)
        if layer not in matrices:
            what = "no X" if layer == "X" else f"no layer {layer!r}"
            remedy = f"With --layer, choose from {list(matrices)}." if matrices else "Add one."
            raise ValueError(f"{path} has {what}. {remedy}")
        x = root[key := matrices[layer]]
        with _reading(path):
            stored = None if is_old else _in_blocks(x)
        if in_blocks := stored is not None:
            check_shape((x := stored).shape, to_pick_from=True)
        else:
            _check_size(path, x)
        with _reading(path):
            if is_old:
                whole = anndata.read_zarr(root) if path.is_dir() else anndata.read_h5ad(path)
                cells = Cells(whole, path, [])
            elif wanted.whole:
                cells = _read_cells(path, root)
            if cells is None:
                obs, own = (anndata.io.read_elem(root[name]) for name in ("obs", "var"))
                var = anndata.io.read_elem(root["raw/var"]) if key == "raw/X" else own
                x = x if in_blocks else anndata.io.read_elem(x)
            else:
                holder = cells.data.raw if key.startswith("raw") else cells.data
                obs, own, var = cells.data.obs, cells.data.var, holder.var
                if not in_blocks:
                    x = cells.data.layers[layer] if key.startswith("layers") else holder.X
            if sparse.issparse(x):
                # SciPy trusts the indices, and would read outside its arrays.
                x.check_format(full_check=True)
                x = x.tocsr()
            if x.shape[0] != len(obs):
                raise ValueError(f"obs has {len(obs)} rows, but {key} has {x.shape[0]}.")
            obs = with_columns_of(obs, anndata.io.read_elem(store["obs"])) if place else obs
            names, arrays = list(map(str, var.index)), {k: v.array for k, v in obs.items()}
        env, table = _interventions(path, store, place, obs, wanted)
        part = from_matrix(
            path, x, names, arrays, replace(wanted, env=None, usual=()) if table else wanted
        )
        part = replace(part, env=env, table=table) if table else part
    kept = measured(names, are_labels(var, None if var is own else own), fitted, str(path))
    genes = [names[j] for j in kept]

    def values(chosen: list[str] | None) -> Any:
        columns = kept
        if chosen is not None and chosen != genes:
            places = dict(zip(genes, kept, strict=True))
            columns = np.array([places[name] for name in chosen])
        if in_blocks:
            return _stored_values(path, place + key, columns)
        return x if np.array_equal(columns, np.arange(len(names))) else x[:, columns]

    barcodes, cells = obs.index.astype(str).to_numpy(object), cells if wanted.whole else None
    return replace(part, names=genes, values=values, barcodes=barcodes, cells=cells)


def write_annotated(path: Path, cells: Cells) -> None:
    # Whatever was read must be written back as it was.
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.data.write_h5ad(path, convert_strings_to_categoricals=False)
    with _opened(cells.path) as root, h5py.File(path, "r+") as file:
        for key in cells.left:
            stored = root[key]
            del file[key]
            if not is_dense(stored):
                with _reading(cells.path):
                    file.copy(stored, key)
                continue
            copy = file.create_dataset(key, stored.shape, stored.dtype)
            copy.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
            copy_columns(stored, np.arange(stored.shape[1]), copy, partial(_reading, cells.path))
