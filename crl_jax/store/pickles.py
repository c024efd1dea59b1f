"""A model inside a pickled estimator. It is a record, so that the pickle names no private class."""

import pickle
from dataclasses import asdict
from typing import Any

from joblib import wrap_non_picklable_objects

from crl_jax.model.generative import Model
from crl_jax.model.own_encoder import has_weights
from crl_jax.recipes import is_built_in
from crl_jax.store.schema import VERSION, from_record, to_record

_WHERE = "This pickle"


class _Attributes:
    """Takes the attributes of an object from a pickle of format 1, which named private classes."""


Fitted = Architecture = TableScaler = ImageScaler = _Attributes


def pack_encoder(encoder: Any) -> Any:
    """NNX modules hold functions such as `nnx.silu`, which only joblib's cloudpickle takes."""
    if has_weights(encoder):
        try:
            pickle.dumps(encoder)
        except (pickle.PicklingError, AttributeError):
            return pickle.dumps(wrap_non_picklable_objects(encoder, keep_wrapper=False))
    return encoder


def unpack_encoder(stored: Any) -> Any:
    return pickle.loads(stored) if isinstance(stored, bytes) else stored


def pack(model: Model) -> dict[str, Any]:
    return {
        "version": VERSION,
        "model": to_record(model),
        "method": None if is_built_in(model.recipe) else model.recipe,
        "encoder": None
        if model.architecture.custom is None
        else pack_encoder(model.arguments["encoder"]),
    }


def unpack(stored: Any, arguments: dict[str, Any]) -> Model:
    """Undo `pack`. A model of format 1 holds no arguments, so it takes the estimator's."""
    if not isinstance(stored, _Attributes):
        own = stored["method"], unpack_encoder(stored["encoder"])
        return from_record(stored["model"], stored["version"], _WHERE, *own)
    record = dict(vars(stored))
    for name in ("architecture", "scaler", "structure", "diagnostics"):
        record[name] = dict(vars(record[name]))
    for name in ("crosstalk", "mechanisms"):
        record["structure"][name] = record["structure"][name]._asdict()
    record["options"] = arguments | {"config": arguments["config"] and asdict(arguments["config"])}
    return from_record(record, 1, _WHERE, None, record["architecture"]["custom"])
