"""The sizes of a network, which with its recipe are enough to build it again."""

from dataclasses import dataclass, field

import flax.linen as nn

from crl_jax.nn.constants import Constants
from crl_jax.nn.images import Convolutions, Keypoints
from crl_jax.nn.pretrained import Resumed
from crl_jax.nn.tables import MLP, Decoder

IMAGE_ENCODERS = {"conv": Convolutions, "keypoint": Keypoints}
ENCODERS = ("mlp", *IMAGE_ENCODERS)
# A noisy table's linear map, and its networks in format 2. They are no values of `encoder`.
FACTOR_ENCODERS = ("factors", "curves")


@dataclass(frozen=True)
class Architecture:
    """What a recipe's `build` is given.

    Attributes:
        method: The recipe's name.
        encoder: "mlp", "conv", "keypoint", one of `FACTOR_ENCODERS`, or "custom" for the user's
            module `custom`.
        shape: Of one input row.
        latents: Dimensions of the representation.
        interventions: Environments besides the control.
        factors: Of a noisy table, if the networks get so many in its place. `build` never sees it.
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
    constants: Constants = field(default=Constants(), repr=False)
    factors: int = 0

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1

    @property
    def raw_shape(self) -> tuple[int, ...] | None:
        """Of the user's rows, if the encoder is pretrained and takes them as they are."""
        return self.custom.snapshot.raw_shape if isinstance(self.custom, Resumed) else None

    def body(self) -> nn.Module:
        """Return the encoder that the user chose, from (rows, *shape) to (rows, any width)."""
        if self.custom is not None:
            return self.custom
        if self.encoder in IMAGE_ENCODERS:
            return IMAGE_ENCODERS[self.encoder](self.hidden, self.constants)
        return MLP((self.hidden,))

    def decoder(self) -> nn.Module:
        """Return the usual decoder, from (rows, latents) to (rows, *shape)."""
        return Decoder(self.shape, self.decoder_hidden)
