"""One map over runs, for restarts, seeds and grids alike."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from crl_jax.checks import check_integer

__all__ = ["map_runs"]


def map_runs(
    function: Callable[..., Any],
    *,
    runs_per_device: int = 1,
    devices: Sequence[Any] | None = None,
    compiler_options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile `function(run, *shared)` once, as `vmap` inside `shard_map`.

    Args:
        function: Pure. It should take its randomness from `run`, such as a seed, so that a result
            does not depend on where it was computed.
        runs_per_device: How many runs each device works on at a time.
        devices: By default those of every process. Each process must then make the same calls.
        compiler_options: As for `jax.jit`.

    Returns:
        `mapped(runs, *shared)`. Each leaf of `runs` has a leading axis of any length, and so has
        each leaf of the result, as NumPy arrays on every process.
    """
    check_integer("runs_per_device", runs_per_device, 1)
    mesh = Mesh(np.array(jax.devices() if devices is None else devices), ("runs",))
    batch, split, whole = mesh.size * runs_per_device, PartitionSpec("runs"), PartitionSpec()

    def on_one_device(runs: Any, shared: tuple[Any, ...]) -> Any:
        if runs_per_device > 1:
            return jax.vmap(lambda run: function(run, *shared))(runs)
        # Batched products of size 1 miss the CPU's fast kernels.
        result = function(jax.tree.map(lambda leaf: leaf[0], runs), *shared)
        return jax.tree.map(lambda leaf: jax.numpy.expand_dims(leaf, 0), result)

    sharded = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(split, whole), out_specs=split, check_vma=False
    )
    program = jax.jit(
        sharded, out_shardings=NamedSharding(mesh, whole), compiler_options=compiler_options
    )

    def place(leaf: Any, spec: PartitionSpec) -> jax.Array:
        sharding = NamedSharding(mesh, spec)
        if sharding.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        return jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__)

    def mapped(runs: Any, *shared: Any) -> Any:
        lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(runs)}
        if len(lengths) != 1 or lengths & {(), (0,)}:
            raise ValueError("Every leaf of runs needs the same leading axis, of at least 1.")
        ((n,),) = lengths
        shared = jax.tree.map(lambda leaf: place(leaf, whole), shared)

        def compute(start: int) -> Any:
            # The last run is repeated to fill the batch, so that there is one shape to compile.
            chosen = np.minimum(np.arange(start, start + batch), n - 1)
            result = program(jax.tree.map(lambda leaf: place(leaf[chosen], split), runs), shared)
            return jax.tree.map(lambda leaf: np.asarray(leaf)[: n - start], result)

        parts = [compute(start) for start in range(0, n, batch)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    return mapped
