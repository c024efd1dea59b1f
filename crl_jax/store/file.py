"""The model file: a record as safetensors, with one JSON document in its metadata."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from crl_jax.model.generative import Model
from crl_jax.recipes import Recipe
from crl_jax.store.schema import VERSION, check_version, from_record, to_record
from crl_jax.support.atomic import replacing

MAX_BYTES = 1 << 31
_KEY = "crl_jax"


def _split(value: Any, path: str, tensors: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON, with each array moved to `tensors` and its name left behind."""
    if isinstance(value, dict):
        return {name: _split(part, f"{path}/{name}", tensors) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_split(part, f"{path}/{index}", tensors) for index, part in enumerate(value)]
    if isinstance(value, np.ndarray):
        # safetensors writes wrong values for an array that is not C-contiguous.
        tensors[path] = np.array(value, order="C")
        return {"$tensor": path}
    return value.item() if isinstance(value, np.generic) else value


def checksum(document: Any, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype.name}{tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()


def write_model(path: str | os.PathLike[str], model: Model) -> None:
    tensors: dict[str, np.ndarray] = {}
    record = _split(to_record(model), "", tensors)
    document = {"version": VERSION, "model": record, "sha256": checksum(record, tensors)}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {_KEY: json.dumps(document)}))


def read_model(path: str | os.PathLike[str], method: Recipe | None, encoder: Any) -> Model:
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of 2 GiB for a model file.")
    damaged = f"{path} is truncated or damaged, or is not a crl_jax model"
    remedy = "Copy it again from where it was saved, or fit again."
    try:
        with safe_open(path, "np") as file:
            document = json.loads((file.metadata() or {})[_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = document["version"]
        known = 1 <= version <= VERSION
        intact = known and document["sha256"] == checksum(document["model"], tensors)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{damaged} ({type(error).__name__}: {error}). {remedy}") from None
    check_version(version, str(path))
    if not intact:
        raise ValueError(f"{damaged}: its checksum does not match. {remedy}")
    try:
        record = json.loads(
            json.dumps(document["model"]),
            object_hook=lambda part: tensors[part["$tensor"]] if "$tensor" in part else part,
        )
        return from_record(record, version, str(path), method, encoder)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{damaged} ({type(error).__name__}: {error}).") from error
