"""Dense and wide matrices in h5ad and zarr."""

from contextlib import nullcontext

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crl_jax import cli, load
from crl_jax.data.source import MAX_FEATURES, Source
from crl_jax.io import dense, limits, readers

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr", "ignore:Consolidated metadata")


@pytest.fixture
def in_blocks(monkeypatch):
    monkeypatch.setattr(dense, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(dense, "_TILE_VALUES", 600)


def cells_of(x, **more):
    obs = pd.DataFrame({"env": np.arange(x.shape[0]) % 3}, [f"c{i}" for i in range(x.shape[0])])
    var = pd.DataFrame(index=[f"g{j}" for j in range(x.shape[1])])
    return anndata.AnnData(x, obs, var, **more)


def stored(cells, path):
    if path.suffix == ".zarr":
        cells.write_zarr(path, chunks=None if sparse.issparse(cells.X) else (50, 5000))
    else:
        cells.write_h5ad(path, compression="gzip" if path.stem == "packed" else None)
    return path


def source_of(path, features=None):
    return Source(readers.rows_of([readers.read_part(path, None)], features).unwrapped())


@pytest.mark.parametrize("seed", range(24))
def test_any_columns_come_out_of_any_chunks(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(dense, "MOST_IN_MEMORY", 10**6 * (seed % 2))
    monkeypatch.setattr(dense, "_TILE_VALUES", int(rng.integers(1, 200)))
    x = rng.integers(100, size=rng.integers(1, 30, 2)).astype(rng.choice(["f4", ">f8", "u1"]))
    chunks = tuple(rng.integers(1, np.add(x.shape, 1)).tolist()) if seed % 3 else None
    columns = rng.permutation(x.shape[1])[: None if seed % 4 < 2 else rng.integers(1, 30)]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        found = dense.read_dense(
            file.create_dataset("x", data=x, chunks=chunks), columns, nullcontext
        )
        assert found.shape == x[:, columns].shape
        np.testing.assert_array_equal(found[1:20], x[1:20, columns])


@pytest.mark.parametrize("name, kind", [("a.h5ad", sparse.csr_matrix), ("a.zarr", np.asarray)])
def test_few_features_of_very_many(name, kind, tmp_path, monkeypatch):
    x = np.zeros((3, MAX_FEATURES + 1), np.float32)
    x[:, [7, -1]] = [[1, 2], [3, 4], [5, 6]]
    path = stored(cells_of(kind(x)), tmp_path / name)
    with pytest.raises(ValueError, match="100,001 features, past the limit"):
        source_of(path)
    monkeypatch.setattr(limits, "MAX_CELLS", 6)
    assert source_of(path, ["g100000", "g7"]).read(0, 3).tolist() == [[2, 1], [4, 3], [6, 5]]


def test_a_block_is_sized_by_the_columns_that_are_read_for_it():
    names = [f"g{j}" for j in range(50_000)]
    assert Source(np.broadcast_to(0.0, (900, len(names))), names[:2], names).block < 50


@pytest.mark.parametrize("name", ["plain.h5ad", "packed.h5ad", "a.zarr"])
def test_the_commands_never_ask_for_a_whole_matrix(name, in_blocks, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(600, 2)) + 3 * (np.arange(600)[:, None] % 3 == [1, 2])
    x = (z @ rng.normal(size=(2, 6))).astype(np.float32)
    cells = cells_of(x, layers={"twice": 2 * x, "thin": sparse.csr_matrix(x > 4)}, uns={"a": "b"})
    cells.raw, cells.obsm["z"] = cells_of(np.tile(x, 2)), z
    path, out, sizes = stored(cells, tmp_path / name), tmp_path / "out", []

    def watch(kind):
        def get(self, *where, whole=kind.__getitem__, **more):
            found = whole(self, *where, **more)
            if np.prod(self.chunks or 1) < x.size:  # No less than a chunk can be read.
                sizes.append(np.size(found))
            return found

        monkeypatch.setattr(kind, "__getitem__", get)

    watch(h5py.Dataset)
    watch(anndata.compat.ZarrArray)
    monkeypatch.setattr("crl_jax.data.source._BLOCK_VALUES", 600)
    assert cli.main(["fit", str(path), "--method=linear", "--annotate", f"--out={out}"]) == 0
    model = str(out / "model.safetensors")
    assert cli.main(["transform", model, str(path), f"--out={out / 'z.csv'}"]) == 0
    assert max(sizes) < x.size
    copy, expected = anndata.read_h5ad(out / "annotated.h5ad"), load(model).transform(cells)
    np.testing.assert_allclose(pd.read_csv(out / "z.csv").iloc[:, 2:], expected, atol=1e-5)
    np.testing.assert_allclose(copy.obsm["X_crl"], expected, atol=1e-5)
    for found, kept in ((copy.X, x), (copy.layers["twice"], 2 * x), (copy.raw.X, cells.raw.X)):
        np.testing.assert_array_equal(found, kept, strict=True)
    assert (copy.layers["thin"] != cells.layers["thin"]).nnz == 0 and copy.uns["a"] == "b"
    assert (copy.obsm["z"] == z).all() and copy.raw.var_names[-1] == "g11"


@pytest.mark.parametrize("name", ["plain.h5ad", "packed.h5ad"])
def test_a_large_sparse_matrix_stays_in_its_file(name, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(600, 2)) + 3 * (np.arange(600)[:, None] % 3 == [1, 2])
    x = sparse.csr_matrix((z @ rng.normal(size=(2, 6))).clip(-2) + 2, dtype=np.float32)
    path = stored(cells_of(x, layers={"twice": 2 * x}), tmp_path / name)
    flags = "fit", str(path), "--method=linear", "--features=g4,g1,g2", "--annotate"
    assert cli.main([*flags, f"--out={tmp_path / 'whole'}"]) == 0
    monkeypatch.setattr(dense, "MOST_IN_MEMORY", 0)
    read = anndata.io.read_elem
    monkeypatch.setattr(
        anndata.io, "read_elem", lambda one: read(one) if "indptr" not in one else pytest.fail()
    )
    assert source_of(path).is_sparse
    assert cli.main([*flags, f"--out={tmp_path / 'backed'}"]) == 0
    monkeypatch.undo()
    ours, theirs = (
        anndata.read_h5ad(tmp_path / f"{n}/annotated.h5ad") for n in ("backed", "whole")
    )
    np.testing.assert_allclose(ours.obsm["X_crl"], theirs.obsm["X_crl"], atol=1e-4)
    assert (x != ours.X).nnz == (ours.layers["twice"] != 2 * x).nnz == 0


@pytest.mark.parametrize("part", ["indices", "indptr"])
def test_a_sparse_matrix_that_points_outside_itself_is_named(part, in_blocks, tmp_path):
    path = stored(cells_of(sparse.csr_matrix(np.ones((9, 4)))), tmp_path / "plain.h5ad")
    with h5py.File(path, "r+") as file:
        file["X"][part][5] = 1000
    with pytest.raises(ValueError, match="plain.h5ad is truncated, damaged"):
        source_of(path).read(0, 9)


def test_a_damaged_chunk_is_named(in_blocks, tmp_path):
    path = stored(cells_of(np.random.default_rng(0).random((90, 4))), tmp_path / "packed.h5ad")
    with h5py.File(path, "r+") as file:
        file["X"].id.write_direct_chunk((0, 0), b"not gzip")
    with pytest.raises(ValueError, match="packed.h5ad is truncated, damaged"):
        source_of(path)
