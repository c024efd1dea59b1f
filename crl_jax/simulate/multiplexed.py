"""Rows that each carry several of an experiment's interventions, or doses of them."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.simulate.design import PARENT_SCALE, Design
from crl_jax.simulate.laws import LAWS
from crl_jax.simulate.measurement import measure
from crl_jax.simulate.simulation import Experiment


@partial(jax.jit, static_argnames="design")
def draw_multiplexed(
    key: Array, experiment: Experiment, amounts: Array, design: Design
) -> tuple[Array, Array, Array]:
    """Return the features, the latents and the batch of rows with `amounts` (rows, interventions).

    An amount multiplies the shift. A row escapes each intervention by itself, and of several on
    one latent the strongest holds. All are of the design's first kind, and have one target.
    """
    truth, n, keys = experiment.truth, len(amounts), jax.random.split(key, 5)
    control, nodes = truth.scm(0), jnp.arange(design.d)
    amounts = amounts * (jax.random.uniform(keys[0], amounts.shape) >= design.escape)
    shifts = truth.scms.mean[1:] * truth.target_matrix
    holding = jax.lax.map(lambda own: jnp.abs(amounts * own).argmax(1), shifts.T).T
    mean = jnp.take_along_axis(amounts, holding, 1) * shifts[holding, nodes]
    variance = jnp.where(mean != 0, truth.scms.variance[1:][holding, nodes], control.variance)
    kept = jnp.where(mean != 0, PARENT_SCALE[design.kinds[0]], 1)
    first = mean + variance**0.5 * LAWS[design.noise_law](keys[1], (n, design.d))
    z = jax.lax.fori_loop(0, design.d, lambda _, z: first + kept * control.from_parents(z), first)
    inputs = jnp.hstack([z, jax.random.normal(keys[2], (n, design.n_context))])
    batch = jax.random.randint(keys[3], (n,), 0, design.batches)
    return (
        measure(keys[4], experiment.mixing(inputs), batch, experiment.instrument, design),
        z,
        batch,
    )
