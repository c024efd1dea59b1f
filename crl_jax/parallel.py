"""One map over runs, for restarts, seeds and grids alike."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from crl_jax.support.arguments import check_integer

__all__ = ["map_runs"]

_SPLIT, _WHOLE = PartitionSpec("runs"), PartitionSpec()
# Of the arrays (runs, rows, ...) and the batches (environments, rows, ...) of a run that is shared.
ROWS = PartitionSpec(None, "runs")


def compile_runs(
    function: Callable[..., Any], mesh: Mesh, runs_per_device: int, **options: Any
) -> Callable[..., Any]:
    """Return `program(runs, shared)` for exactly `runs_per_device` runs on each device of `mesh`.

    Args:
        runs_per_device: With 0 there is one run, which all devices share.
        options: Of `jax.jit`.
    """

    def on_one_device(runs: Any, shared: tuple[Any, ...]) -> Any:
        if runs_per_device > 1:
            return jax.vmap(lambda run: function(run, *shared))(runs)
        # Batched products of size 1 miss the CPU's fast kernels.
        result = function(jax.tree.map(lambda leaf: leaf[0], runs), *shared)
        return jax.tree.map(lambda leaf: jax.numpy.expand_dims(leaf, 0), result)

    if not runs_per_device:
        return jax.jit(on_one_device, out_shardings=NamedSharding(mesh, _WHOLE), **options)
    sharded = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(_SPLIT, _WHOLE), out_specs=_SPLIT, check_vma=False
    )
    return jax.jit(sharded, **options)


def mesh_of(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), ("runs",))


def share_rows(x: Any, mesh: Mesh) -> jax.Array:
    """Return (1, rows, ...): `x` (rows, ...), filled up so that each device has equally many."""
    filled = np.pad(x, [(0, -len(x) % mesh.size), *[(0, 0)] * (x.ndim - 1)])
    return jax.device_put(filled[None], NamedSharding(mesh, ROWS))


def spread(runs: Sequence[Any], mesh: Mesh, shared: bool = False) -> Any:
    """Stack one tree per run on a leading axis. The devices split it, unless it is `shared`."""

    def place(*leaves: Any) -> jax.Array:
        def shard(index: Any) -> np.ndarray:
            own = leaves[index[0]]
            # A single run's rows then reach a CPU device without a copy.
            return np.asarray(own[0])[None] if len(own) == 1 else np.stack(own)

        shape = (len(leaves), *np.shape(leaves[0]))
        sharding = NamedSharding(mesh, _WHOLE if shared else _SPLIT)
        return jax.make_array_from_callback(shape, sharding, shard)

    return jax.tree.map(place, *runs)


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
    mesh = mesh_of(jax.devices() if devices is None else devices)
    batch, everywhere = mesh.size * runs_per_device, NamedSharding(mesh, _WHOLE)
    program = compile_runs(
        function, mesh, runs_per_device, out_shardings=everywhere, compiler_options=compiler_options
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
        shared = jax.tree.map(lambda leaf: place(leaf, _WHOLE), shared)

        def compute(start: int) -> Any:
            # The last run is repeated to fill the batch, so that there is one shape to compile.
            chosen = np.minimum(np.arange(start, start + batch), n - 1)
            result = program(jax.tree.map(lambda leaf: place(leaf[chosen], _SPLIT), runs), shared)
            return jax.tree.map(lambda leaf: np.asarray(leaf)[: n - start], result)

        parts = [compute(start) for start in range(0, n, batch)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    return mapped
