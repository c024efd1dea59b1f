import copy
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from crl_jax import load
from crl_jax.store.file import checksum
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


def test_the_arguments_saved_are_those_of_the_fit(model, table, tmp_path):
    changed = copy.copy(model).set_params(method="vae", control="NA", config__steps=1)
    changed.save(tmp_path / "model")
    assert load(tmp_path / "model").get_params() == model.get_params()
    assert pickle.loads(pickle.dumps(changed)).get_params() == changed.get_params()


def edited(source, folder, change):
    """Return a file like `source`, with its record changed in place and its checksum mended."""
    with safe_open(source, "np") as file:
        document = json.loads(file.metadata()["crl_jax"])
    change(document["model"])
    document["sha256"] = checksum(document["model"], tensors := load_file(source))
    save_file(tensors, folder / "edited", {"crl_jax": json.dumps(document)})
    return folder / "edited"


def test_format_1_arguments_that_changed_after_the_fit_are_corrected(tmp_path):
    source, later = FIXTURES / "format1/log.safetensors", {"method": "vae", "normalize": None}
    later |= {"encoder": "custom", "control": "x", "intervention": "imperfect"}
    found = load(edited(source, tmp_path, lambda record: record["options"].update(later)))
    assert found.get_params() == load(source).get_params() | {"encoder": "mlp", "control": 0}


@pytest.mark.parametrize(
    "version, part, key, message",
    [
        (1, "architecture", "method", "unknown method 'later'"),
        (2, "method", "name", "unknown method 'later'"),
        (2, "observation", "kind", "unknown observation model 'later'"),
        (2, "latents", "kind", "unknown latent model 'later'"),
        (2, "network", "encoder", "unknown encoder 'later'"),
    ],
)
def test_an_unknown_part_is_refused(version, part, key, message, tmp_path):
    source = FIXTURES / f"format{version}/hybrid.safetensors"
    with pytest.raises(ValueError, match=message):
        load(edited(source, tmp_path, lambda record: record[part].update({key: "later"})))


@pytest.mark.parametrize(
    "name, constant, value",
    [
        ("hybrid", "clip", 3.0),
        ("contrastive", "input_gain", 0.1),
        ("contrastive", "leak", 0.5),
        ("keypoint", "blurs", [0.1, 0.2]),
        ("keypoint", "linear_gain", 2.0),
        ("keypoint", "square_gain", 0.1),
        ("keypoint", "lowest_score", -3.0),
        ("keypoint", "frame", 3.0),
        ("keypoint", "amount_unit", 1.0),
    ],
)
def test_constants_come_from_the_file(name, constant, value, tmp_path):
    def change(record):
        home = record["observation"] if constant == "clip" else record["network"]["constants"]
        home[constant] = value

    load(FIXTURES / f"format1/{name}.safetensors").save(tmp_path / "model")
    then, model = (
        np.load(FIXTURES / f"format1/{name}.npz"),
        load(edited(tmp_path / "model", tmp_path, change)),
    )
    assert not np.allclose(model.transform(then["x"]), then["z"], atol=0.01)


def test_neither_a_file_nor_a_pickle_names_a_private_class(model, tmp_path):
    model.save(tmp_path / "model")
    assert not re.search(
        rb"Dense|kernel|params|[sS]caler|Hybrid", (tmp_path / "model").read_bytes()
    )
    named = set(re.findall(rb"crl_jax[\w.]+", pickle.dumps(model)))
    assert named == {b"crl_jax.estimator", b"crl_jax.verdict.diagnostics"}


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
    save_file(load_file(source), path, {"crl_jax": json.dumps(document | {"version": 4})})
    with pytest.raises(ValueError, match="version 4, newer"):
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
