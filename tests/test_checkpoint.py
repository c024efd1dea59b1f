import re
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

from crl_jax import load
from crl_jax.fitting import checkpoint, checkpoint_folder, trainer
from crl_jax.fitting.prepare import prepare
from crl_jax.fitting.search import Search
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


def test_rows_that_another_machine_rounds_otherwise_resume(data, quick, tmp_path, saves):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    noise = np.random.default_rng(0).standard_normal(x.shape, np.float32)
    expected = model.fit(x, env).transform(x)
    np.testing.assert_allclose(model.fit(x + 1e-6 * noise, env).transform(x), expected, atol=1e-3)
    assert saves == [1]
    model.fit(x + 1e-3 * noise, env)
    assert saves == [1, 1]


def test_runs_saved_alone_go_on_in_a_batch_and_back(data, quick, tmp_path, saves):
    task = prepare(*data.table(), quick(400, {"checkpoint_dir": tmp_path}).get_params())
    runs = next(Search(task).train(3, runs=3))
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


def rewrite_as_the_first_release(folder):
    import orbax.checkpoint as ocp

    saved = checkpoint._read(folder)
    old = {
        "leaves": [leaf[None] for leaf in saved["leaves"]],
        "log": {name: column[:, None] for name, column in saved["log"].items()},
    }
    for path in list(folder.iterdir()):
        path.unlink()
    with ocp.CheckpointManager(folder) as manager:
        manager.save(1, args=ocp.args.StandardSave(old))


def test_a_checkpoint_in_the_first_releases_format_resumes(data, quick, tmp_path, saves):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    expected, (folder,) = model.fit(x, env).transform(x), tmp_path.iterdir()
    rewrite_as_the_first_release(folder)
    np.testing.assert_array_equal(model.fit(x, env).transform(x), expected)
    assert saves == [1]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cut_checkpoint_of_the_first_release_is_trained_again(data, quick, tmp_path, saves):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    expected, (folder,) = model.fit(x, env).transform(x), tmp_path.iterdir()
    rewrite_as_the_first_release(folder)
    files = (path for path in folder.rglob("*") if path.is_file())
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.warns(UserWarning, match="checkpoint .* is truncated or damaged"):
        np.testing.assert_array_equal(model.fit(x, env).transform(x), expected)
    assert saves == [1, 1] and not checkpoint._orbax_steps(folder)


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
        runs = next(Search(prepare(*data.table(), model.get_params())).train(3))
        shapes = runs[0].network.parameter_shapes
        zeros = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)
        return checkpoint_folder._code(runs[0], zeros)

    first, same, edited = (re.sub("0x[0-9a-f]+", "", name(target)) for target in (0.0, 0.0, 1.0))
    assert first == same != edited
