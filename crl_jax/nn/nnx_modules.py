"""NNX modules as pure functions. `flax.nnx` fails to import beside some JAX, so it comes late."""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from crl_jax.nn.modes import FLAGS, STATISTICS
from crl_jax.support.compilation import is_key


def is_module(value: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Module)


@dataclass(frozen=True)
class Graph:
    """An NNX module without its arrays. `paths` names the leaves of `tree`, in their order."""

    definition: Any
    tree: Any
    paths: tuple[tuple[str, ...], ...]

    def run(self, leaves: dict[Any, Any], x: Array, key: Array, trains: bool) -> tuple[Array, Any]:
        """Build a module of `leaves`, and return its output for `x` (rows, ...) and its leaves."""
        from flax import nnx

        values = [
            jax.random.split(jax.random.fold_in(key, number), leaf.shape) if is_key(leaf) else leaf
            for number, leaf in enumerate(leaves[path] for path in self.paths)
        ]
        module = nnx.merge(self.definition, *jax.tree.unflatten(self.tree, values))
        # As for linen: in training the flags that are left open, and at inference all.
        flags = {name: value == trains for name, value in FLAGS.items()}
        taken = inspect.signature(module.__call__).parameters
        more: dict[str, Any] = {
            name: flags[name]
            for name in flags.keys() & taken.keys()
            if not trains or vars(module).get(name) is None
        }
        for _, part in list(nnx.iter_graph(module)):
            for name in flags.keys() & vars(part).keys() if is_module(part) else ():
                if (old := getattr(part, name)) is None or (isinstance(old, bool) and not trains):
                    setattr(part, name, flags[name])
        if "rngs" in taken:
            more["rngs"] = nnx.Rngs(jax.random.fold_in(key, len(values)))
        return module(x, **more), split(module)[1]


def split(module: Any) -> tuple[Graph, dict[tuple[str, ...], Any]]:
    """Return the graph, and the arrays by paths that start with a collection of linen."""
    from flax import nnx

    definition, *states = nnx.split(module, nnx.Param, nnx.BatchStat, ...)
    pairs, tree = jax.tree.flatten_with_path(states)
    leaves = {}
    for (kind, *path), leaf in pairs:
        # The last entry of a variable's path is its value. Without it, kernels decay as in linen.
        path = path[:-1] if isinstance(path[-1], jax.tree_util.GetAttrKey) else path
        names = (jax.tree_util.keystr((entry,), simple=True) for entry in path)
        leaves[("params", STATISTICS, "state")[kind.idx], *names] = leaf
    return Graph(definition, tree, tuple(leaves)), leaves
