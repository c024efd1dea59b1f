"""Delimiters, headers, numbers, labels and extra rows in text files."""

import gzip
import warnings

import numpy as np
import pandas as pd
import pytest
from reading import read, written

from crl_jax.cli.labels import typed, typed_edges
from crl_jax.data.environments import index_environments
from crl_jax.io import covariates, readers
from crl_jax.io.part import Wanted

# What is left out or guessed must be said, and nothing else.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

XY = [[1.5, 2], [-0.25, 4]], ["x", "y"]


def sample(seed=0, n=12, p=4):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(3, 2, (3 * n, p))).add_prefix("f")
    return frame.assign(env=np.repeat(["control", "drug a", "b"], n))[["env", *frame]]


def contents(frame):
    return frame.drop(columns="env").to_numpy(float).tolist(), frame["env"].tolist()


def saved(folder, frame, name="data.csv", **options):
    return written(folder, frame.to_csv(**{"index": False} | options), name)


@pytest.mark.parametrize("sep, decimal", [(",", "."), (";", ","), ("\t", ","), (" ", ".")])
@pytest.mark.parametrize("tail", ["", " \n"])
def test_floats_round_trip(sep, decimal, tail, tmp_path):
    rng, frame = np.random.default_rng(0), sample(n=100)
    frame["f0"] *= 10.0 ** rng.integers(-300, 300, len(frame))
    text = frame.to_csv(index=False, sep=sep, decimal=decimal) + tail
    assert read(written(tmp_path, text)) == contents(frame)
    assert read(written(tmp_path, text.replace("-", "\N{MINUS SIGN}"))) == contents(frame)


@pytest.mark.parametrize("seed", range(30))
def test_any_way_to_write_a_table_gives_it_back(seed, tmp_path):
    rng = np.random.default_rng(seed)
    frame = (sample(seed).set_index("env") * 10.0 ** rng.integers(0, 7, 4)).round(2).reset_index()
    labels = rng.choice(
        ["a;b", "a;1", "c,d;e", "1,5", "x|y", "a 1 2 3", 'say "hi"', "\tt", "NA"], 3
    )
    frame["env"] = np.repeat(labels, 12)
    marks = str(rng.choice([".", ".,", ".'", ". ", ",", ",.", ",\xa0", ",’"]))
    spelling = str.maketrans({".": marks[0], ",": marks[1:]})
    text = frame.map(lambda x: x if isinstance(x, str) else f"{x:,.2f}".translate(spelling)).to_csv(
        sep=str(rng.choice(list(",;\t| "))),
        index=bool(rng.integers(2)),
        index_label=[None, False][rng.integers(2)],
        quoting=int(rng.integers(2)),
        lineterminator=str(rng.choice(["\n", "\r\n"])),
    )
    path = written(tmp_path, str(rng.choice(["", "\ufeff", "Plate 7\n\n"])) + text)
    expected = contents(frame)[0], frame["env"].str.strip().tolist()
    assert read(path) == expected


def test_rows_keep_their_line_numbers(tmp_path):
    text = gzip.compress(b"Title\r\n\r\nenv;a;b\r\nx;1,5;2\r\n\r\ny;-0,25;4\r\n")
    assert read(path := written(tmp_path, text, "a.csv.gz")) == XY
    assert readers.read_part(path, None).notes.index.tolist() == [4, 6]


@pytest.mark.parametrize(
    "text",
    [
        '"env" "a" "b"\n"1" "x" 1.5 2\n"2" "y" -0.25 4\n',
        '"env" "a" "b"\n"7" "x" 1,5 2\n"3" "y" -0,25 4\n',
        '"env"\t"a"\t"b"\n"1"\t"x"\t1.5\t2\n"2"\t"y"\t-0.25\t4\n',
        "env,a,b\n1,x,1.5,2\n2,y,-0.25,4\n",
        "env a b\ncell1 x 1.5 2\ncell2 y -0.25 4\n",
        "  env      a  b\n    x    1.5  2\n    y  -0.25  4\n",
        "env,400,410.5\nx,1.5,2\ny,-0.25,4\n",
        "env;400;410\nx;1,5;2\ny;-0,25;4,0\n",
        "Run,7\nBy,me\nenv,400,410\nx,1.5,2\ny,-0.25,4\n",
        ",,\n,env,a,b\n,x,1.5,2\n,y,-0.25,4\n",
        "env,a,b\nx,１．５,2\ny,(0.25),4\n",
        "env,a,b\nx,1.5,2\ny,0.25-,4\n",
    ],
)
def test_layouts(text, tmp_path):
    assert read(written(tmp_path, text)) == XY


OBJECTS = ["Image", "Image", "Cells", "Cells", "Nuclei"]
MEASURES = ["Metadata_Well", "Count", "AreaShape_Area", "AreaShape_Extent", "AreaShape_Area"]
JOINED = list(map("_".join, zip(OBJECTS, MEASURES, strict=True)))


def in_two_rows():
    return sample().set_axis(pd.MultiIndex.from_arrays([OBJECTS, MEASURES]), axis=1)


@pytest.mark.parametrize("env", ["Metadata_Well", "image_metadata_well"])
@pytest.mark.parametrize("title, sep", [("", ","), ("Plate 7\n", ";"), ("a\tb\n\n", "\t")])
def test_two_rows_of_names_are_joined(env, title, sep, tmp_path):
    path = written(tmp_path, title + in_two_rows().to_csv(index=False, sep=sep))
    assert read(path, env=env) == contents(sample())
    part = readers.read_part(path, env, Wanted(covariates=["Count"]))
    assert (part.env, part.spelling["Count"], *part.names) == tuple(JOINED)
    assert part.notes.index[0] == 3 + title.count("\n")
    picked = read(path, env=env, features=["AreaShape_Extent", "Nuclei_*"])[0]
    assert picked == sample()[["f2", "f3"]].to_numpy().tolist()
    with pytest.raises(ValueError, match="may be 'Cells_AreaShape_Area', 'Nuclei_AreaShape_Area'"):
        read(path, env="AreaShape_Area")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("labels", ["column", "index", "flat"])
def test_a_multiindex_of_pandas(suffix, labels, tmp_path):
    frame, env, path = in_two_rows().round(6), "Metadata_Well", tmp_path / f"data{suffix}"
    if labels != "column":
        frame, env = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0], name="env")), None
    frame = frame.reset_index() if labels == "flat" else frame
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path)
    assert read(path, env=env) == contents(sample().round(6))
    assert readers.read_part(path, env).names == JOINED[1:]


def test_an_empty_column_between_two_objects_has_no_name(tmp_path):
    path = written(tmp_path, "Image,Cells,,Nuclei\nenv,Area,,Area\nx,1.5,,2\ny,-0.25,,4\n")
    assert read(path) == XY


@pytest.mark.parametrize("units", ["-,mm,mm", ",mm,mm", "[label],mm,s"])
def test_units_that_repeat_are_no_names(units, tmp_path):
    path = written(tmp_path, f"Plate 7\nenv,a,b\n{units}\nx,1.5,2\ny,-0.25,4\n")
    with pytest.warns(UserWarning, match="line 3.*units"):
        assert read(path, features=["a", "b"]) == XY


@pytest.mark.parametrize("label", ["A;B", "A;1", "1;2;3;4", "A|B", "a 1 2"])
def test_labels_may_hold_other_delimiters(label, tmp_path):
    path = written(tmp_path, f"env,a\n{label},5\n{label},6\n{label},7\n")
    assert read(path) == ([[5], [6], [7]], [label] * 3)


@pytest.mark.parametrize(
    "text, message",
    [
        ('"env" "a" "b"\n"x" 1 2\n"y"  4\n"y" 3 4\n', "line 3 is truncated or lacks a cell"),
        ("env,a\nx,1,234\nx,2,500\n", "column 3, which has no name"),
        ("a,b\n1,5,2\n1,6,3\n", "column 3, which has no name"),
        ('a,env\n1,x\n2,"y\n3,z\n', "truncated"),
        ("a,b\n1,2\nnan,nan\n", "line 3, column 'a' holds 'nan'"),
        ("env,a\nx,1\ny,10²\n", "holds '10²'"),
        ("env,a\nx,1\ny,True\n", "holds 'True'"),
        ('env,a\nx,0.5\ny,0.7\ny,"1,5"\n', "line 4.*does not fit the file's marks"),
        ("env,a\nx\0,1\n", "line 2 holds a NUL"),
        ("env,a,b\nx,NA,NA\ny,1,2\n", "line 2, column 'a'"),
        ("a,b\nNA,NA\n1,2\n", "line 2, column 'a'"),
        ("env,a,b\nx,1,2\ny,3,4\nz", "line 4.*truncated"),
    ],
)
def test_refusals(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(written(tmp_path, text))


@pytest.mark.parametrize("names", [[400, 410, 420], [0.5, 1.0, 1.5], [7157, 672, 1956], [1, 2, 3]])
def test_numbers_as_the_only_names(names, tmp_path):
    frame = sample(p=3).drop(columns="env").set_axis(names, axis=1)
    path, expected = saved(tmp_path, frame), (frame.to_numpy().tolist(), None)
    with pytest.warns(UserWarning, match="line 1 .* taken as the column names"):
        assert read(path) == expected
    assert read(path, header=1) == expected
    with pytest.raises(ValueError, match="Add a header.*--header=1"):
        read(saved(tmp_path, frame, header=False))


def test_flags_settle_the_layout(tmp_path):
    path = written(tmp_path, "a;long;title\n" * 150 + "env:a:b\nx:1.5:2\ny:-0.25:4\n")
    assert read(path, header=151, delimiter=":") == XY
    with pytest.raises(ValueError, match="no columns from line 200"):
        read(path, header=200)


@pytest.mark.parametrize(
    "sep, mark", [(";", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ","), ("|", ",")]
)
def test_a_mark_that_may_stand_for_thousands_takes_a_flag(sep, mark, tmp_path):
    path = written(tmp_path, f'env{sep}a\nx{sep}987\ny{sep}"1{mark}250"\n')
    with pytest.raises(ValueError, match="line 3, column 'a'.*--thousands=.*--decimal="):
        read(path)
    assert read(path, thousands=mark)[0] == [[987], [1250]]
    assert read(path, decimal=",."[mark == ","])[0] == [[987], [1250]]
    assert read(path, decimal=mark)[0] == read(path, thousands=" ")[0] == [[987], [1.25]]
    with pytest.raises(ValueError, match="cannot both be"):
        read(path, decimal=mark, thousands=mark)


@pytest.mark.parametrize(
    "sep, late, values",
    [
        (";", "0,5;1", [2, 0.5]),
        (";", "1.234,5;1", [2, 1234.5]),
        (";", "1.234.567;1.000", [2, 1234567]),
        (";", "1.234;0.5", [2, 1.234]),
        (";", "1,234;0,5", [2, 1.234]),
        (";", "1 234;1", [2, 1234]),
        ("\t", "12,34,567\t1", [2, 1234567]),
        (",", '"0,5",1', [2, 0.5]),
        (",", "1.234,1", [2, 1.234]),
    ],
)
def test_marks_are_judged_on_the_whole_file(sep, late, values, tmp_path):
    path = written(tmp_path, f"a{sep}b\n" + f"2{sep}3\n" * 300 + late)
    assert [row[0] for row in read(path)[0][-2:]] == values


@pytest.mark.parametrize(
    "text, values",
    [
        ("a;b\n1.234;0,5\n987;1,5\n", [1234, 987]),
        ('a,b\n"1,234",0.5\n987,1.5\n', [1234, 987]),
        ("a\tb\n1.234\t1\n2.500\t2\n", [1.234, 2.5]),
    ],
)
def test_a_likely_reading_is_announced(text, values, tmp_path):
    with pytest.warns(UserWarning, match=f"line 2.*thousands.*read as {values[0]}"):
        assert [row[0] for row in read(written(tmp_path, text))[0]] == values


@pytest.mark.parametrize("mark", ".,")
def test_a_column_that_seems_to_use_the_decimal_mark_for_thousands(mark, tmp_path):
    path = written(tmp_path, "a;b\n441;0.5\n3.397;1\n760;2\n".replace(".", mark))
    with pytest.warns(UserWarning, match="line 3, column 'a'.*thousands"):
        assert read(path)[0][1] == [3.397, 1]
    assert read(path, decimal=mark)[0][1] == [3.397, 1]


def test_a_long_file_with_three_decimals_throughout(tmp_path):
    text, expected = "a,b\n" + "1.250,3\n" * 200, [[1.25, 3]] * 200
    assert read(written(tmp_path, text))[0] == expected
    with pytest.warns(UserWarning, match="thousands.*read as decimals"):
        assert read(written(tmp_path, text.replace(",", "\t")))[0] == expected
    for other in (text.replace(",", ";"), text.replace(",", "\t") + "0,5\t1"):
        with pytest.raises(ValueError, match="thousands"), warnings.catch_warnings(action="ignore"):
            read(written(tmp_path, other))


def test_labels_are_no_evidence_of_the_decimal_mark(tmp_path):
    with pytest.raises(ValueError, match="thousands"):
        read(written(tmp_path, "env;a\n0.5;1.234\n1.5;2.345\n"))


@pytest.mark.parametrize("words", [("True", "False"), ("TRUE", "FALSE")])
@pytest.mark.parametrize("gap", ["\n", "  \n", ",,\n"])
def test_a_blank_line_beside_true_and_false(words, gap, tmp_path):
    path = written(tmp_path, f"env,a,on\nx,1.5,{words[0]}\n{gap}y,2,{words[1]}\n")
    assert read(path)[0] == [[1.5, 1], [2, 0]]
    parts = [readers.read_part(path, None, Wanted(covariates=["on"]))]
    assert covariates.batches_among(parts, ["on"], []) == []
    assert covariates.covariates_of(parts, ["on"], [])["on"].tolist() == [1, 0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "mac-roman", "utf-8-sig"])
@pytest.mark.parametrize("rows", [1, 3000])
def test_another_encoding_takes_a_flag(encoding, rows, tmp_path):
    path = written(tmp_path, ("env,a\n" + "x,1\n" * rows + "Müller,2\n").encode(encoding))
    assert read(path, encoding=encoding) == ([[1]] * rows + [[2]], ["x"] * rows + ["Müller"])
    if encoding != "utf-8-sig":
        with pytest.raises(ValueError, match="--encoding"):
            read(path)


@pytest.mark.parametrize(
    "name, statistic",
    [
        *((name, "sum") for name in ("Total", "GRAND TOTAL", "Sum:", "Summe", "", "b", "9000")),
        *((name, "mean") for name in ("Mean", "Average", "")),
        ("Median", "median"),
        ("SD", "std"),
        ("Total", "first"),
    ],
)
@pytest.mark.parametrize("on_top", [False, True])
def test_a_summary_row_is_left_out_and_named(name, statistic, on_top, tmp_path):
    frame = sample()
    row = frame.groupby(np.zeros(36)).agg(dict.fromkeys(frame.columns[1:], statistic))
    pieces = [frame, row.round(3).assign(env=name)][:: -1 if on_top else 1]
    with pytest.warns(UserWarning, match=f"left out line {2 if on_top else 38}.* a total"):
        assert read(saved(tmp_path, pd.concat(pieces)[frame.columns])) == contents(frame)


def test_summaries_of_other_shapes(tmp_path):
    frame = sample()
    x = frame.drop(columns="env")

    def subtotals(name):
        groups = frame.groupby("env", sort=False)
        sums = [(g, x.loc[g.index].agg(["sum"]).assign(env=name.format(k))) for k, g in groups]
        return pd.concat([*sum(sums, ()), x.agg(["sum"]).assign(env="Grand Total")])

    footer = x.agg(["mean", "std", "count", "sem"]).rename_axis("env").reset_index()
    for table, index in (
        *((subtotals(name), False) for name in ("{} Total", "Subtotal", "")),
        (pd.concat([frame, footer]), False),
        (pd.concat([frame, pd.DataFrame({"env": ["Total"]})]), False),
        (pd.concat([frame, x.agg(["sum"]).rename({"sum": "Total"})]), True),
        (pd.concat([frame, x[["f1", "f2", "f3"]].agg(["sum", "mean"])]), False),
    ):
        with pytest.warns(UserWarning, match="left out"):
            assert read(saved(tmp_path, table, index=index)) == contents(frame)
    with pytest.warns(UserWarning, match="left out line 38, line 39"):
        assert (
            read(saved(tmp_path, pd.concat([x, x.agg(["sum", "mean"])])))[0] == contents(frame)[0]
        )


@pytest.mark.parametrize("name", ["total", "Mean", "MAX", "all"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_an_environment_may_have_the_name_of_a_summary(name, shuffled, tmp_path):
    frame = sample(n=40).replace({"b": name})
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    assert read(saved(tmp_path, frame)) == contents(frame)
    with pytest.warns(UserWarning, match="left out line 122"):
        total = frame.drop(columns="env").agg(["sum"]).assign(env=name)
        assert read(saved(tmp_path, pd.concat([frame, total]))) == contents(frame)
    frame = sample().iloc[:25].replace({"b": name})
    assert read(saved(tmp_path, frame), known=[name]) == contents(frame)


def test_a_few_rows_called_total_that_sum_up_nothing_are_named(tmp_path):
    frame = sample().replace({"b": "total"})
    with pytest.warns(UserWarning, match="line 26 is called 'total'.*read as data"):
        assert read(saved(tmp_path, frame)) == contents(frame)


def test_data_is_not_taken_for_a_summary(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape, scale = (rng.integers(3, 60), rng.integers(2, 30)), rng.choice([0.05, 1, 5])
        x = rng.poisson(scale, shape) if rng.integers(2) else rng.normal(0, scale, shape).round(1)
        assert read(saved(tmp_path, pd.DataFrame(x).add_prefix("f")))[0] == x.tolist()


def test_units_notes_and_remarks_are_left_out_and_named(tmp_path):
    head, rows = "env,a,b\n", "x,1.5,2\ny,-0.25,4\n"
    for text, message in {
        f"{head},mg,1/s\n{rows}": "line 2 .*units",
        f"{head}[-],[mg],%\n{rows}": "line 2 .*units",
        f"```csv\n{head}{rows}```\n": "line 5 .*note",
        f"{head}{rows}\nSource: lab\nDraft\n": "line 5 .*line 6 .*note",
        (head + rows).replace("\n", ",checked\n"): "column 'checked'",
    }.items():
        with pytest.warns(UserWarning, match=message):
            assert read(written(tmp_path, text)) == XY


def test_text_that_differs_between_files_is_no_remark(tmp_path):
    paths = [written(tmp_path, f"a,lab\n1,{lab}\n2,{lab}\n", f"{lab}.csv") for lab in "pq"]
    with pytest.raises(ValueError, match="column 'lab' holds text"):
        read(*paths)


def test_a_file_that_lacks_the_others_labels_is_named(tmp_path):
    first, bare = written(tmp_path, "env,a\nx,1\ny,2\n"), written(tmp_path, "a,b\n3,4\n", "z.csv")
    for paths in ((first, bare), (bare, first)):
        with pytest.raises(ValueError, match="z.csv has no column 'env'.*data.csv"):
            read(*paths, features=["a"])
    with pytest.warns(UserWarning, match="z.csv has no column 'env'"):
        assert read(first, bare, features=["a"], needed=False)[1] == ["x", "y", ""]
    assert read(written(tmp_path, "env,a\nx,1\n", "x.csv"), bare, features=["a"])[1] == ["x", "z"]


def test_labels_that_are_not_needed_are_not_checked(tmp_path):
    path = written(tmp_path, "env,a\n,1\nx,2\nX,4\n,9\n")
    assert read(path, needed=False) == ([[1], [2], [4], [9]], ["", "x", "X", ""])


@pytest.mark.parametrize(
    "labels, control, expected",
    [
        (["0.0", "1.0", "2"], ["0"], ([0, 1, 2], 0)),
        (["0.0", "1.00", "-1.0"], ["1.0"], ([0, 1, -1], 1)),
        (["0.0", "0.5", "1.0"], ["0"], (["0.0", "0.5", "1.0"], "0.0")),
        (["0.0", "0.5", "0"], [], (["0", "0.5", "0"], "0")),
        (["0,0", "1,0", "2,0"], ["0"], (["0,0", "1,0", "2,0"], "0,0")),
        (["0e+00", "1e+00"], [], (["0e+00", "1e+00"], "0e+00")),
        (["1", "1.000", "01"], ["1"], (["1", "1.000", "01"], "1")),
        (["1.1", "1.10"], ["1.10"], (["1.1", "1.10"], "1.10")),
        (["é", "e\u0301", "x"], ["e\u0301"], (["é", "é", "x"], "é")),
    ],
)
def test_one_label_in_several_spellings(labels, control, expected, tmp_path):
    path = written(tmp_path, "env;a\n" + "".join(f"{label};1\n" for label in labels))
    env, found = typed([], np.array(read(path)[1], object), control)
    assert (
        env.tolist(),
        index_environments(env.repeat(30), found, 30 * len(env)).labels[0],
    ) == expected


def test_edges_name_labels_as_the_file_does():
    assert typed_edges(["1.0:2.0"], np.arange(3)) == [(1, 2)]


def test_labels_that_look_alike_are_named(tmp_path):
    with pytest.warns(UserWarning, match="'x' and 'x.' look alike"):
        assert read(written(tmp_path, "env,a\nx,1\nx.,2\n"))[1] == ["x", "x."]
