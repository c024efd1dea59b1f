"""Simulate in a process of its own, so that the simulator's memory is charged to no fit.

Usage: python -m benchmarks.make_data FOLDER SEED D N [MIXING]
"""

import sys

import jax
import numpy as np

from crl_jax.simulate import Design, simulate


def main(folder: str, seed: str, d: str, n: str, mixing: str = "mlp") -> None:
    design = Design(d=int(d), dim_x=10 * int(d), n=int(n), mixing=mixing)
    data = simulate(jax.random.key(int(seed)), design)
    np.savez(f"{folder}/data.npz", x=data.x, x_test=data.x_test)
    np.savez(f"{folder}/truth.npz", latents=data.z_test, adjacency=data.truth.adjacency)


if __name__ == "__main__":
    main(*sys.argv[1:])
