"""Inverses of stacks of matrices, whose gradients take products alone."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import lu_factor, lu_solve

# Before 0.11.2, jaxlib on a CPU hands a stack of larger matrices to XLA's threads, and waits in one
# of them. As many such calls at once as there are threads wait for ever.
_SMALL = 11


def _of_one(matrix: Array) -> tuple[Array, Array]:
    factors = lu_factor(matrix)
    eye = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lu_solve(factors, eye), jnp.log(jnp.abs(factors[0].diagonal())).sum()


@jax.custom_jvp
def inverse_and_volume(matrices: Array) -> tuple[Array, Array]:
    """Map (..., k, k) to their inverses, and the logarithms (...,) of their |determinants|."""
    may_hang = jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11, 2)
    one = sequential_vmap(_of_one) if may_hang and matrices.shape[-1] > _SMALL else _of_one
    return jnp.vectorize(one, signature="(k,k)->(k,k),()")(matrices)


@inverse_and_volume.defjvp
def _slopes(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    found = inverse_and_volume(*primals)
    with jax.default_matmul_precision("highest"):
        return found, (
            -found[0] @ tangents[0] @ found[0],
            (found[0].mT * tangents[0]).sum((-2, -1)),
        )


def inverse(matrices: Array) -> Array:
    return inverse_and_volume(matrices)[0]
