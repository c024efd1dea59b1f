"""A run of a sweep as one program: from a key to a world, its fit, its checks and its scores."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax import metrics
from crl_jax.bench.scores import wrong_targets
from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.estimator import CausalRepresentation
from crl_jax.fitting.batching import on_accelerator
from crl_jax.fitting.hooks import find_optimizer
from crl_jax.fitting.prepare import check_arguments
from crl_jax.fitting.traced import Start, TracedFit
from crl_jax.infer.plan import Plan, Problem, first_plan
from crl_jax.model.network import network_of
from crl_jax.recipes import RECIPES, Architecture
from crl_jax.simulate import Design, simulate

# What only the estimator can prepare for: rows that are noisy, counted, uneven, mixed or damaged,
# and sparse loadings, whose shifts it reads.
_TROUBLES = (
    "noise", "depth", "batches", "n_control", "imbalance", "escape", "autocorrelation",
    "sentinels", "outliers", "duplicates", "n_context", "density",
)  # fmt: skip
_FREE = {"control", "intervention", "mechanisms", "max_targets", "config", "random_state"}
# Within these, the estimator's first candidate takes all rows and features, and each group alone.
_FEWEST_ROWS, _MOST_LATENTS, _MOST_FEATURES, _MOST_VALUES = 400, 50, 512, 1 << 28
# With more latents the checks' linear algebra takes threads too, and could block them all.
_MOST_ON_A_CPU = 12


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Row:
    """A tree of arrays as one of float32, so that it reaches the host in one transfer."""

    values: Any
    tree: Any = field(metadata={"static": True})
    kinds: tuple[tuple[tuple[int, ...], str], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, figures: Any) -> "Row":
        leaves, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, figures))
        values = jnp.concatenate([leaf.ravel().astype(jnp.float32) for leaf in leaves])
        return cls(values, tree, tuple((leaf.shape, leaf.dtype.kind) for leaf in leaves))

    def figures(self, run: int) -> Any:
        """Return the tree of one `run` of a batch on the host, in double precision."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape, _ in self.kinds])
        parts = zip(np.split(self.values[run], ends[:-1]), self.kinds, strict=True)
        types = {"b": bool, "f": float}
        return self.tree.unflatten(
            part.reshape(shape).astype(types.get(kind, int))[()] for part, (shape, kind) in parts
        )


@dataclass(frozen=True)
class Program:
    """Runs with equal programs differ only in traced values, so they can share a batch."""

    design: Design
    fit: TracedFit

    def __call__(self, run: tuple[Array, Start]) -> Row:
        """`run` has the world's seed. The row holds the fit's `Measured`, and its scores."""
        data = inspect.unwrap(simulate)(jax.random.key(run[0]), self.design)
        measured, z, weights = self.fit(run[1], data.x, data.x_test)
        found, truth, d = measured.found, data.truth, self.design.d
        edges = found.edges.scores[found.numbering][:, found.numbering]
        scores = metrics.evaluate(data.z_test, z, truth.adjacency, weights, edges, 2 * d)
        wrong = wrong_targets(truth.target_matrix, jnp.eye(d) > 0, *metrics.match(data.z_test, z))
        return Row.of((measured, scores | {"latents": d, "wrong_targets": wrong}))

    @property
    def run_bytes(self) -> int:
        """A generous guess at a run's memory: copies of its rows, a hidden layer, and the rest."""
        design = self.design
        return 4 * design.n * (5 * design.groups * design.dim_x + 2048) + (1 << 26)


def _is_plain(model: CausalRepresentation, design: Design) -> bool:
    usual, config, d = vars(CausalRepresentation()), model.config or Config(), design.d
    given = {name: value for name, value in vars(model).items() if name not in _FREE}
    asked = {name: value for name, value in given.items() if value != usual.get(name)}
    return bool(
        all(value == {"n_latents": d, "n_context": 0}.get(name) for name, value in asked.items())
        and model.mechanisms != "nonlinear"
        and model.control in (None, 0)
        and isinstance(model.random_state, int)
        and config.refine
        and not (config.callback or config.checkpoint_dir or config.device_bytes or config.weights)
        and all(getattr(design, name) == getattr(Design, name) for name in _TROUBLES)
        and design.interventions == d <= (_MOST_LATENTS if on_accelerator() else _MOST_ON_A_CPU)
        and design.n >= _FEWEST_ROWS
        and design.dim_x <= _MOST_FEATURES
        and design.groups * design.n * design.dim_x <= _MOST_VALUES
    )


def program_of(model: Any, design: Design) -> tuple[Program, Plan] | None:
    """Return the program that makes the first candidate of `model`, and its plan, if one does."""
    if type(model) is not CausalRepresentation or not _is_plain(model, design):
        return None
    try:
        check_arguments(model.get_params(deep=False))
    except ValueError:
        # The estimator raises it again, at that fit's turn.
        return None
    recipe, config, d, shape = (
        RECIPES["hybrid"],
        model.config or Config(),
        design.d,
        (design.dim_x,),
    )
    fraction = config.validation_fraction or recipe.held_out
    rows = (d + 1) * (design.n - Environments.held_rows(design.n, fraction))
    plan = first_plan(config, Problem(d + 1, rows, shape, d, accelerator=on_accelerator()))
    sizes = Architecture(recipe.name, "mlp", shape, d, d, plan.hidden, plan.decoder_hidden)
    fit = TracedFit(
        network_of(recipe.build, sizes),
        plan.schedule,
        plan.rows,
        design.n,
        fraction,
        find_optimizer(config.optimizer),
        model.intervention,
        model.mechanisms,
        None if model.n_latents == "auto" else d,
        config.edge_threshold,
    )
    return Program(design, fit), plan
