import re

import jax
import numpy as np
import pytest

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
