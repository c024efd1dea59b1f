"""The variational autoencoder baseline. It never sees which environment a row came from."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.nn.modes import apply_module, init_module, training


@dataclass(frozen=True)
class VAE:
    """A Gaussian posterior under a standard normal prior.

    Attributes:
        encoder: A Flax module from (rows, ...) to (rows, 2k): means, then log-deviations.
        decoder: A Flax module from (rows, k) to (rows, ...).
    """

    encoder: nn.Module
    decoder: nn.Module

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, ...)."""
        keys = jax.random.split(key)
        out, encoder = init_module(self.encoder, keys[0], batch[0, :1])
        _, decoder = init_module(self.decoder, keys[1], jnp.split(out, 2, 1)[0])
        return {"encoder": encoder, "decoder": decoder}

    def _posterior(self, params: Params, x: Array) -> tuple[Array, Array]:
        mean, log_sd = jnp.split(apply_module(self.encoder, params["encoder"], x), 2, 1)
        # A narrow posterior at the start keeps the latents from collapsing onto the prior.
        return mean, jnp.clip(log_sd - 2, -8, 2)

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, ...) to the posterior means (rows, k)."""
        return self._posterior(params, x)[0]

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, k) to (rows, ...)."""
        return apply_module(self.decoder, params["decoder"], h)

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        """Return the negative evidence bound of `batch` (environments, rows, ...)."""
        x = batch.reshape(-1, *batch.shape[2:])
        with training(key):
            mean, log_sd = self._posterior(params, x)
            h = mean + jnp.exp(log_sd) * jax.random.normal(key, mean.shape)
            reconstruction = ((self.decode(params, h) - x) ** 2).mean()
        divergence = (0.5 * (mean**2 + jnp.exp(2 * log_sd) - 1) - log_sd).sum(1).mean()
        loss = hyper.reconstruction_weight * reconstruction + hyper.likelihood_weight * divergence
        return loss, {"score": loss, "reconstruction": reconstruction}
