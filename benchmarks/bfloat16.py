"""The default on the suite "paper", with the operands of default products rounded as on a TPU.

Gradients are rounded after each product too, which a TPU does not do.
"""

from typing import Any

import jax
import numpy as np

from crl_jax import bench
from crl_jax.support.results import markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.results import verdict_cell


def round_products() -> None:
    """XLA's own setting for this has no effect on a CPU."""
    product = jax.lax.dot_general_p
    bind, usual = product.bind, (jax.lax.Precision.DEFAULT,) * 2

    def rounded(*operands: Any, precision: Any, **more: Any) -> Any:
        if precision in (None, usual) and all(x.dtype == np.float32 for x in operands):
            operands = tuple(jax.lax.reduce_precision(x, 8, 7) for x in operands)
        return bind(*operands, precision=precision, **more)

    product.bind = rounded  # type: ignore[method-assign]
    almost_one = np.full((1, 1), 1.001, np.float32)
    if jax.jit(lambda x: x @ x)(almost_one) != 1:
        raise ValueError("This version of JAX does not round its products by that means.")


def main() -> None:
    round_products()
    table = bench.run("hybrid", "paper", seeds(3), out=FLAGS.out)
    rows = [
        [world, f"{fits['mcc'].mean():.3f} / {fits['shd'].mean():.1f}"]
        + [f"{fits['solved'].sum()} of {len(fits)}", verdict_cell(fits.to_dict("records"))]
        for world, fits in table.groupby("world", sort=False)
    ]
    print(markdown(["World", "Rounded", "Solved", "Verdicts"], rows))


if __name__ == "__main__":
    launch(main)
