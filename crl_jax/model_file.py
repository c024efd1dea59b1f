"""The model file: safetensors, with one JSON document in its metadata. See docs/formats.md."""

import hashlib
import json
import os
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from crl_jax.architecture import Architecture
from crl_jax.atomic import replacing
from crl_jax.config import Config
from crl_jax.data.images import ImageScaler
from crl_jax.data.tables import TableScaler
from crl_jax.diagnostics import Diagnostics
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.structure import Structure
from crl_jax.fitted import Fitted
from crl_jax.programs import network_of

VERSION = 1
MAX_BYTES = 1 << 31
_KEY = "crl_jax"


def _split(value: Any, path: str, tensors: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON, with each array moved to `tensors` and its name left behind."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _split(part, f"{path}/{name}", tensors) for name, part in value.items()}
    if isinstance(value, np.ndarray):
        # safetensors writes wrong values for an array that is not C-contiguous.
        tensors[path] = np.array(value, order="C")
        return {"$tensor": path}
    return value


def _checksum(document: Any, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype.name}{tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else os.fspath(value)


def write_model(path: str | os.PathLike[str], fitted: Fitted, options: dict[str, Any]) -> None:
    """Write `fitted`, and the estimator's arguments `options`."""
    config, tensors = options["config"], dict[str, np.ndarray]()
    parts = {field.name: getattr(fitted, field.name) for field in fields(fitted)}
    parts["architecture"] = {**vars(fitted.architecture), "custom": None}
    # Where one machine kept its checkpoints is no part of the model.
    parts["options"] = options | {
        "encoder": options["encoder"] if isinstance(options["encoder"], str) else "custom",
        "config": config and asdict(config) | {"checkpoint_dir": None},
    }
    model = json.loads(json.dumps(_split(parts, "", tensors), default=_plain))
    document = {"version": VERSION, "model": model, "sha256": _checksum(model, tensors)}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {_KEY: json.dumps(document)}))


def read_model(
    path: str | os.PathLike[str], encoder: nn.Module | None
) -> tuple[Fitted, dict[str, Any]]:
    """Return what `write_model` was given."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of 2 GiB for a model file.")
    damaged = f"{path} is damaged, or is not a crl_jax model"
    try:
        with safe_open(path, "np") as file:
            document = json.loads((file.metadata() or {})[_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = document["version"]
        newer = version > VERSION
        intact = not newer and document["sha256"] == _checksum(document["model"], tensors)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{damaged} ({type(error).__name__}: {error}).") from None
    if newer:
        raise ValueError(
            f"{path} has format version {version}, newer than the {VERSION} that this crl_jax "
            "reads. Upgrade crl_jax."
        )
    if not intact or version < 1:
        raise ValueError(f"{damaged}: its checksum does not match.")
    try:
        model = json.loads(
            json.dumps(document["model"]),
            object_hook=lambda part: tensors[part["$tensor"]] if "$tensor" in part else part,
        )
        custom = model["architecture"]["encoder"] == "custom"
        fitted, options = _assemble(model, encoder if custom else None)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{damaged} ({type(error).__name__}: {error}).") from None
    if custom and encoder is None:
        raise ValueError(
            f"{path} was fitted with your own encoder, and a model file holds no code. "
            "Pass the same module: load(path, encoder=module)."
        )
    expected = network_of(fitted.architecture).parameter_shapes()
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, fitted.params):
        raise ValueError(f"The weights in {path} do not fit the network. Is it the same encoder?")
    return fitted, options


def _assemble(model: dict[str, Any], encoder: nn.Module | None) -> tuple[Fitted, dict[str, Any]]:
    options, sizes, scaler, structure = (
        model.pop(name) for name in ("options", "architecture", "scaler", "structure")
    )
    options["config"] = options["config"] and Config(**options["config"])
    options["encoder"] = options["encoder"] if encoder is None else encoder
    architecture = Architecture(**sizes | {"shape": tuple(sizes["shape"]), "custom": encoder})
    if architecture.is_table:
        scaler = TableScaler(**scaler)
    else:
        scaler = ImageScaler(**scaler | {"raw_shape": tuple(scaler["raw_shape"])})
    structure["mechanisms"] = Mechanisms(**structure["mechanisms"])
    structure["crosstalk"] = Crosstalk(**structure["crosstalk"])
    model["diagnostics"] = Diagnostics(**model["diagnostics"])
    fitted = Fitted(architecture, scaler=scaler, structure=Structure(**structure), **model)
    return fitted, options
