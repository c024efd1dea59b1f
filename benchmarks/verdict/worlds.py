"""The worlds that the verdict is tried on, and the words that name what is wrong with each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.verdict import dirt
from crl_jax import CausalRepresentation, Config
from crl_jax.simulate import Design, Simulation
from experiments.runs import declared, simulated
from experiments.violations import violated

SMALL, USUAL = Design(d=4, dim_x=24, n=1500), Design(d=5, dim_x=50, n=3000)
CURVED = replace(USUAL, curves="additive", weight=(0.6, 1.2))

# Patterns that a reason must match. Where the data is sound, a bad fit is the training's fault.
OPTIMUM = "bad optimum"
FEW_ROWS = r"only [\d,]+ (distinct )?rows"
NOISE = "[Mm]easurement noise"
SEVERAL = "several targets|further targets|only ever hit together"
CURVES = "curve"
LAW = "not (quite )?Gaussian"
FOLD = "loses? (a|its|the) (latent's )?sign"


@dataclass(frozen=True)
class World:
    """`violation` is a case of `experiments.violations`, and `spoil` dirties the table."""

    design: Design
    cause: str = OPTIMUM
    violation: str | None = None
    spoil: Callable[[np.ndarray, np.ndarray, np.random.Generator], dirt.Table] | None = None
    config: Config = field(default_factory=Config)

    def data(self, seed: int) -> tuple[Simulation, dirt.Table]:
        design, case = self.design, self.violation
        data = violated(case, seed, design) if case else simulated(design, seed)
        table = data.table()
        return data, self.spoil(*table, np.random.default_rng(seed)) if self.spoil else table

    def estimator(self, seed: int) -> CausalRepresentation:
        return CausalRepresentation(
            intervention=declared(self.design), config=self.config, random_state=seed
        )


def _saturating(key: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.tanh(0.25 * z @ jax.random.normal(key, (z.shape[-1], SMALL.dim_x)))


def _positive(key: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.exp(0.15 * z @ jax.random.normal(key, (z.shape[-1], SMALL.dim_x)))


SOUND = {
    "usual": World(USUAL),
    "small": World(SMALL),
    "ten_latents": World(Design(n=3000)),
    "waves": World(replace(USUAL, mixing="waves")),
    "bumps": World(replace(USUAL, mixing="bumps")),
    "saturating": World(replace(SMALL, mixing=_saturating)),
    "positive": World(replace(SMALL, mixing=_positive)),
    "sparse": World(replace(USUAL, degree=0.8)),
    "some_noise": World(replace(USUAL, noise=0.3), NOISE),
    "linear_noise": World(replace(USUAL, mixing="linear", noise=0.3), NOISE),
    "600_rows": World(replace(USUAL, n=600), f"{OPTIMUM}|{FEW_ROWS}"),
    "context": World(replace(SMALL, n_context=1)),
    "repeats": World(replace(SMALL, targets=(0, 0, 1, 2, 3, -1))),
    "no_shifts": World(replace(USUAL, shift=(0.0, 0.0), new_variance=(3.0, 6.0))),
    "imperfect": World(replace(USUAL, intervention="imperfect")),
}
WIDER = {
    "curved": World(CURVED, CURVES),
    "curved_mlp": World(replace(SMALL, curves="mlp", weight=(0.6, 1.2)), CURVES),
    **{
        law: World(replace(SMALL, noise_law=law), LAW)
        for law in ("skewed", "laplace", "student", "uniform")
    },
    "exponential": World(SMALL, LAW, "exponential"),
    "two_targets": World(replace(SMALL, hits=2), SEVERAL),
    "one_pair": World(replace(SMALL, targets=(0, 1, 2, 3, (1, 3))), SEVERAL),
    "two_nodes": World(SMALL, SEVERAL, "two_nodes"),
    "curved_few_rows": World(replace(CURVED, n=400), f"{CURVES}|{FEW_ROWS}"),
    "curved_two_targets": World(
        replace(SMALL, curves="additive", weight=(0.6, 1.2), hits=2), f"{CURVES}|{SEVERAL}"
    ),
}
BROKEN = {
    "folded": World(SMALL, FOLD, "folded"),
    "squared": World(replace(SMALL, mixing="waves"), FOLD, "squared"),
    "folded_noise": World(replace(SMALL, mixing="linear", noise=0.5), FOLD, "folded"),
    "spread": World(SMALL, f"spread depends|{LAW}", "spread"),
    "confounder": World(replace(USUAL, degree=1.0), "hidden common cause", "confounder"),
    "do": World(replace(SMALL, intervention="do"), "do-interventions"),
    "shifts": World(replace(USUAL, intervention="shift"), "pure shifts"),
    "weak": World(
        replace(USUAL, shift=(0.0, 0.15), variance=(1.0, 1.0), new_variance=(1.0, 1.1), degree=0.3),
        "too weak|more strongly|stronger",
    ),
    "much_noise": World(replace(USUAL, noise=2.5), NOISE),
    "waves_noise": World(replace(USUAL, mixing="waves", noise=1.5), NOISE),
    "wound": World(replace(SMALL, mixing="waves", variance=(12.0, 16.0)), f"{OPTIMUM}|{FOLD}"),
    "40_rows": World(replace(USUAL, n=40), FEW_ROWS),
    "untrained": World(
        replace(USUAL, mixing="bumps"),
        f"{OPTIMUM}|more steps",
        config=Config(steps=100, learning_rate=1e-4),
    ),
}
DIRTY = {
    "sentinel_rows": World(SMALL, "outlier", spoil=dirt.sentinel_rows),
    "wild_cells": World(SMALL, "outlier", spoil=dirt.wild_cells),
    "repeated_rows": World(SMALL, "duplicate", spoil=dirt.repeated_rows),
    "few_controls": World(SMALL, "control has only 40 rows", spoil=dirt.few_controls),
    "non_responders": World(SMALL, "not respond", spoil=dirt.non_responders),
}
KINDS = {"Sound": SOUND, "Wider": WIDER, "Broken": BROKEN, "Dirty": DIRTY}
WORLDS = SOUND | WIDER | BROKEN | DIRTY
