"""The products of a table's columns, summed block by block."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crl_jax.support.compilation import single_precision

# Narrower tables take less time than a compilation does.
_WIDE, _ROWS = 1024, 1024


@jax.jit
def _added(total: jax.Array, x: jax.Array) -> jax.Array:
    return total + jnp.matmul(x.T, x, precision="highest")


class Gram:
    """Those of a wide table are made and summed on the device, while the host reads on."""

    def __init__(self, features: int) -> None:
        self._wide = features >= _WIDE
        self._total: Any = np.zeros((features, features), np.float32 if self._wide else float)

    @single_precision()
    def add(self, x: np.ndarray) -> None:
        """Count `x` (rows, features)."""
        if not self._wide:
            self._total += x.T @ x
            return
        for rows in np.split(x, range(_ROWS, len(x), _ROWS)):
            filled = np.pad(rows, ((0, _ROWS - len(rows)), (0, 0)))
            # Waiting for the last one keeps blocks from piling up.
            self._total = _added(jax.block_until_ready(self._total), filled)

    def total(self) -> np.ndarray:
        """Return (features, features)."""
        return np.asarray(self._total, float)
