import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from crl_jax import load
from crl_jax.support.atomic import replacing

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_saved_model_is_the_same_model(model, table, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded, frame = load(tmp_path / "model.safetensors"), table[0].iloc[:99, ::-1]
    assert loaded.get_params() == model.get_params()
    assert (loaded.diagnostics_, loaded.targets_) == (model.diagnostics_, model.targets_)
    assert list(loaded.graph_.edges(data=True)) == list(model.graph_.edges(data=True))
    np.testing.assert_array_equal(loaded.transform(frame), model.transform(frame))
    np.testing.assert_array_equal(loaded.log_odds(frame), model.log_odds(frame))
    np.testing.assert_array_equal(loaded.sample(9, ["NA"], 0), model.sample(9, ["NA"], 0))


@pytest.mark.parametrize("name", ["table", "images"])
def test_version_1_files_still_give_what_they_gave(name):
    model, then = load(FIXTURES / f"{name}_v1.safetensors"), np.load(FIXTURES / f"{name}_v1.npz")
    np.testing.assert_allclose(model.transform(then["x"]), then["z"], atol=1e-3)
    np.testing.assert_allclose(
        model.inverse_transform(then["z"]), then["decoded"], atol=0.01, rtol=1e-3
    )
    assert model.sample(2, model.environments_[:1]).shape[1:] == then["x"].shape[1:]


@pytest.mark.parametrize("seed", range(20))
def test_a_cut_or_a_flipped_bit_is_refused(seed, tmp_path):
    content = bytearray((FIXTURES / "table_v1.safetensors").read_bytes())
    place = np.random.default_rng(seed).integers(len(content))
    content[place] ^= 1
    (tmp_path / "model").write_bytes(content[:place] if seed % 2 else content)
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model")


def test_newer_and_foreign_files_are_refused(tmp_path):
    source, path = FIXTURES / "table_v1.safetensors", tmp_path / "model"
    with safe_open(source, "np") as file:
        document = json.loads(file.metadata()["crl_jax"])
    save_file(load_file(source), path, {"crl_jax": json.dumps(document | {"version": 2})})
    with pytest.raises(ValueError, match="version 2, newer"):
        load(path)
    save_file(load_file(source), path)
    with pytest.raises(ValueError, match="not a crl_jax model"):
        load(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
