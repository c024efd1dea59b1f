"""Simulate in a process of its own, so that the simulator's memory is charged to no fit.

Usage: python -m benchmarks.make_data FOLDER SEED D N
"""

import sys

import jax
import numpy as np

from crl_jax.simulate import Design, simulate


def main(folder: str, seed: int, d: int, n: int) -> None:
    data = simulate(jax.random.key(seed), Design(d=d, dim_x=10 * d, n=n))
    np.savez(f"{folder}/data.npz", x=data.x, x_test=data.x_test)
    np.savez(f"{folder}/truth.npz", latents=data.z_test, adjacency=data.truth.adjacency)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
