"""The names under which weights are stored. If a module is renamed, only the keys here change."""

from typing import Any

import jax
import numpy as np

from crl_jax.methods.base import Params
from crl_jax.model.network import Network

_LAYERS = {
    "encoder/params/body/Conv_0": "encoder/convolution_1",
    "encoder/params/body/Conv_1": "encoder/convolution_2",
    "encoder/params/body/Conv_2": "encoder/convolution_3",
    "encoder/params/body/Dense_0": "encoder/hidden",
    "encoder/params/out": "encoder/output",
    "decoder/params/body/Dense_0": "decoder/hidden_1",
    "decoder/params/body/Dense_1": "decoder/hidden_2",
    "decoder/params/out": "decoder/output",
}
_NAMES = {
    **{f"{ours}/kernel": f"{stored}/weight" for ours, stored in _LAYERS.items()},
    **{f"{ours}/bias": f"{stored}/bias" for ours, stored in _LAYERS.items()},
    "basis": "projection",
    "scores": "factors/scores",
    "loadings": "factors/loadings",
    **{f"curves/{part}": f"curves/{part}" for part in ("direction", "threshold", "rise", "peak")},
    "units/mean": "decoder/mean",
    "units/scale": "decoder/scale",
    "encoder/params/body/templates": "encoder/templates",
    "encoder/params/skip": "encoder/linear",
    "decoder/params/skip": "decoder/linear",
    "head/params/direction": "head/direction",
    "head/params/change": "head/change",
    "head/params/mean": "head/mean",
    "head/params/alpha": "head/alpha",
    "head/params/beta": "head/beta",
    "head/params/gamma": "head/gamma",
    "head/params/mechanisms/scale": "head/scale",
    "head/params/mechanisms/weights": "head/edges",
}


def _stored_name(path: tuple[Any, ...], network: Network) -> str:
    """Name a weight by its role. A user's own keeps the name that the user gave it."""
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    name = name.removeprefix("networks/") if network.architecture.factors else name
    own_body = network.architecture.custom is not None and name.startswith("encoder/params/body/")
    return f"own/{name}" if own_body or name not in _NAMES else _NAMES[name]


def named_weights(params: Params, network: Network) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(params)
    return {_stored_name(path, network): np.asarray(leaf) for path, leaf in leaves}


def params_from(weights: dict[str, np.ndarray], network: Network) -> Params | None:
    """Undo `named_weights`, or return None if `weights` are not those of `network`."""
    leaves, tree = jax.tree.flatten_with_path(network.parameter_shapes)
    shapes = {_stored_name(path, network): leaf.shape for path, leaf in leaves}
    if shapes != {name: weight.shape for name, weight in weights.items()}:
        return None
    return jax.tree.unflatten(tree, [weights[name] for name in shapes])
