"""A researcher's own method, from public names only. docs/own_method.md walks through it.

Each environment is a Gaussian with a free mean and covariance, and the encoder learns to tell
them apart. A penalty with a weight of its own keeps the control standard normal.
"""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from crl_jax.nn import Encoder, apply_module, init_module, training
from crl_jax.recipes import RECIPES, Architecture, Problem, Recipe


@dataclass(frozen=True)
class FreeGaussians:
    encoder: nn.Module
    decoder: nn.Module

    def init(self, key: Array, batch: Array) -> dict[str, Any]:
        encoder_key, decoder_key = jax.random.split(key)
        h, encoder = init_module(self.encoder, encoder_key, batch[0])
        _, decoder = init_module(self.decoder, decoder_key, h)
        mean = jnp.zeros((len(batch), h.shape[1]))
        root = jnp.tile(jnp.eye(h.shape[1]), (len(batch), 1, 1))  # Of each precision matrix.
        return {"encoder": encoder, "decoder": decoder, "mean": mean, "root": root}

    def encode(self, params: Any, x: Array) -> Array:
        return apply_module(self.encoder, params["encoder"], x)

    def decode(self, params: Any, h: Array) -> Array:
        return apply_module(self.decoder, params["decoder"], h)

    def loss(self, params: Any, key: Array, batch: Array, hyper: Any) -> tuple[Array, Any]:
        """`batch` is (environments, rows, ...), with the control first."""
        (environments, rows), x = batch.shape[:2], batch.reshape(-1, *batch.shape[2:])
        with training(key):
            h = self.encode(params, x)
            reconstruction = ((self.decode(params, h) - x) ** 2).mean()
        root = jnp.triu(params["root"])
        noise = jnp.einsum("nek,ekj->nej", h[:, None] - params["mean"], root)
        volume = jnp.log(jnp.abs(root.diagonal(axis1=1, axis2=2))).sum(1)
        log_density, own = volume - 0.5 * (noise**2).sum(2), jnp.arange(environments).repeat(rows)
        contrast = optax.softmax_cross_entropy_with_integer_labels(log_density, own).mean()
        whiteness = ((h[:rows].T @ h[:rows] / rows - jnp.eye(h.shape[1])) ** 2).mean()
        loss = (
            hyper.contrast_weight * contrast
            + hyper.reconstruction_weight * reconstruction
            + hyper.whiteness_weight * whiteness
        )
        return loss, {"contrast": contrast, "reconstruction": reconstruction}


def build(sizes: Architecture) -> FreeGaussians:
    return FreeGaussians(Encoder(sizes.body(), sizes.latents, sizes.is_table), sizes.decoder())


def plan(problem: Problem) -> dict[str, Any]:
    """The hybrid's defaults suit this loss too, but on images it overfits the pixels with them."""
    usual = dict(RECIPES["hybrid"].plan(problem))
    images = {"learning_rate": 0.03, "weight_decay": 1.0, "reconstruction_weight": 0.3}
    return usual if problem.is_table else usual | images


# The hybrid's read-out asks only for Gaussian environments.
recipe = Recipe(
    name="free_gaussians",
    plan=plan,
    build=build,
    read=RECIPES["hybrid"].read,
    weights={"whiteness_weight": 0.3},
)
