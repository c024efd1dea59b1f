"""Eight worlds of five latents under waves, fitted by one program: `jit(vmap(infer.fit))`."""

import time

import jax
import numpy as np

from crl_jax import infer, metrics
from crl_jax.simulate import Design, simulate
from crl_jax.support.results import markdown
from experiments.launch import launch, seeds

DESIGN = Design(d=5, dim_x=50, n=4000, mixing="waves")


def main() -> None:
    keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed)))(np.array(seeds(8)))
    data, spec = jax.vmap(lambda key: simulate(key, DESIGN))(keys[:, 0]), infer.Spec(DESIGN.d)
    start = time.perf_counter()
    found = jax.jit(jax.vmap(lambda key, x: infer.fit(key, x, spec)))(keys[:, 1], data.x)
    z = np.asarray(jax.vmap(infer.transform)(found, data.x_test))
    seconds = time.perf_counter() - start
    parts = data.z_test, z, data.truth.adjacency, found.adjacency, found.edge_scores
    scores = [metrics.evaluate(*one, 2 * DESIGN.d) for one in zip(*parts, strict=True)]
    mcc, shd = (np.array([one[name] for one in scores]) for name in ("mcc", "shd"))
    row = [f"{mcc.mean():.3f} / {shd.mean():.1f}", f"{mcc.min():.3f} / {shd.max():.0f}"]
    row += [f"{found.sound.sum()} of {len(z)}", f"{seconds:.0f}"]
    print(markdown(["MCC / SHD", "The worst", "Sound", "Seconds, with compilation"], [row]))


if __name__ == "__main__":
    launch(main)
