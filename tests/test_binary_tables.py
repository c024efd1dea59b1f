"""Workbooks, Parquet and npz."""

import os
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image
from reading import read

from crl_jax.io import limits, readers, workbook

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, LABELS = [[1.5, 2], [-0.25, 4], [0.1, 7], [9, 1]], ["01", "01", "Müller/2", "Müller/2"]
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(env=LABELS)
ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]


def book(folder, **sheets):
    found = openpyxl.Workbook()
    found.remove(found.active)
    for name, rows in sheets.items():
        sheet = found.create_sheet(name)
        for row in rows:
            sheet.append(row)
    found.save(folder / "data.xlsx")
    return folder / "data.xlsx"


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Plate 7"], [], ["Exported", "Monday"], *ROWS[:3], [], [" "], *ROWS[3:]],
        [["Title"], [], *([None, None, *row] for row in ROWS)],
        [[400, 410.5, "env"], *ROWS[1:]],
        [[str(cell).replace(".", ",") for cell in row] for row in ROWS],
        [[None, *ROWS[0]], *([number, *row] for number, row in enumerate(ROWS[1:]))],
    ],
)
def test_sheets_as_people_lay_them_out(rows, tmp_path):
    assert read(book(tmp_path, notes=[["Read me"], ["By", "me"]], data=rows)) == (X, LABELS)


def test_the_choice_of_a_sheet(tmp_path):
    path = book(tmp_path, old=ROWS[:2], new=ROWS)
    with pytest.raises(ValueError, match="'old', 'new'.*--sheet"):
        read(path)
    assert read(path, sheet="NEW") == read(path, sheet="2") == (X, LABELS)
    with pytest.raises(ValueError, match="no sheet '3'. It has 'old', 'new'"):
        read(path, sheet="3")
    with pytest.warns(UserWarning, match="read the sheet 'new'.*not 'doses'"):
        assert read(book(tmp_path, doses=[["a", "b"], [1, 2]], new=ROWS)) == (X, LABELS)
    with pytest.raises(ValueError, match="no table in 'blank'"):
        read(book(tmp_path, blank=[]))


def test_cells_of_a_sheet_that_are_no_data(tmp_path):
    with pytest.warns(UserWarning, match=r"left out row 6 \('Total'\)"):
        path = book(tmp_path, data=[*ROWS, ["=SUM(A2:A5)", "=SUM(B2:B5)", "Total"]])
        assert read(path) == (X, LABELS)
    for cell, message in (("#DIV/0!", "#DIV/0!"), (None, "missing"), (pd.Timestamp(0), "1970")):
        with pytest.raises(ValueError, match=f"row 6, column 'a' .*{message}"):
            read(book(tmp_path, data=[*ROWS, [cell, 1, "x"]]))
    with pytest.raises(ValueError, match="no rows"):
        read(book(tmp_path, data=ROWS[:1]))


def test_a_sheet_that_misstates_its_size_is_read_whole(tmp_path):
    with (
        zipfile.ZipFile(book(tmp_path, data=ROWS)) as source,
        zipfile.ZipFile(path := tmp_path / "other.xlsx", "w") as target,
    ):
        assert b"A1:C5" in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"A1:C5", b"A1:B2"))
    assert read(path) == (X, LABELS)


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_SHEET_CELLS"])
def test_oversized_and_damaged_workbooks_are_refused(limit, tmp_path, monkeypatch):
    path = book(tmp_path, data=ROWS)
    monkeypatch.setattr(workbook, limit, 10)
    with pytest.raises(ValueError, match="past the limit"):
        read(path)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="truncated"):
        read(path)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_index("env"),
        FRAME.set_index("env", drop=False),
        FRAME.set_axis([7, 3, 3, 1]),
        FRAME.set_axis(list("pqrs")),
        FRAME.set_axis([7, 3, 2, 1]).rename_axis("cell"),
        FRAME.rename_axis("cell"),
        FRAME.set_index("env", append=True),
        FRAME.astype({"env": "category"}).set_index("env").rename_axis("Environment"),
        FRAME.set_index("env").set_axis([10, 20], axis=1),
    ],
)
def test_parquet_with_an_index(frame, tmp_path):
    frame.to_parquet(path := tmp_path / "data.parquet")
    assert read(path) == (X, LABELS)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_labels_as_unnamed_row_names(suffix, tmp_path):
    path = tmp_path / f"data.{suffix}"
    getattr(FRAME.set_index("env").rename_axis(None), f"to_{suffix}")(path)
    assert read(path, env="index") == (X, LABELS)
    with pytest.warns(UserWarning, match="row names serve"):
        assert read(path) == (X, LABELS)


@pytest.mark.parametrize("name", ["data", "data.parquet"])
@pytest.mark.parametrize("index", [None, "env", "cell"])
def test_partitioned_parquet(name, index, tmp_path):
    frame = FRAME.assign(cell=[4, 3, 2, 1]) if index == "cell" else FRAME
    frame = frame.set_index(index) if index else frame
    frame.to_parquet(path := tmp_path / name, partition_cols=["env"])
    for marker in ("_SUCCESS", ".part.crc", "README.md"):
        (path / marker).write_text("x")
    assert read(path) == (X, LABELS)


def test_the_files_of_a_parquet_folder_keep_their_order_types_and_columns(tmp_path, monkeypatch):
    FRAME[:2].astype({"a": "float32"}).to_parquet(first := tmp_path / "part.2.parquet")
    FRAME[2:].to_parquet(tmp_path / "part.10.parquet")
    assert read(tmp_path) == (X, LABELS)
    FRAME[:2].drop(columns="env").to_parquet(first)
    with pytest.raises(ValueError, match="row 1, column 'env' has no label"):
        read(tmp_path)
    monkeypatch.setattr(limits, "MAX_CELLS", 11)
    with pytest.raises(ValueError, match="past the limit"):
        read(tmp_path)


def test_a_table_among_images_does_not_make_a_parquet_folder(tmp_path):
    FRAME.to_parquet(tmp_path / "about.parquet")
    Image.new("L", (8, 8)).save(tmp_path / "1.png")
    assert readers._format(tmp_path) is None


def test_a_total_in_parquet(tmp_path):
    frame = pd.concat([FRAME.rename(index=str), FRAME[["a", "b"]].agg(["sum"])])
    frame.to_parquet(path := tmp_path / "data.parquet")
    with pytest.warns(UserWarning, match=r"left out row 5 \('sum'\)"):
        assert read(path) == (X, LABELS)


@pytest.mark.parametrize(
    "env",
    [
        np.array(LABELS),
        np.array(LABELS)[:, None],
        np.char.encode(LABELS),
        np.array(LABELS, object),
        np.array(LABELS, np.dtypes.StringDType()),
        np.array([label.encode() for label in LABELS], object),
        np.array(list(np.array(LABELS)), object),
    ],
)
def test_text_labels_in_an_npz(env, tmp_path):
    x, names = np.asfortranarray(X, object), np.array(["µ", "b"], object)
    # NumPy warns that it pickles its own strings.
    with warnings.catch_warnings(action="ignore"):
        np.savez_compressed(path := tmp_path / "a.npz", X=x, env=env, features=names, more={"a": 1})
    assert read(path, features=["µ", "b"]) == (X, LABELS)


def test_bytes_in_an_npz_take_the_encoding(tmp_path):
    np.savez(path := tmp_path / "a.npz", X=X, env=np.char.encode(LABELS, "cp1252"))
    assert read(path, encoding="cp1252") == (X, LABELS)
    with pytest.raises(ValueError, match="--encoding"):
        read(path)


def test_a_pickle_in_an_npz_runs_no_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(path := tmp_path / "a.npz", X=X, env=np.array([Call()] * 4))
    with pytest.raises(ValueError, match=r"'env' holds pickled objects.*astype\(str\)"):
        read(path)
    assert not (tmp_path / "ran").exists()
