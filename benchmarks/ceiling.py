"""What the true latents would allow, on the rows of `benchmarks.scale`.

A linear map and the hybrid's own networks are fitted with supervision. The hybrid's loss then takes
over from those networks: if it leaves them, the loss limits the method, and not its optimiser.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from absl import flags
from jax import Array

from crl_jax import Config, train
from crl_jax.discover import Moments
from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.methods.hybrid import Hybrid, environment_losses
from crl_jax.metrics import mcc
from crl_jax.recipes import RECIPES, Architecture, Problem
from crl_jax.recipes.plan import make_plan
from crl_jax.simulate import Design, simulate
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Record, Results, cell, markdown

flags.DEFINE_list("d", ["50", "100"], "Latents, each with 10 features.")
flags.DEFINE_integer("n", None, "Rows per environment. By default 10000, and 5000 from d=100.")
FLAGS.set_default("out", "results/ceiling")
_COLUMNS = ("supervised linear", "supervised network", "then the hybrid's loss")
# Of the hybrid's own rate, so that what moves the networks is the loss and not its noise.
_GENTLE = 0.3


@dataclass(frozen=True)
class Supervised:
    """Trains a hybrid's parameters on rows that hold the features, then the whitened latents."""

    hybrid: Hybrid
    features: int

    def init(self, key: Array, batch: Array) -> Params:
        return self.hybrid.init(key, batch[..., : self.features])

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        rows, hybrid = batch.reshape(-1, batch.shape[2]), self.hybrid
        x, z = rows[:, : self.features], rows[:, self.features :]
        errors = hybrid.encode(params, x) - z, hybrid.decode(params, z) - x
        contrast, _ = environment_losses(hybrid.log_odds(params, batch[..., self.features :]))
        return contrast + 20 * sum((error**2).mean() for error in errors), {}


def _best_linear(h: np.ndarray, z: np.ndarray, h_test: np.ndarray, z_test: np.ndarray) -> float:
    """Return the MCC on the test rows, of the regression of `z` (rows, d) on `h` (rows, k)."""
    gram, cross, centre = 0.0, 0.0, h.mean(0, dtype=float)
    for start in range(0, len(h), 10_000):
        part = h[start : start + 10_000] - centre
        gram, cross = gram + part.T @ part, cross + part.T @ z[start : start + 10_000]
    return mcc(z_test, h_test @ np.linalg.lstsq(gram, cross, rcond=1e-10)[0])


def _run(seed: int, d: int, n: int) -> Record:
    data, p = jax.device_get(simulate(jax.random.key(seed), Design(d=d, dim_x=10 * d, n=n))), 10 * d
    centre, scale, z = data.x[:, :500].mean((0, 1)), data.x[:, :500].std((0, 1)), data.z
    x, x_test = (data.x - centre) / scale, (data.x_test - centre) / scale
    white = ((z - z[0].mean(0)) @ Moments.of(z[:1]).whitener()).astype(np.float32)
    recipe, problem = RECIPES["hybrid"], Problem(d + 1, (d + 1) * n, (p,), d)
    plan = make_plan(Config(), recipe.plan(problem), recipe.weights, problem)
    sizes = Architecture("hybrid", "mlp", (p,), d, d, plan.hidden, plan.decoder_hidden)
    hybrid, keys = recipe.build(sizes), jax.random.split(jax.random.key(seed), 3)

    def trained(key: Array, method: Any, rows: Any, start: Params, hyper: Hyper) -> Params:
        state = train.init(keys[0], method, rows[:, :1])
        state = state if start is None else state._replace(params=start)
        fit = partial(train.fit, method=method, hyper=hyper, steps=plan.steps, rows=plan.rows)
        return jax.jit(fit)(key, state, train.Rows.stacked(rows))[0]

    def score(encode: Any) -> float:
        h = np.concatenate([encode(rows) for rows in x])
        return _best_linear(h, z.reshape(-1, d), np.asarray(encode(x_test)), data.z_test)

    oracle = trained(keys[1], Supervised(hybrid, p), np.dstack([x, white]), None, plan.hyper)
    gentle = plan.hyper._replace(learning_rate=_GENTLE * plan.hyper.learning_rate)
    after = trained(keys[2], hybrid, x, oracle, gentle)
    encoders = np.asarray, partial(hybrid.encode, oracle), partial(hybrid.encode, after)
    return dict(zip(_COLUMNS, map(score, encoders), strict=True))


def main() -> None:
    results, rows = Results(FLAGS.out), []
    for d in map(int, FLAGS.d):
        n = FLAGS.n or (10_000 if d < 100 else 5_000)
        runs = [
            results.get({"seed": seed, "d": d, "n": n}, partial(_run, seed, d, n))
            for seed in seeds(1)
        ]
        rows.append([d, len(runs), *(cell(runs, name, 3) for name in _COLUMNS)])
    print(markdown(["d", "seeds", *_COLUMNS], rows))


if __name__ == "__main__":
    launch(main)
