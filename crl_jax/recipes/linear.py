"""The linear baseline."""

from typing import Any

import numpy as np

from crl_jax.discover.given import given_structure
from crl_jax.discover.linear import unmix_linear
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure
from crl_jax.infer.moments import Moments
from crl_jax.infer.plan import Problem
from crl_jax.methods.linear import Projection
from crl_jax.recipes.architecture import Architecture
from crl_jax.recipes.base import Recipe
from crl_jax.recipes.start import Adjust, Start


def plan(problem: Problem) -> dict[str, Any]:
    return {"steps": 0, "batch_size": 0, "learning_rate": 0.0}


def build(sizes: Architecture) -> Projection:
    return Projection(sizes.latents)


def start(given: Start) -> Adjust:
    """Project onto the leading principal subspace of the covariances within environments."""
    cov = Moments.of(given.sample(1 << 24)).cov.mean(0)
    basis = np.linalg.eigh(cov)[1][:, -given.architecture.latents :].astype(np.float32)
    return lambda _: {"basis": basis}


def read(reading: Reading) -> Structure:
    unmixing, weights = unmix_linear(reading.moments.whitened().cov)
    return given_structure(reading, unmixing @ reading.whitener, np.arange(len(weights)), weights)


recipe = Recipe(
    name="linear",
    plan=plan,
    build=build,
    read=read,
    start=start,
    sizing="interventions",
    trains=False,
)
