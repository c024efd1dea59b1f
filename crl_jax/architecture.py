"""The description of a network that is enough to build it again."""

from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn

from crl_jax.methods.contrastive import Contrastive
from crl_jax.methods.hybrid import Hybrid
from crl_jax.methods.linear import Projection
from crl_jax.methods.vae import VAE
from crl_jax.nn.images import Convolutions, Keypoints
from crl_jax.nn.tables import MLP, Decoder, Encoder, LeakyLayer


@dataclass(frozen=True)
class Architecture:
    """A method and its sizes.

    Attributes:
        encoder: "mlp", "conv", "keypoint", or "custom" for the module `custom`.
        shape: Of one input row.
        latents: Dimensions of the representation.
    """

    method: str
    encoder: str
    shape: tuple[int, ...]
    latents: int
    interventions: int
    hidden: int
    decoder_hidden: int
    # A module with a list among its fields can be compared but not hashed.
    custom: nn.Module | None = field(default=None, hash=False)

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1

    @property
    def has_decoder(self) -> bool:
        return self.method != "contrastive"

    def _body(self) -> nn.Module:
        if self.custom is not None:
            return self.custom
        if self.encoder == "keypoint":
            return Keypoints(self.hidden)
        if self.encoder == "conv":
            return Convolutions(self.hidden)
        return LeakyLayer(self.hidden) if self.method == "contrastive" else MLP((self.hidden,))

    def build(self) -> Any:
        """Return the method, with `init`, `encode` and what else it has."""
        k, decoder = self.latents, Decoder(self.shape, self.decoder_hidden)
        if self.method == "linear":
            return Projection(k)
        if self.method == "contrastive":
            return Contrastive(Encoder(self._body(), k), k)
        if self.method == "vae":
            return VAE(Encoder(self._body(), 2 * k), decoder)
        encoder = Encoder(self._body(), k, skip=self.is_table)
        return Hybrid(encoder, decoder, self.interventions, smooth=self.is_table)
