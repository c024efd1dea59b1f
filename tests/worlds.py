"""Known truths for tests that need no network."""

from functools import cache

import jax
import numpy as np

from crl_jax.simulate import Design
from crl_jax.simulate.truth import random_truth
from crl_jax.support.compilation import compiler_options
from experiments.counterexamples import Model


def compiled(function, **options):
    """Compile in one piece and in a hurry. Run op by op, each operation would be compiled."""
    return jax.jit(function, compiler_options=compiler_options(runs_once=True), **options)


@cache
def _truths():
    return compiled(random_truth, static_argnums=1)


def truth_of(seed, design):
    return jax.device_get(_truths()(jax.random.key(seed), design))


def gaussians(truth):
    """Return each environment's mean and covariance, in float64."""
    return Model(*(np.array(part, float) for part in truth.scms[:3])).moments()


def mixed_latents(seed, n=10_000, **settings):
    """Return the truth, the true latents of each environment, and a linear mixture of them."""
    design, rng = Design(dim_x=1000, **settings), np.random.default_rng(seed)
    truth = truth_of(seed, design)
    z = np.array(
        [rng.multivariate_normal(*pair, n) for pair in zip(*gaussians(truth), strict=True)]
    )
    return truth, z, z @ rng.normal(size=(design.d, design.d)) + 5
