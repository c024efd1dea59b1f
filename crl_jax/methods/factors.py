"""The maps between noisy features and their factors. They are fitted in closed form."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.methods.base import Params
from crl_jax.nn.tables import MLP, Encoder


@dataclass(frozen=True)
class FactorMap:
    """From features to `k` scores, and back."""

    k: int

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, features)."""
        weights = jnp.eye(batch.shape[-1], self.k)
        return {"scores": weights, "loadings": weights.T}

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, features) to (rows, k)."""
        return x @ params["scores"]

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, k) to (rows, features)."""
        return h @ params["loadings"]


@dataclass(frozen=True)
class OnFactors(FactorMap):
    """The networks of `method`, which were trained on the `k` scores."""

    method: Any

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, features)."""
        params = super().init(key, batch)
        return params | {"networks": self.method.init(key, super().encode(params, batch))}

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, features) to (rows, latents)."""
        return self.method.encode(params["networks"], super().encode(params, x))

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, latents) to (rows, features)."""
        return super().decode(params, self.method.decode(params["networks"], h))


@dataclass(frozen=True)
class CurvedMap:
    """The networks of counts in a model file of format 2. Each gene has a curve of its own."""

    k: int
    hidden: int
    decoder_hidden: int

    def _networks(self, features: int) -> tuple[nn.Module, nn.Module]:
        sizes = (self.hidden, self.k), (self.decoder_hidden, features)
        encoder, decoder = (Encoder(MLP((width,)), out, skip=True) for width, out in sizes)
        return encoder, decoder

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, features)."""
        p, (encoder, decoder) = batch.shape[-1], self._networks(batch.shape[-1])
        scores, each = jnp.eye(p, min(p, 64)), jnp.zeros(p)
        curves = dict.fromkeys(("threshold", "rise", "peak"), each)
        return {
            "encoder": encoder.init(key, scores[:1]),
            "decoder": decoder.init(key, jnp.zeros((1, self.k))),
            "curves": curves | {"direction": jnp.zeros((self.k, p))},
            "scores": scores,
            "units": {"mean": each, "scale": each},
        }

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, features) to (rows, k)."""
        encoder = self._networks(x.shape[1])[0]
        return jnp.asarray(encoder.apply(params["encoder"], x @ params["scores"]))

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, k) to the standardised log(1 + expected count), (rows, features)."""
        curves, units = params["curves"], params["units"]
        shared = self._networks(len(units["mean"]))[1].apply(params["decoder"], h)
        drive = jnp.tanh(h @ curves["direction"] + curves["threshold"])
        rates = shared + 3 * drive * (curves["rise"] + drive * curves["peak"])
        return (jax.nn.softplus(jnp.minimum(rates, 25)) - units["mean"]) / units["scale"]
