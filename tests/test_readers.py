import gzip

import anndata
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse

from crl_jax.io import limits, readers

CLEAN = "env,a,b\nNA,1.5,2\n=1+1,-0.25,4\n01,3.0,6\n"
VALUES, LABELS = [[1.5, 2], [-0.25, 4], [3, 6]], ["NA", "=1+1", "01"]


def read(*paths, env=None, features=None):
    parts = [readers.read_part(path, env) for path in paths]
    labels, x = readers.labels_of(parts), readers.rows_of(parts, features)
    return x[0 : x.shape[0]].tolist(), None if labels is None else labels.tolist()


def written(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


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
