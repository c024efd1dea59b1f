"""How accuracy declines, and what the verdict says, when the theory's assumptions are broken."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags

from crl_jax import CausalRepresentation
from crl_jax.simulate import Design, Simulation, intervene
from crl_jax.simulate.scm import propagate
from experiments.fits import Fit
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Record, Results, cell, markdown, verdict_cell
from experiments.runs import fit_and_score, simulated

DESIGN = Design(d=5, dim_x=50, n=5_000)
CASES = (
    "none", "laplace", "uniform", "exponential", "two_nodes", "folded", "squared", "spread",
    "confounder",
)  # fmt: skip
_FOLDS = {"folded": jnp.abs, "squared": lambda z: z**2 / (2 * z[0].std())}


def violated(case: str, seed: int, design: Design = DESIGN) -> Simulation:
    """Draw the data again with one assumption broken.

    The noise may be non-Gaussian. Or each intervention also hits the next one's target. Or the
    mixing sees only the absolute value of the first latent, or its square. Or a noise term's spread
    grows with what its causes give it. Or the noise terms that are not intervened on share a part.
    """
    data, rng = simulated(design, seed), np.random.default_rng(seed)
    draws: dict[str, Callable[[tuple[int, int]], Any]] = {
        "laplace": partial(rng.laplace, 0, 0.5**0.5),
        "uniform": partial(rng.uniform, -(3**0.5), 3**0.5),
        "exponential": lambda size: rng.exponential(1, size) - 1,
    }
    draw = draws.get(case, rng.standard_normal)
    scms = [data.truth.scm(e) for e in range(design.d + 1)]
    if case == "two_nodes":
        others = np.roll(data.truth.targets, 1)
        means = rng.choice([-1, 1], design.d) * rng.uniform(1, 2, design.d)
        scms[1:] = map(partial(intervene, variance=1.5), scms[1:], others, means)

    def latents(scm: Any) -> jax.Array:
        noise = draw((design.n, design.d))
        if case == "confounder":
            shared = 0.8 * noise + 0.6 * rng.standard_normal((design.n, 1))
            noise = np.where(scm.mean == 0, shared, noise)
        z = propagate(scm, noise)
        for _ in range(design.d * (case == "spread")):
            z = propagate(scm, noise * (1 + 0.6 * jnp.tanh(z @ scm.adjacency)))
        return z

    z = jnp.array([latents(scm) for scm in (*scms, scms[0])])
    seen = z.at[..., 0].set(_FOLDS[case](z[..., 0])) if case in _FOLDS else z
    x = jax.lax.map(data.mixing, seen)
    if design.noise:
        x += design.noise * x[0].std(0) * rng.standard_normal(x.shape, np.float32)
    return data._replace(x=x[:-1], z=z[:-1], x_test=x[-1], z_test=z[-1])


def run(results: Results, case: str, seed: int) -> Record:
    def compute() -> Record:
        data = violated(case, seed)
        return fit_and_score(CausalRepresentation(random_state=seed), *data.table(), data)

    return results.get({"violation": case, **Fit().settings(seed)}, compute)


def main() -> None:
    if unknown := set(FLAGS.case) - set(CASES):
        raise ValueError(f"Unknown case {unknown.pop()!r}. Choose from {', '.join(CASES)}.")
    results, rows = Results(FLAGS.out), []
    for case in FLAGS.case:
        records = [run(results, case, seed) for seed in seeds(3)]
        said = verdict_cell(records)
        rows.append(
            [case, cell(records, "mcc"), cell(records, "r2"), cell(records, "shd", 1), said]
        )
    print(markdown(["violation", "mcc", "r2", "shd", "verdicts"], rows))


if __name__ == "__main__":
    flags.DEFINE_list("case", list(CASES), "The assumptions to break.")
    launch(main)
