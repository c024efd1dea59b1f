"""Whole experiments: a model, its interventions, and the rows that they give."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from crl_jax.simulate.design import Design
from crl_jax.simulate.laws import LAWS
from crl_jax.simulate.measurement import Instrument, measure, random_instrument, spoil
from crl_jax.simulate.mixing import distorted, own_mixing, random_mixing, row_shape
from crl_jax.simulate.truth import Truth, random_truth

# The rows on which the features' standard deviations are measured.
_GAUGED = 5_000


class Simulation(NamedTuple):
    """Data beside the truth that made it, in groups of `n` rows.

    Group 0 is the control and group e is intervention e. A larger control fills further groups.

    Attributes:
        x: (groups, n, dim_x).
        z: (groups, n, d).
        x_test: (n_test, dim_x), fresh control rows. They have no glitches.
        z_test: (n_test, d).
        truth: The SCMs and targets.
        mixing: The map from (..., d + n_context) to (..., dim_x), before noise and counting.
        env: (groups, n), each row's environment, or -1 for one that is no part of the data. It is
            None if all environments have `n` rows.
        responded: (groups, n), true where an intervention took hold. None without escapers.
        batch, batch_test: (groups, n) and (n_test,). None with one batch.
    """

    x: Array
    z: Array
    x_test: Array
    z_test: Array
    truth: Truth
    mixing: Partial
    env: Array | None = None
    responded: Array | None = None
    batch: Array | None = None
    batch_test: Array | None = None

    def rows(self, values: Any) -> np.ndarray:
        """Turn `values` (groups, n, ...), such as `z`, into (rows, ...) in the order of `table`."""
        values = np.asarray(values)
        if self.env is None:
            return values.reshape(-1, *values.shape[2:])
        return values[np.asarray(self.env) >= 0]

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `X` (rows, dim_x) and `env` (rows,), as `CausalRepresentation.fit` takes them."""
        env = np.indices(self.x.shape[:2])[0] if self.env is None else self.env
        return self.rows(self.x), self.rows(env)


class Group(NamedTuple):
    """Rows of one environment: each part is (n, ...), and as in `Simulation`."""

    x: Array
    z: Array
    env: Array
    responded: Array
    batch: Array


class Experiment(NamedTuple):
    """All that a simulation draws once. Its groups can then be drawn one at a time.

    Attributes:
        keys, env, sizes: (groups,), each one's key, environment and number of rows.
        shares: (environments, batches), of each environment's rows.
    """

    truth: Truth
    mixing: Partial
    instrument: Instrument
    keys: Array
    env: Array
    sizes: Array
    shares: Array
    test_key: Array


def _dependent(noise: Array, correlation: float) -> Array:
    """Make each column of `noise` (n, k) a stationary AR(1) series of the same variance."""
    if not correlation:
        return noise

    def advance(last: Array, new: Array) -> tuple[Array, Array]:
        return correlation * last + (1 - correlation**2) ** 0.5 * new, last

    return jax.lax.scan(advance, noise[0], jnp.roll(noise, -1, 0))[1]


def _latents(key: Array, truth: Truth, env: Any, n: int, design: Design) -> tuple[Array, ...]:
    """Return the latents (n, d), the same with the context, and who responded (n,)."""
    latent_key, context_key, _ = jax.random.split(key, 3)
    hidden_key, escape_key = jax.random.split(jax.random.fold_in(key, 3))
    noise, hidden, context = (
        _dependent(draw, design.autocorrelation)
        for draw in (
            LAWS[design.noise_law](latent_key, (n, design.d)),
            jax.random.normal(hidden_key, (n, 1)),
            jax.random.normal(context_key, (n, design.n_context)),
        )
    )

    def under(env: Any) -> Array:
        own = noise
        if truth.hidden is not None:
            own = (1 - truth.hidden[env] ** 2) ** 0.5 * noise + truth.hidden[env] * hidden
        return truth.scm(env).sample(own, None, design.feedback > 0, design.heteroscedasticity)

    z, responded = under(env), jnp.full(n, jnp.pad(truth.target_matrix.any(1), (1, 0))[env])
    if design.escape:
        responded &= jax.random.uniform(escape_key, (n,)) >= design.escape
        z = jnp.where(responded[:, None], z, under(0))
    return z, jnp.hstack([z, context]), responded


def _mixing(key: Array, design: Design) -> Partial:
    inputs = design.d + design.n_context
    if isinstance(design.mixing, str):
        mixing = random_mixing(key, design.mixing, inputs, design.dim_x, design.density)
    else:
        mixing = own_mixing(key, design.mixing)
        if (shape := row_shape(design.mixing, inputs)) != (design.dim_x,):
            raise ValueError(
                f"The mixing gives rows of the shape {shape}, but dim_x is {design.dim_x}. Set "
                "dim_x to its number of features."
            )
    if (changes := (design.fold, design.gain, design.condition)) == ("none", 1, 1):
        return mixing
    return distorted(jax.random.fold_in(key, 1 << 16), mixing, inputs, *changes)


def random_experiment(key: Array, design: Design) -> Experiment:
    truth_key, mixing_key, row_key, test_key = jax.random.split(key, 4)
    instrument_key, size_key, share_key = jax.random.split(jax.random.fold_in(key, 4), 3)
    truth, mixing = random_truth(truth_key, design), _mixing(mixing_key, design)
    control = mixing(_latents(row_key, truth, 0, _GAUGED, design)[1])
    n, environments, group = design.n, design.interventions + 1, np.arange(design.groups)
    env = np.where(group < environments, group, 0)
    lost = design.imbalance * jax.random.uniform(size_key, group.shape)
    left = (design.n_control or n) - n * (np.cumsum(env == 0) - 1)
    sizes = jnp.where(env == 0, left.clip(max=n), jnp.ceil(n * (1 - lost)).astype(int))
    # A Dirichlet law of 3, without the gamma sampler, which is slow to compile.
    shares = jax.random.exponential(share_key, (3, environments, design.batches)).sum(0)
    return Experiment(
        truth,
        mixing,
        random_instrument(instrument_key, control, design),
        jax.random.split(row_key, design.groups),
        jnp.asarray(env),
        sizes,
        shares / shares.sum(1, keepdims=True),
        test_key,
    )


def _observe(key: Array, experiment: Experiment, env: Any, n: int, design: Design) -> Group:
    z, inputs, responded = _latents(key, experiment.truth, env, n, design)
    batch = jax.random.choice(
        jax.random.fold_in(key, 4), design.batches, (n,), p=experiment.shares[env]
    )
    noise_key = jax.random.split(key, 3)[2]
    x = measure(noise_key, experiment.mixing(inputs), batch, experiment.instrument, design)
    return Group(x, z, jnp.full(n, env), responded, batch)


def draw_group(experiment: Experiment, group: Array | int, design: Design) -> Group:
    key, env, size = experiment.keys[group], experiment.env[group], experiment.sizes[group]
    rows, row = _observe(key, experiment, env, design.n, design), jnp.arange(design.n)
    rows = rows._replace(x=spoil(jax.random.fold_in(key, 5), rows.x, experiment.instrument, design))
    if design.duplicates:
        distinct = jnp.round(size * (1 - design.duplicates)).astype(int).clip(1)
        copies = jax.random.randint(jax.random.fold_in(key, 6), row.shape, 0, distinct)
        chosen = jnp.where((row < distinct) | (env == 0), row, copies)
        rows = jax.tree.map(lambda part: part[chosen], rows)
    return rows._replace(env=jnp.where(row < size, env, -1))


def draw_test(experiment: Experiment, design: Design) -> Group:
    return _observe(experiment.test_key, experiment, 0, design.n_test, design)


@partial(jax.jit, static_argnames="design")
def simulate(key: Array, design: Design) -> Simulation:
    """Draw a model and its data. Works under `jit` and `vmap`, with `design` static."""
    experiment = random_experiment(key, design)
    # One group at a time, or the MLP's hidden layers would dominate the memory.
    rows = jax.lax.map(partial(draw_group, experiment, design=design), jnp.arange(design.groups))
    test, equal = draw_test(experiment, design), design.n_control in (None, design.n)
    return Simulation(
        rows.x,
        rows.z,
        test.x,
        test.z,
        experiment.truth,
        experiment.mixing,
        None if equal and not design.imbalance else rows.env,
        rows.responded if design.escape else None,
        *((rows.batch, test.batch) if design.batches > 1 else (None, None)),
    )
