"""The paper's method."""

from typing import Any

import numpy as np

from crl_jax.discover.given import given_structure
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import Structure
from crl_jax.infer.plan import Problem, image_defaults
from crl_jax.methods.contrastive import Contrastive
from crl_jax.nn.tables import Encoder, LeakyLayer
from crl_jax.recipes.architecture import Architecture
from crl_jax.recipes.base import Recipe
from crl_jax.recipes.head_start import head_start


def plan(problem: Problem) -> dict[str, Any]:
    if not problem.is_table:
        started = {"steps": 600, "learning_rate": 1e-3} if problem.encoder == "keypoint" else {}
        return image_defaults(problem) | started
    return {
        "steps": 200 * round(35 * max(problem.latents / 10, 1.0) ** 0.5),
        "batch_size": 512,
        "hidden": 512,
        "decoder_hidden": 0,
        "learning_rate": 3e-3,
        "weight_decay": 0.15,
        "contrast_weight": 1.0,
    }


def build(sizes: Architecture) -> Contrastive:
    body = LeakyLayer(sizes.hidden, sizes.constants) if sizes.encoder == "mlp" else sizes.body()
    return Contrastive(Encoder(body, sizes.latents), sizes.latents)


def read(reading: Reading) -> Structure:
    """Take the encoder's outputs for the latents, and the head's weights for the graph."""
    weights = reading.params["head"]["params"]["mechanisms"]["weights"]
    return given_structure(reading, np.eye(len(weights)), np.arange(len(weights)), weights)


recipe = Recipe(
    name="contrastive",
    plan=plan,
    build=build,
    read=read,
    start=head_start,
    sizing="interventions",
    held_out=0.2,  # The paper's.
    own_log_odds=True,
)
