import contextlib
import csv
import io
import json
import shutil

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from crl_jax import metrics
from crl_jax.cli import main

NAMES = ["<b>", "=1+1", "NA"]


@pytest.fixture(scope="module")
def fitted(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    frame = table[0].rename(columns={"f0": "<script>$x$"}).assign(condition=table[1])
    frame.to_csv(folder / "data.csv", index=False)
    flags = ["--env=condition", "--control=untreated", f"--out={folder / 'out'}"]
    assert main(["fit", str(folder / "data.csv"), *flags]) == 0
    return folder


def test_fit_writes_everything_and_labels_stay_text(fitted, data):
    out = fitted / "out"
    assert len(list(out.iterdir())) == 16
    header, *rows = csv.reader((out / "latents.csv").read_text().splitlines())
    assert header == ["environment", "<b>", "'=1+1", "NA"]
    assert [row[0] for row in rows[::2000]] == ["untreated", "<b>", "'=1+1", "NA"]
    assert metrics.mcc(data.z.reshape(-1, 3), np.array(rows)[:, 1:].astype(float)) > 0.97
    graph, summary = (
        nx.read_graphml(out / "graph.graphml"),
        json.loads((out / "summary.json").read_text()),
    )
    assert list(graph) == summary["latent_names"] == NAMES
    assert summary["verdict"] == "ok" and summary["checks"]["restart_agreement"] > 0.95
    assert graph.size() == len(pd.read_csv(out / "edges.csv")) == 3


def test_transform_matches_columns_by_name_and_overwrites_only_when_asked(fitted, tmp_path, capsys):
    frame = pd.read_csv(fitted / "data.csv", keep_default_na=False)
    frame.iloc[:, ::-1].to_csv(tmp_path / "new.tsv", sep="\t", index=False)
    command = ["transform", str(fitted / "out/model.safetensors"), str(tmp_path / "new.tsv")]
    command += ["--env=condition", f"--out={tmp_path / 'z.csv'}"]
    (tmp_path / "z.csv").write_text("mine")
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "z.csv").read_text() == "mine"
    assert main([*command, "--overwrite"]) == 0
    assert (tmp_path / "z.csv").read_text() == (fitted / "out/latents.csv").read_text()


def test_transform_takes_the_table_flags_and_needs_no_labels(fitted, tmp_path, capsys):
    frame = pd.read_csv(fitted / "data.csv", keep_default_na=False)[:4]
    frame["condition"] = ["", "Müller", "müller", ""]
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame[:2].to_excel(book, sheet_name="old")
        frame.to_excel(book, sheet_name="new", startrow=2)
    expected = pd.read_csv(fitted / "out/latents.csv")[:4].iloc[:, 1:]
    for name, flag, value in (("a.csv", "--encoding", "cp1252"), ("a.xlsx", "--sheet", "new")):
        command = ["transform", str(fitted / "out/model.safetensors"), str(tmp_path / name)]
        command += ["--env=condition", "--overwrite", f"--out={tmp_path / 'z.csv'}"]
        assert main(command) == 2 and flag in capsys.readouterr().err
        assert main([*command, flag, value, "--thousands=."]) == 0
        found = pd.read_csv(tmp_path / "z.csv", keep_default_na=False)
        assert found.pop("environment").tolist() == frame["condition"].tolist()
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_fit_takes_the_table_flags(tmp_path, capsys):
    rows = "".join(f"{i % 2}.0:{i + 1}.234:{i}\n" for i in range(80))
    (data := tmp_path / "a.txt").write_text(f"Zoë\nenv:a:b\n{rows}2.0:n/a:1", "utf-16")
    command = ["fit", str(data), "--control=0", f"--out={tmp_path / 'out'}", "--header=2"]
    assert main([*command, "--encoding=utf-16", "--delimiter=:", "--decimal=,"]) == 2
    assert "line 83, column 'a' holds 'n/a'" in capsys.readouterr().err
    for flag in ("--encoding=nope", "--decimal=;", "--delimiter=ab", "--header=0"):
        with pytest.raises(SystemExit, match="2"):
            main([*command, flag])
        assert flag.partition("=")[0] in capsys.readouterr().err


def test_the_report_in_a_browser(fitted):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    api = pytest.importorskip("playwright.sync_api")
    url, trouble = (fitted / "out/report.html").as_uri(), []
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda r: r.url.startswith((url, "data:")) or trouble.append(r.url))
        page.set_viewport_size({"width": 400, "height": 800})
        page.goto(url)
        assert page.locator("#verdict h2").inner_text() == "Verdict: ok"
        assert page.locator("#latents h3").all_inner_texts() == NAMES
        assert page.locator("b, script").count() == 0
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert not trouble


def test_simulated_data_fits_and_divergence_leaves_nothing(tmp_path, capsys):
    # Shapes that other tests compile too.
    flags = ["--d=3", "--dim_x=12", "--n=2000", "--mixing=linear"]
    assert main(["simulate", *flags, f"--out={tmp_path}"]) == 0
    command = ["fit", str(tmp_path / "data.csv"), f"--out={tmp_path / 'fit'}", "--n_restarts=1"]
    assert main([*command, "--config=steps=200,learning_rate=1e30"]) == 1
    assert "diverged" in capsys.readouterr().err and not (tmp_path / "fit").exists()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*command, "--config=steps=600"]) == 0
    assert "Verdict: " in printed.getvalue()
    z = pd.read_csv(tmp_path / "fit/latents.csv").drop(columns="environment")
    assert metrics.mcc(np.load(tmp_path / "truth.npz")["latents"], z) > 0.95


@pytest.mark.parametrize(
    "flags, message",
    [
        ([], "--env"),
        (["--env=nope"], "no column 'nope'"),
        (["--env=condition", "--control=nope"], "'nope' is not among"),
        (["--env=condition", "--control=untreated", "--features=f1,nope"], "no column 'nope'"),
        (["--method=nope"], "method must be"),
        (["--config=stpes=1"], "Did you mean 'steps'"),
    ],
)
def test_bad_flags_get_one_line(flags, message, fitted, tmp_path, capsys):
    assert main(["fit", str(fitted / "data.csv"), f"--out={tmp_path}", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())
