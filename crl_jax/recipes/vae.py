"""The variational autoencoder baseline."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from crl_jax.discover.given import given_structure
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure
from crl_jax.infer.plan import Problem, image_defaults
from crl_jax.methods.vae import VAE
from crl_jax.nn.tables import Encoder
from crl_jax.recipes.architecture import Architecture
from crl_jax.recipes.base import Recipe


def plan(problem: Problem) -> dict[str, Any]:
    if not problem.is_table:
        return image_defaults(problem) | {"reconstruction_weight": 230.0 * problem.latents}
    return {
        "steps": 4000,
        "batch_size": 128,
        "hidden": 128,
        "decoder_hidden": 128,
        "learning_rate": 5e-3,
        "reconstruction_weight": 30.0 * problem.latents,
        "likelihood_weight": 1.0,
    }


def build(sizes: Architecture) -> VAE:
    return VAE(Encoder(sizes.body(), 2 * sizes.latents), sizes.decoder())


def read(reading: Reading) -> Structure:
    """Credit each intervention to a latent that it moves much. A VAE has no graph."""
    _, mean, cov = reading.moments
    variance = cov.diagonal(axis1=1, axis2=2) + 1e-12
    moved = (mean[1:] - mean[0]) ** 2 / variance[0] + np.log(variance[1:] / variance[0]) ** 2
    targets, (matched, partners) = moved.argmax(1), linear_sum_assignment(-moved)
    targets[matched] = partners
    return given_structure(reading, np.eye(mean.shape[1]), targets, None)


recipe = Recipe(
    name="vae",
    plan=plan,
    build=build,
    read=read,
    sizing="given",
    caveat="A VAE ignores the interventions, so it identifies neither latents nor a graph.",
)
