"""One run as a pure function: simulate, train and summarise, all on the device."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax import metrics, train
from crl_jax.architecture import Architecture
from crl_jax.config import Config, Plan, Problem, make_plan
from crl_jax.discover import Moments, read_structure
from crl_jax.discover.baselines import contrastive_structure
from crl_jax.fitting.trainer import diverged
from crl_jax.methods import Hyper
from crl_jax.simulate import Design, simulate
from experiments.results import Record
from experiments.runs import declared

_BLOCKS = 20
_HELD_OUT_ROWS = 2000


class Outcome(NamedTuple):
    """What leaves the device: the representation's moments, the test rows and the truth."""

    mean: Any
    cov: Any
    h_test: Any
    z_test: Any
    true_adjacency: Any
    head_weights: Any
    last_log: dict[str, Any]


@dataclass(frozen=True)
class Program:
    """All that is static about a run. Runs with equal programs share one compilation."""

    design: Design
    architecture: Architecture
    steps: int
    rows: int
    split: int

    @classmethod
    def of(cls, design: Design, method: str, config: Config) -> tuple["Program", Plan]:
        d, shape = design.d, (design.dim_x,)
        split = round(design.n * (1 - config.held_out_fraction(method)))
        plan = make_plan(config, method, Problem(d + 1, (d + 1) * split, shape, d))
        architecture = Architecture(method, "mlp", shape, d, d, plan.hidden, plan.decoder_hidden)
        return cls(design, architecture, plan.steps, plan.rows, split), plan

    @property
    def bytes(self) -> int:
        """A generous guess at one run's memory: copies of the data, and the mixing's layers."""
        d, n, p = self.design.d, self.design.n, self.design.dim_x
        return 4 * (4 * (d + 1) * n * p + 4 * 512 * max(n, 5000)) + (1 << 26)

    def __call__(self, run: tuple[Array, Hyper]) -> Outcome:
        """Compute the run of one seed and one setting of the traced numbers."""
        # This is the key of `experiments.synthetic`, so a seed gives the same data in both.
        key, hyper, method = jax.random.key(run[0]), run[1], self.architecture.build()
        data = simulate(key, self.design)
        centre, scale = data.x.mean((0, 1)), data.x.std((0, 1)) + 1e-12
        x, x_test = (data.x - centre) / scale, (data.x_test - centre) / scale
        init_key, fit_key = jax.random.split(jax.random.fold_in(key, 1 << 20))
        state = train.init(init_key, method, x[:, :1])
        rows = train.Rows.stacked(x)._replace(size=jnp.full(len(x), self.split))
        params, log = train.fit(
            fit_key,
            state,
            rows,
            method,
            hyper,
            steps=self.steps,
            rows=self.rows,
            blocks=math.gcd(self.steps, _BLOCKS),
            held_out=x[:, self.split : self.split + _HELD_OUT_ROWS],
        )
        with jax.default_matmul_precision("highest"):
            h = jax.lax.map(lambda rows: method.encode(params, rows), x)
            centred = h - h.mean(1, keepdims=True)
            return Outcome(
                mean=h.mean(1),
                cov=centred.swapaxes(1, 2) @ centred / self.design.n,
                h_test=method.encode(params, x_test),
                z_test=data.z_test,
                true_adjacency=data.truth.adjacency,
                head_weights=method.adjacency(params) if hasattr(method, "adjacency") else None,
                last_log={name: values[-1] for name, values in log.items()},
            )

    def score(self, outcome: Outcome, config: Config) -> Record:
        """Read out and score one run, on the host."""
        if diverged(outcome.last_log) or not np.isfinite(outcome.cov).all():
            return {"diverged": True, **dict.fromkeys(("mcc", "r2", "auroc", "shd", "shd_top_k"))}
        d, intervention = self.design.d, declared(self.design)
        count = np.full(d + 1, float(self.design.n))
        moments = Moments(count, outcome.mean.astype(float), outcome.cov.astype(float))
        if outcome.head_weights is None:
            found = read_structure(
                moments,
                n_latents=d,
                intervention=intervention,
                threshold=config.edge_threshold,
                refine=config.refine,
            )
        else:
            found = contrastive_structure(
                moments, outcome.head_weights, intervention, config.edge_threshold
            )
        z, truth = found.latents(outcome.h_test), outcome.true_adjacency
        scores = metrics.evaluate(outcome.z_test, z, truth, found.adjacency, found.scores, 2 * d)
        return {"diverged": False, **scores}
