"""The default method: contrast, reconstruction and likelihood, on one network."""

from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.nn.heads import FreeHead, RankOneHead
from crl_jax.nn.modes import apply_module, init_module, training

# Past this many interventions, each step contrasts a row with a draw of so many.
_RIVALS = 128


def environment_losses(log_odds: Array) -> tuple[Array, Array]:
    """Return the softmax cross-entropy and the mean log-odds of each row's own environment.

    Args:
        log_odds: (environments, rows, environments - 1).
    """

    def one_environment(odds: Array, own: Array) -> tuple[Array, Array]:
        logits = jnp.pad(odds, ((0, 0), (1, 0)))
        gain = (logits * own).sum(1).mean()
        # The gain is needed anyway, and optax's softmax cross-entropy slows a CPU's step by 9%.
        return jax.nn.logsumexp(logits, axis=1).mean() - gain, gain

    contrast, gain = jax.vmap(one_environment)(log_odds, jnp.eye(len(log_odds)))
    return contrast.mean(), gain.mean()


@dataclass(frozen=True)
class Hybrid:
    """Learns a representation in which every environment is Gaussian.

    The representation is right up to a linear map, which `crl_jax.discover` then finds.

    Attributes:
        encoder: A Flax module from (rows, ...) to (rows, k).
        decoder: A Flax module from (rows, k) to (rows, ...).
        interventions: Environments besides the control.
        smooth: The data lies on a manifold whose tangents a decoder can learn. That of images
            with sharp edges does not: there the contrast alone trains the encoder.
    """

    encoder: nn.Module
    decoder: nn.Module
    interventions: int
    smooth: bool = True

    @property
    def head(self) -> nn.Module:
        return RankOneHead(self.interventions)

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, ...)."""
        keys = jax.random.split(key, 3)
        h, encoder = init_module(self.encoder, keys[0], batch[0, :1])
        head, decoder = self.head.init(keys[1], h), init_module(self.decoder, keys[2], h)[1]
        return {"encoder": encoder, "head": head, "decoder": decoder}

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, ...) to (rows, k)."""
        return apply_module(self.encoder, params["encoder"], x)

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, k) to (rows, ...)."""
        return apply_module(self.decoder, params["decoder"], h)

    def log_odds(self, params: Params, h: Array) -> Array:
        """Map (..., k) to each intervention's log-odds (..., interventions)."""
        return jnp.asarray(self.head.apply(params["head"], h))

    def _losses(self, params: Params, key: Array, h: Array) -> tuple[Array, Array]:
        """Return `environment_losses` of `h` (environments, rows, k), in time linear in both."""
        if self.interventions <= _RIVALS:
            return environment_losses(self.log_odds(params, h))

        def head(rows: Array, among: Array) -> Array:
            return jnp.asarray(self.head.apply(params["head"], rows, among))

        numbers = jnp.arange(self.interventions)
        own = jnp.pad(jax.vmap(head)(h[1:], numbers[:, None])[..., 0], ((1, 0), (0, 0)))
        stride, first = self.interventions // _RIVALS, jax.random.randint(key, (), 0, len(numbers))
        rivals = (first + stride * jnp.arange(_RIVALS)) % self.interventions
        is_own = (jnp.arange(-1, self.interventions)[:, None] == rivals)[:, None]
        drawn = jnp.where(is_own, -jnp.inf, head(h, rivals) + jnp.log(len(numbers) / _RIVALS))
        # A control's own log-odds are the 0 that every row has, and must not count twice.
        rest = jnp.stack([jnp.zeros_like(own), own.at[0].set(-jnp.inf)], -1)
        total = jax.nn.logsumexp(jnp.concatenate([rest, drawn], -1), axis=-1)
        return (total - own).mean(), own.mean()

    def _round_trip(
        self,
        params: Params,
        key: Array,
        batch: Array,
        probes: Callable[[Array], tuple[Array, Array]] | None = None,
    ) -> tuple[Array, Array, Array]:
        """Return the representation (all rows, k), the decoder's error, and the volume term.

        Args:
            probes: From random signs (all rows, k) to the two sides of the trace in the volume.
        """
        x = batch.reshape(-1, *batch.shape[2:])
        with training(key):
            if not self.smooth:
                h = self.encode(params, x)
                rebuilt = self.decode(params, jax.lax.stop_gradient(h))
                return h, ((rebuilt - x) ** 2).mean(), jnp.zeros(())
            h, push = jax.linearize(lambda x: self.encode(params, x), x)
            signs = jax.random.rademacher(key, h.shape, h.dtype)
            right, left = probes(signs) if probes else (signs, signs)
            rebuilt, tangent = jax.jvp(lambda h: self.decode(params, h), (h,), (right,))
        # Where the decoder inverts the encoder, this has the gradient of the encoder's log-volume
        # along the manifold (the estimator of free-form injective flows).
        volume = (push(jax.lax.stop_gradient(tangent)) * left).sum(1).mean()
        return h, ((rebuilt - x) ** 2).mean(), volume

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        """Return the loss of `batch` (environments, rows, ...), and its parts.

        The loss has the gradient of a likelihood, not its value: select models on the parts.
        """
        h, reconstruction, volume = self._round_trip(params, key, batch)
        contrast, gain = self._losses(params, key, h.reshape(*batch.shape[:2], -1))
        loss = hyper.contrast_weight * contrast + hyper.reconstruction_weight * reconstruction
        if self.smooth:
            loss += hyper.likelihood_weight * (0.5 * (h**2).sum(1).mean() - gain - volume)
        return loss, {"contrast": contrast, "reconstruction": reconstruction}


@dataclass(frozen=True)
class FreeHybrid(Hybrid):
    """Every environment is a Gaussian of its own, so an intervention may hit any nodes."""

    @property
    def head(self) -> nn.Module:
        return FreeHead(self.interventions)
