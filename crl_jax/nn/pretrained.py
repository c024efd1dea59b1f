"""Encoders that bring their own weights, as linen modules that start from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from crl_jax.nn import modes, nnx_modules
from crl_jax.nn.raw_rows import raw_rows
from crl_jax.support.arguments import check_choice
from crl_jax.support.compilation import is_key
from crl_jax.support.digest import digest

# Arrays by their paths, each of which starts with a collection of linen.
Leaves = dict[tuple[str, ...], Any]


@dataclass(frozen=True, eq=False, repr=False)
class Pretrained:
    """An encoder that starts from its own weights, and is given the user's rows as they are.

    Attributes:
        module: Of linen or NNX, from (rows, ...) to (rows, any width).
        variables: Of a linen module, as its `init` returns them. An NNX module has its own.
        frozen: Its weights and statistics stay as they are, and it always runs as at inference.
    """

    module: Any
    variables: Mapping[str, Any] | None = None
    frozen: bool = False

    def __post_init__(self) -> None:
        check_choice("frozen", self.frozen, (True, False))
        if nnx_modules.is_module(self.module):
            if self.variables is not None:
                raise ValueError("An NNX module holds its own weights. Leave variables out.")
        elif not isinstance(self.module, nn.Module):
            raise ValueError(f"Pretrained needs an instance of a Flax module, not {self.module!r}.")
        elif not (
            isinstance(self.variables, Mapping)
            and all(isinstance(part, Mapping) for part in self.variables.values())
        ):
            raise ValueError(
                "A pretrained linen module needs its variables, as its init returns them: "
                "Pretrained(module, {'params': ...}). If it has none, pass {}."
            )

    def __repr__(self) -> str:
        return f"Pretrained({type(self.module).__name__}, frozen={self.frozen})"


@dataclass(frozen=True)
class _Linen:
    module: nn.Module

    def run(self, leaves: Leaves, x: Array, key: Array, trains: bool) -> tuple[Array, Leaves]:
        """Return the output for `x` (rows, ...), and the leaves that the call has changed."""
        variables = traverse_util.unflatten_dict(leaves)
        out, changed = modes.run_module(self.module, variables, x, key if trains else None)
        return out, traverse_util.flatten_dict(changed)


def _is_float(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jnp.floating)


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A user's module as it was at one time. Nothing here is shared that either side could change.

    Attributes:
        code: Runs the module on `leaves`.
        name: Has a digest of the leaves, so that equal snapshots share compiled programs.
        inverse: For a `Pretrained`, maps the networks' inputs (rows, ...) to rows of `raw_shape`.
        units: For a `Pretrained`, the `centre` and `scale` (width,) of its output.
    """

    code: Any = field(hash=False)
    name: str
    frozen: bool
    leaves: Leaves = field(compare=False)
    raw_shape: tuple[int, ...] | None = None
    inverse: Callable[[Any], Any] | None = None
    units: dict[str, np.ndarray] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, encoder: Any) -> Self:
        """Take a `Pretrained` or an NNX module."""
        given = encoder if isinstance(encoder, Pretrained) else Pretrained(encoder)
        code: Any
        if given.variables is None:
            code, leaves = nnx_modules.split(given.module)
        else:
            variables = nn.unbox(dict(given.variables))
            code, leaves = _Linen(given.module), traverse_util.flatten_dict(variables)
        keys = {path: leaf for path, leaf in leaves.items() if is_key(leaf)}
        arrays = {path: np.array(leaf) for path, leaf in leaves.items() if path not in keys}
        name = f"{type(given.module).__name__} {digest([repr(list(arrays)), *arrays.values()])}"
        return cls(code, name, given.frozen, arrays | keys)

    def run(self, leaves: Leaves, x: Array, key: Array | None = None) -> tuple[Array, Leaves]:
        """Return (rows, width) and what has changed, with `leaves` in place of the first ones.

        Args:
            key: Given in training only.
        """
        cast = {path: leaf.astype(self.leaves[path].dtype) for path, leaf in leaves.items()}
        leaves = jax.tree.map(jnp.asarray, self.leaves | cast)
        trains, key = key is not None, jax.random.key(0) if key is None else key
        out, changed = self.code.run(leaves, x, key, trains)
        return out.reshape(len(x), -1).astype(x.dtype), changed

    def __repr__(self) -> str:
        return f"Snapshot({self.name}, frozen={self.frozen}, raw_shape={self.raw_shape})"


class Resumed(nn.Module):
    """A `Snapshot` as a linen module, whose fresh variables are the snapshot's, in float32."""

    snapshot: Snapshot

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        given, held, leaves = self.snapshot, {}, Leaves()
        floats = {path: leaf for path, leaf in given.leaves.items() if _is_float(leaf)}
        for name, first in traverse_util.unflatten_dict(floats).items():
            moves = name in ("params", modes.STATISTICS) and not given.frozen
            held[name] = self.variable(
                name if moves else modes.FIXED, f"its_{name}", _single, first
            )
            leaves |= traverse_util.flatten_dict({name: held[name].value})
        trains = train and not given.frozen
        rows = x if given.inverse is None else raw_rows(x, given.inverse)
        out, changed = given.run(leaves, rows, self.make_rng("dropout") if trains else None)
        if trains and modes.STATISTICS in held:
            moved = {path: changed.get(path, leaf) for path, leaf in leaves.items()}
            statistics = traverse_util.unflatten_dict(moved)[modes.STATISTICS]
            held[modes.STATISTICS].value = _single(statistics)
        if given.units is None:
            return out
        units = self.variable(modes.FIXED, "output_units", _single, given.units).value
        return (out - units["centre"]) / units["scale"]


def _single(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)
