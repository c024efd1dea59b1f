import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from reading import read, written
from scipy import sparse

from crl_jax.data.source import Source
from crl_jax.io import covariates, limits, readers
from crl_jax.io.part import Wanted

CLEAN = "env,a,b\nNA,1.5,2\n=1+1,-0.25,4\n01,3.0,6\n"
VALUES, LABELS = [[1.5, 2], [-0.25, 4], [3, 6]], ["NA", "=1+1", "01"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("env,a,b", "ENV,A,B"),
        "Plate 7\n\n" + CLEAN,
        "Exported,Monday,\n,,\n" + CLEAN,
        ",env,a,b\n0,NA,1.5,2\n1,=1+1,-0.25,4\n2,01,3.0,6",
        "env,a,b\nr1,NA,1.5,2\nr2,=1+1,-0.25,4\nr3,01,3.0,6",
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    assert read(written(tmp_path, text), env="env", features=["a", "b"]) == (VALUES, LABELS)


@pytest.mark.parametrize(
    "content, message",
    [
        (CLEAN.replace("-0.25", ""), "line 3, column 'a' has a missing value"),
        ("Title\n\n" + CLEAN.replace("-0.25", "n/a"), "line 5, column 'a' holds 'n/a'"),
        (CLEAN.replace("-0.25", "inf"), "line 3, column 'a'"),
        (CLEAN[:-3], "line 4, column 'b'.*truncated"),
        (CLEAN + '"open,1', "truncated"),
        (CLEAN + "x,1,2,3\n", "line 5 has a value in column 4"),
        (CLEAN + ",1,2\n", "line 5, column 'env' has no label"),
        (CLEAN + "na,1,2\n", "differ only in letter case"),
        ("env,a,well\nx,1,A1\ny,2,A2\n", "column 'well' holds text"),
        ("env;a\nx;1,234\ny;2,500\n", "'1,234'"),
        ("env;a;b\nx;1,5;2,5\ny;1.234;2,5\n", "line 3, column 'a'"),
        ("env,a,a\nx,1,2\n", "two columns named 'a'"),
        ("1.5,2\n3,4\n", "Add a header"),
        ("env,a\n", "no rows"),
        ("", "empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_place(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(written(tmp_path, content))


def test_every_format_gives_the_same_rows_and_is_refused_when_cut(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["a", "b"]).assign(env=LABELS)
    written(tmp_path, gzip.compress(CLEAN.replace(",", "\t").encode()), "data.TSV.gz")
    frame.to_parquet(tmp_path / "data.parquet")
    np.savez(tmp_path / "data.npz", X=VALUES, env=LABELS, features=["a", "b"])
    cells = anndata.AnnData(sparse.csc_matrix(VALUES))
    cells.obs["env"], cells.var_names = LABELS, ["a", "b"]
    cells.write_h5ad(tmp_path / "data.h5ad")
    assert len(paths := list(tmp_path.iterdir())) == 4
    for path in paths:
        assert read(path) == (VALUES, LABELS)
        assert read(path, features=["b", "a"])[0] == np.fliplr(VALUES).tolist()
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(ValueError, match="truncated"):
            read(path)


def test_files_are_labelled_by_their_stems_and_matched_by_name(tmp_path):
    first, second = (
        written(tmp_path, "a,b\n1,2\n", "1. x.csv"),
        written(tmp_path, "B,a\n4,3\n", "y.csv"),
    )
    assert read(first, second) == ([[1, 2], [3, 4]], ["1. x", "y"])
    with pytest.raises(ValueError, match="'c' that"):
        read(first, written(tmp_path, "a,b,c\n1,2,3\n"))
    with pytest.raises(ValueError, match="Two inputs are named"):
        read(first, first)


def test_oversized_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match="past the limit"):
        read(written(tmp_path, CLEAN))


def test_image_folders(tmp_path):
    for folder, mode in (("dark", "L"), ("lit", "RGBA")):
        (tmp_path / folder).mkdir()
        for number in (10, 2):
            Image.new("L", (8, 6), number).convert(mode).save(tmp_path / folder / f"{number}.PNG")
    x, labels = read(tmp_path / "dark", tmp_path / "lit")
    assert np.shape(x) == (4, 6, 8, 3) and labels == ["dark", "dark", "lit", "lit"]
    assert np.mean(x, (1, 2, 3)).tolist() == [2, 10, 2, 10]
    Image.new("L", (9, 9)).save(tmp_path / "lit" / "odd.png")
    with pytest.raises(ValueError, match="mixed sizes.*odd.png"):
        read(tmp_path / "lit")


NOTED = "env,a,well,lane,dose,total\nx,1,NA,1,0.5,10\ny,2,B,2,1.5,20\ny,3,B,3,2,30\n"
NOTES = {"well": ["NA", "B", "B"], "lane": ["1", "2", "3"], "dose": [0.5, 1.5, 2]}


def notes(*paths, batches=("lane",), features=None):
    wanted = Wanted(covariates=list(NOTES), batches=batches, size="total")
    parts = [readers.read_part(path, None, wanted) for path in paths]
    found = covariates.batches_among(parts, list(NOTES), batches)
    frame = covariates.covariates_of(parts, list(NOTES), found)
    return readers.rows_of(parts, features), frame, covariates.sizes_of(parts, "total")


@pytest.mark.filterwarnings("ignore:Writing zarr")
def test_covariates_and_sizes_come_from_every_format_and_are_no_features(tmp_path):
    frame = pd.read_csv(written(tmp_path, NOTED), keep_default_na=False)
    written(tmp_path, NOTED.replace(",", ";").replace(".", ",").replace("lane", "Lane"), "eu.csv")
    frame.set_index("well").to_parquet(tmp_path / "data.parquet")
    x, obs = frame[["a"]].to_numpy(), frame.drop(columns="a").rename(index=str)
    np.savez(tmp_path / "data.npz", X=x, features=["a"], **obs.to_dict("list"))
    cells = anndata.AnnData(x, obs, pd.DataFrame(index=["a"]))
    cells.write_h5ad(tmp_path / "data.h5ad")
    cells.write_zarr(tmp_path / "data.zarr")
    assert len(paths := list(tmp_path.iterdir())) == 6
    for path in paths:
        rows, found, sizes = notes(path)
        assert rows.feature_names == ["a"] and sizes.tolist() == [10, 20, 30]
        assert (
            found["lane"].dtype == object and found.astype({"lane": str}).to_dict("list") == NOTES
        )


@pytest.mark.parametrize(
    "text, message",
    [
        (NOTED.replace("1.5", "NA"), "line 3, column 'dose' holds 'NA'"),
        (NOTED.replace("0.5", "5%").replace("1.5", "15%").replace(",2,3", ",2%,3"), "holds text"),
        (NOTED.replace("1.5", ""), "line 3, column 'dose' has a missing value"),
        (NOTED.replace("B,2", "B,"), "line 3, column 'lane' has no batch"),
        (NOTED.replace("B,2", "b,2"), "batches 'b' and 'B' differ only"),
        (NOTED.replace("20", "0"), "line 3, column 'total' holds 0"),
        (NOTED.replace(",a,", ",dose,"), "two columns named 'dose'"),
    ],
)
def test_bad_covariates_are_named_with_their_place(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        notes(written(tmp_path, text))


def test_numbers_that_may_be_batches(tmp_path):
    dated = NOTED.replace("NA", "15.01.2024").replace("B", "16.01.2024")
    assert notes(written(tmp_path, dated))[1]["well"].tolist()[:2] == ["15.01.2024", "16.01.2024"]
    path = written(tmp_path, NOTED.replace("B,2", "B,01").replace("B,3", "B,3.0"))
    assert notes(path)[1]["lane"].tolist() == ["1", "01", "3"]
    with pytest.warns(UserWarning, match="2 distinct integers.*--batches=lane") as caught:
        covariates.warn_of_kinds(notes(path, batches=())[1].drop(columns="well"))
    assert len(caught) == 1
    other = written(tmp_path, NOTED.split()[0] + "\nx,1,A,left,1,10", "other.csv")
    with pytest.raises(ValueError, match="numbers in .* but not in"):
        notes(path, other, batches=())
    with pytest.raises(ValueError, match="cannot also be a feature"):
        notes(path, features=["a", "dose"])


def layer_of(path, layer=None, whole=False):
    part = readers.read_part(path, None, Wanted(layer=layer, whole=whole))
    x = readers.rows_of([part], None)
    assert part.labels.tolist() == LABELS and part.barcodes.tolist() == ["c0", "c1", "c2"]
    return Source(x.unwrapped()).read(0, 3).tolist(), x.feature_names


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr", "store"])
@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_layers_and_raw_in_a_file_without_x(kind, name, tmp_path):
    obs, path = pd.DataFrame({"env": LABELS}, ["c0", "c1", "c2"]), tmp_path / name
    cells = anndata.AnnData(None, obs, pd.DataFrame(index=["a", "a"]), layers={"n": kind(VALUES)})
    cells.raw = anndata.AnnData(kind(np.eye(3)), obs, pd.DataFrame(index=["a", "b", "c"]))
    (cells.write_h5ad if name.endswith("h5ad") else cells.write_zarr)(path)
    for whole in (False, True):
        assert layer_of(path, "n", whole) == (VALUES, ["a", "a"])
        assert layer_of(path, "raw", whole) == (np.eye(3).tolist(), ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"has no X.*\['raw', 'n'\]"):
        layer_of(path)


def test_files_of_anndata_0_6_and_0_7(tmp_path):
    genes, barcodes = np.array([(b"a",), (b"b",)], [("index", "S1")]), [b"c0", b"c1", b"c2"]
    with h5py.File(tmp_path / "6.h5ad", "w") as file:
        file["obs"] = np.array(
            [*zip(barcodes, [2, 0, 1], strict=True)], [("index", "S2"), ("env", "i1")]
        )
        file["uns/env_categories"] = np.roll(LABELS, -1).astype("S")
        file["X"], file["var"], file["raw.var"] = np.ones((3, 1)), genes[:1], genes
        raw, matrix = file.create_group("raw.X"), sparse.csr_matrix(VALUES)
        raw.attrs.update(h5sparse_format="csr", h5sparse_shape=matrix.shape)
        raw.update({name: getattr(matrix, name) for name in ("data", "indices", "indptr")})
    assert layer_of(tmp_path / "6.h5ad") == ([[1]] * 3, ["a"])
    assert layer_of(tmp_path / "6.h5ad", "raw") == (VALUES, ["a", "b"])

    with h5py.File(tmp_path / "7.h5ad", "w") as file:
        for name, index, order in (("obs", barcodes, ["env"]), ("var", [b"a", b"b"], [])):
            file[f"{name}/_index"] = np.array(index, h5py.string_dtype())
            encoding = {"encoding-type": "dataframe", "encoding-version": "0.1.0"}
            file[name].attrs.update({"_index": "_index", "column-order": order, **encoding})
        file["obs/__categories/env"] = np.array(LABELS[::-1], h5py.string_dtype())
        file["X"], file["obs/env"] = VALUES, [2, 1, 0]
        file["obs/env"].attrs["categories"] = file["obs/__categories/env"].ref
    assert layer_of(tmp_path / "7.h5ad") == (VALUES, ["a", "b"])


def test_only_the_wanted_matrix_is_read_and_a_damaged_one_is_refused(tmp_path):
    obs, path = pd.DataFrame({"env": LABELS}, ["c0", "c1", "c2"]), tmp_path / "a.h5ad"
    anndata.AnnData(np.array(VALUES), obs, layers={"n": sparse.csr_matrix(VALUES)}).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        file["layers/n/indices"][0] = 9
    assert layer_of(path)[0] == VALUES
    (tmp_path / "empty.zarr").mkdir()
    for bad in (path, tmp_path / "empty.zarr"):
        with pytest.raises(ValueError, match="damaged"):
            layer_of(bad, "n")


def test_a_lone_matrix_is_not_copied_and_sparse_parts_stay_sparse():
    dense, matrix = np.array(VALUES, np.float32), sparse.csr_matrix(VALUES)
    for x, values in ((dense, np.asarray), (matrix, lambda found: found.data)):
        source = Source(readers.Stack([x], ["a", "b"]).unwrapped())
        assert source.names == ["a", "b"] and np.shares_memory(values(source._data), values(x))
    both = readers.Stack([matrix, matrix], None)
    assert Source(both).is_sparse and both[2:4].toarray().tolist() == [VALUES[2], VALUES[0]]
    assert not Source(readers.Stack([matrix, dense], None)).is_sparse
