"""How accuracy declines, and what the verdict says, when the theory's assumptions are broken."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crl_jax import CausalRepresentation
from crl_jax.simulate import Design, Simulation, intervene
from crl_jax.simulate.scm import propagate
from experiments.fits import Fit
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Record, Results, cell, markdown, verdict_cell
from experiments.runs import fit_and_score, simulated

DESIGN = Design(d=5, dim_x=50, n=5_000)
CASES = ("none", "laplace", "uniform", "exponential", "two_nodes", "folded")


def violated(case: str, seed: int) -> Simulation:
    """Draw the data again with one assumption broken.

    The noise may be non-Gaussian. Or each intervention also hits the next one's target. Or the
    mixing sees only the absolute value of the first latent.
    """
    data, rng = simulated(DESIGN, seed), np.random.default_rng(seed)
    draws: dict[str, Callable[[tuple[int, int]], Any]] = {
        "laplace": partial(rng.laplace, 0, 0.5**0.5),
        "uniform": partial(rng.uniform, -(3**0.5), 3**0.5),
        "exponential": lambda size: rng.exponential(1, size) - 1,
    }
    draw = draws.get(case, rng.standard_normal)
    scms = [data.truth.scm(e) for e in range(DESIGN.d + 1)]
    if case == "two_nodes":
        others = np.roll(data.truth.targets, 1)
        means = rng.choice([-1, 1], DESIGN.d) * rng.uniform(1, 2, DESIGN.d)
        scms[1:] = map(partial(intervene, variance=1.5), scms[1:], others, means)
    z = jnp.array([propagate(scm, draw((DESIGN.n, DESIGN.d))) for scm in (*scms, scms[0])])
    seen = z.at[..., 0].set(jnp.abs(z[..., 0])) if case == "folded" else z
    x = jax.lax.map(data.mixing, seen)
    return data._replace(x=x[:-1], z=z[:-1], x_test=x[-1], z_test=z[-1])


def run(results: Results, case: str, seed: int) -> Record:
    def compute() -> Record:
        data = violated(case, seed)
        return fit_and_score(CausalRepresentation(random_state=seed), *data.table(), data)

    return results.get({"violation": case, **Fit().settings(seed)}, compute)


def main() -> None:
    results, rows = Results(FLAGS.out), []
    for case in CASES:
        records = [run(results, case, seed) for seed in seeds(3)]
        said = verdict_cell(records)
        rows.append(
            [case, cell(records, "mcc"), cell(records, "r2"), cell(records, "shd", 1), said]
        )
    print(markdown(["violation", "mcc", "r2", "shd", "verdicts"], rows))


if __name__ == "__main__":
    launch(main)
