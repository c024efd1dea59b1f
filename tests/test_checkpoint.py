import re
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

from crl_jax import load
from crl_jax.fitting import checkpoint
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


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cut_checkpoint_is_named_and_trained_again(data, quick, tmp_path):
    (x, env), model = data.table(), quick(200, {"checkpoint_dir": tmp_path})
    expected = model.fit(x, env).transform(x)
    (other := tmp_path / "of another training").mkdir()
    for has_sizes in (True, False):
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        largest = max(files, key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:100])
        if not has_sizes:
            next(tmp_path.glob("*/sizes.json")).unlink()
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
        return checkpoint._code(runs[0], jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes))

    first, same, edited = (re.sub("0x[0-9a-f]+", "", name(target)) for target in (0.0, 0.0, 1.0))
    assert first == same != edited
