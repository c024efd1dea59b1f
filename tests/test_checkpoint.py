import re
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import sparse

from crl_jax import load
from crl_jax.data.fences import Fences
from crl_jax.fitting import checkpoint, checkpoint_folder, feed, networks, trainer
from crl_jax.fitting.prepare import prepare
from crl_jax.observations.continuous import Continuous
from crl_jax.recipes import RECIPES


def test_an_interrupted_fit_resumes_to_the_same_result(data, quick, tmp_path, monkeypatch):
    (x, env), saves, save = data.table(), [], checkpoint.Checkpoint.save

    def interrupted(self, state, best, log, final):
        save(self, state, best, log, final=True)
        saves.append(len(log))
        if saves == [1, 2]:
            raise KeyboardInterrupt

    expected = quick(800).fit(x, env).transform(x)
    monkeypatch.setattr(checkpoint.Checkpoint, "save", interrupted)
    model = quick(800, {"checkpoint_dir": tmp_path})
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, env)
    np.testing.assert_array_equal(model.fit(x, env).transform(x), expected)
    assert saves == [1, 2, 3, 4]
    model.fit(x[::-1], env[::-1])
    assert saves[4:] == [1, 2, 3, 4]


@pytest.fixture
def saves(monkeypatch):
    """The blocks that are trained from now on."""
    blocks, save = [], checkpoint.Checkpoint.save

    def counted(self, state, best, log, final):
        blocks.append(len(log))
        save(self, state, best, log, final)

    monkeypatch.setattr(checkpoint.Checkpoint, "save", counted)
    return blocks


def test_a_machine_that_rounds_otherwise_resumes(data, quick, tmp_path, saves, monkeypatch):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    dirty = x.copy()
    dirty[5, 2] = -9999
    with pytest.warns(UserWarning, match="-9999|outlier"):
        expected = model.fit(dirty, env).transform(x)
        for kind, name in ((Continuous, "forward"), (Fences, "mend")):
            exact = getattr(kind, name)
            monkeypatch.setattr(kind, name, lambda *a, f=exact: f(*a) * np.float32(1 + 1e-6))
        np.testing.assert_allclose(model.fit(dirty, env).transform(x), expected, atol=1e-3)
    assert saves == [1]


def test_an_edit_to_one_row_gives_the_fit_of_the_edited_data(data, quick, tmp_path, saves):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    edited = x.copy()
    edited[[1234, 1235]] = x[[1235, 1234]]
    model.fit(x, env)
    found = model.fit(edited, env).history_
    np.testing.assert_equal(found, quick(200).fit(edited, env).history_)
    model.fit(x, env)
    assert saves == [1, 1, 1]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_every_input_has_a_part_in_the_folders_name(form, quick, tmp_path):
    rng = np.random.default_rng(0)
    given = {
        "X": rng.poisson(20, (800, 12)),
        "env": np.arange(800) % 4,
        "covariates": rng.normal(size=(800, 1)),
        "size": rng.uniform(300, 400, 800),
    }

    def folder(normalize="counts", **changes):
        more = given | changes
        arguments = quick(normalize=normalize).get_params()
        task = prepare(form(more.pop("X")), more.pop("env"), arguments, **more)
        return checkpoint_folder.find_folder(tmp_path, *next(networks.train(task, 3)), None)

    folders = [folder(), folder(size=None), folder("log", size=None), folder(None, size=None)]
    for name, values in given.items():
        edited = values.copy()
        edited.flat[401] += 1
        folders.append(folder(**{name: edited}))
    assert len(set(folders)) == 8 and folder() == folders[0]


def test_the_data_is_digested_once_a_fit(data, quick, tmp_path, monkeypatch):
    calls, digest = [], feed.digest
    monkeypatch.setattr(feed, "digest", lambda parts: calls.append(1) or digest(parts))
    quick(200).fit(*data.table())
    assert not calls
    quick(200, {"checkpoint_dir": tmp_path}, n_restarts=2).fit(*data.table())
    assert len(calls) == 1 and len(list(tmp_path.iterdir())) == 2


def test_an_edit_to_an_own_start_starts_afresh_and_its_rounding_does_not(data, quick, tmp_path):
    task = prepare(*data.table(), quick().get_params())
    run = replace(*next(networks.train(task, 3)), own_code=True)
    start = run.first_state().params
    (progress := checkpoint_folder.find_folder(tmp_path, run, start) / "progress.npz").touch()
    for change, kept in ((1e-6, True), (1e-2, False)):
        checkpoint_folder.find_folder(tmp_path, run, jax.tree.map(partial(np.add, change), start))
        assert progress.exists() == kept


def test_runs_saved_alone_go_on_in_a_batch_and_back(data, quick, tmp_path, saves):
    task = prepare(*data.table(), quick(400, {"checkpoint_dir": tmp_path}).get_params())
    runs = next(networks.train(task, 3, count=3))
    (alone,) = trainer.train_batch(runs[1:2], 1, 1)
    together = trainer.train_batch(runs, 1, 3)
    again = [trainer.train_batch([run], 1, 1)[0] for run in runs]
    assert saves == [1, 2, 1, 2]
    jax.tree.map(np.testing.assert_array_equal, [alone, together], [together[1], again])
    assert len({float(one.history["loss"][-1]) for one in again}) == 3


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("s3://bucket/run")])
def test_a_url_does_not_become_a_local_folder(url, data, quick, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="only to local paths"):
        quick(200, {"checkpoint_dir": url}).fit(*data.table())
    with pytest.raises(ValueError, match="only to local paths"):
        model.save(url)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_an_earlier_release_is_named_and_not_resumed(data, quick, tmp_path, saves):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    expected, (folder,) = model.fit(x, env).transform(x), tmp_path.iterdir()
    old = folder.rename(tmp_path / folder.name[:16])
    with pytest.warns(UserWarning, match="earlier release.*not resumed"):
        np.testing.assert_array_equal(model.fit(x, env).transform(x), expected)
    assert saves == [1, 1] and (old / "progress.npz").exists()


def test_a_cut_checkpoint_is_named_and_trained_again(data, quick, tmp_path):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    expected = model.fit(x, env).transform(x)
    (other := tmp_path / "of another training").mkdir()
    (path,) = tmp_path.glob("*/progress.npz")
    whole = path.read_bytes()
    for damaged in (b"", whole[:100], whole[:-100], whole[:2000] + bytes(500) + whole[2500:]):
        path.write_bytes(damaged)
        with pytest.warns(UserWarning, match="checkpoint .* is truncated or damaged"):
            np.testing.assert_array_equal(model.fit(x, env).transform(x), expected)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The checkpoint")
        np.testing.assert_array_equal(model.fit(x, env).transform(x), expected)
    assert other.exists()


def test_a_cut_model_file_is_named(tmp_path):
    whole = (Path(__file__).parent / "fixtures/table_v1.safetensors").read_bytes()
    for length in (0, 4, 100, len(whole) - 1):
        (tmp_path / "model").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="model is truncated.*fit again"):
            load(tmp_path / "model")


def test_an_edit_to_an_own_loss_starts_afresh(data, quick):
    def name(target):
        def term(method, params, key, batch):
            return ((batch.mean((0, 1)) - np.full(12, target)) ** 2).sum()

        model = quick(method=RECIPES["hybrid"].with_term("own_weight", term, 1.0))
        runs = next(networks.train(prepare(*data.table(), model.get_params()), 3))
        shapes = runs[0].network.parameter_shapes
        zeros = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)
        return checkpoint_folder._code(runs[0], zeros)

    first, same, edited = (re.sub("0x[0-9a-f]+", "", name(target)) for target in (0.0, 0.0, 1.0))
    assert first == same != edited
