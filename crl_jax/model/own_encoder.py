"""From the encoder that a user gave to the linen module that the networks are built with."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from crl_jax.nn import nnx_modules
from crl_jax.nn.pretrained import Pretrained, Resumed, Snapshot
from crl_jax.observations.base import Observation
from crl_jax.observations.continuous import Continuous
from crl_jax.support.compilation import compiler_options, single_precision

_CHUNK = 16


def has_weights(encoder: Any) -> bool:
    return isinstance(encoder, Pretrained) or nnx_modules.is_module(encoder)


def kind_of(encoder: Any) -> str:
    """Name a user's encoder for the model file. Each kind is given other rows, or stored apart."""
    if isinstance(encoder, Pretrained):
        return "frozen" if encoder.frozen else "pretrained"
    return "nnx" if nnx_modules.is_module(encoder) else "linen"


@single_precision()
def _width(snapshot: Snapshot, shape: tuple[int, ...]) -> int:
    rows = jax.ShapeDtypeStruct((2, *shape), np.float32)
    try:
        return jax.eval_shape(lambda x: snapshot.run({}, x)[0], rows).shape[1]
    except Exception as error:
        raise ValueError(
            f"The encoder fails on rows of the shape {shape}. It must map one such array to one "
            f"array (rows, any width), the same at each call. {type(error).__name__}: {error}"
        ) from error


def takes(encoder: Any, shape: tuple[int, ...]) -> bool:
    """Tell whether an encoder with weights runs on (rows, *shape)."""
    try:
        return bool(_width(Snapshot.of(encoder), shape))
    except ValueError:
        return False


@single_precision()
def _outputs(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Map some `rows` to (rows, width), and refuse a module that is no function of each alone."""
    run = jax.jit(lambda x: snapshot.run({}, x)[0], compiler_options=compiler_options(True))
    rows = np.resize(rows.astype(np.float32), (-(-len(rows) // _CHUNK) * _CHUNK, *rows.shape[1:]))
    out = np.concatenate([run(chunk) for chunk in np.split(rows, len(rows) // _CHUNK)])
    if not np.isfinite(out).all():
        raise ValueError("The encoder's output is not finite on these rows, before any training.")
    others = np.arange(_CHUNK // 2, _CHUNK // 2 + _CHUNK) % len(rows)
    if not np.allclose(run(rows[others]), out[others], rtol=1e-2, atol=1e-2 * out.std()):
        raise ValueError(
            "The encoder draws random numbers or mixes rows at inference. Give its __call__ an "
            "argument `train` that turns this off."
        )
    return out


def as_linen(encoder: Any, observation: Observation, rows: np.ndarray | None = None) -> nn.Module:
    """Return the module from (rows, *observation.shape) to (rows, any width).

    Args:
        rows: At a fit, some that the encoder will be given.
    """
    if not has_weights(encoder):
        return encoder
    snapshot, raw = Snapshot.of(encoder), isinstance(encoder, Pretrained)
    width = _width(snapshot, observation.raw_shape if raw else observation.shape)
    out = np.zeros((1, width)) if rows is None else _outputs(snapshot, rows)
    if not raw:
        return Resumed(snapshot)
    # The layer after it expects values near 1. One that barely varies must not be blown up.
    variance = out.var(0, dtype=float)
    scale = np.sqrt(variance + (0.01 * variance.mean() or 1.0))
    inverse = observation.inverse
    if isinstance(observation, Continuous):
        inverse = replace(observation.columns, followers=None).inverse
    units, shape = {"centre": out.mean(0), "scale": scale}, observation.raw_shape
    # A new function is equal to no other, so no fit gets a network with another's units.
    return Resumed(replace(snapshot, raw_shape=shape, inverse=lambda x: inverse(x), units=units))
