"""The paper's method: classify each intervention against the control with a quadratic head."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.methods.base import Hyper, Info, Params, per_row
from crl_jax.nn.heads import LinearMechanisms, QuadraticHead
from crl_jax.nn.modes import apply_module, init_module, training


def notears(adjacency: Array) -> Array:
    """Return `tr exp(A∘A) - d` for (d, d), which is 0 exactly on DAGs."""
    # Scaling and squaring by hand: `expm` returns NaN for a large norm, and compiles slowly.
    with jax.default_matmul_precision("highest"):
        small = adjacency**2 / 64
        excess = small + small @ small / 2
        for _ in range(6):
            excess = 2 * excess + excess @ excess
    return jnp.trace(excess)


def pairwise_cross_entropy(log_odds: Array) -> Array:
    """Average each head's binary cross-entropy, given log-odds (d + 1, rows, d)."""

    def one_head(control: Array, intervened: Array, head: Array) -> Array:
        # With fixed labels, optax's binary cross-entropy does twice the work: 5% of a CPU's step.
        return nn.softplus(control).mean() + nn.softplus(-intervened @ head).mean()

    heads = jnp.eye(log_odds.shape[-1])
    with jax.default_matmul_precision("highest"):
        return jax.vmap(one_head)(log_odds[0].T, log_odds[1:], heads).mean()


@dataclass(frozen=True)
class Contrastive:
    """Cross-entropy, NOTEARS and sparsity, for `d` interventions on `d` latents.

    Attributes:
        encoder: A Flax module from (rows, ...) to (rows, d).
    """

    encoder: nn.Module
    d: int

    @property
    def head(self) -> QuadraticHead:
        return QuadraticHead(LinearMechanisms(self.d))

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (d + 1, rows, ...)."""
        head = self.head.init(key, jnp.zeros((1, self.d)))
        return {"encoder": init_module(self.encoder, key, batch[0, :1])[1], "head": head}

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, ...) to (rows, d)."""
        return apply_module(self.encoder, params["encoder"], x)

    def log_odds(self, params: Params, h: Array) -> Array:
        """Map latents (..., d) to each intervention's log-odds (..., d)."""
        return jnp.asarray(self.head.apply(params["head"], h))

    def adjacency(self, params: Params) -> Array:
        """Return the head's weights (d, d): [i, j] belongs to the edge i -> j."""
        return params["head"]["params"]["mechanisms"]["weights"] * (1 - jnp.eye(self.d))

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        """Return the loss of `batch` (d + 1, rows, ...), and its parts."""
        with training(key):
            h = per_row(lambda x: self.encode(params, x), batch)
        contrast = pairwise_cross_entropy(self.log_odds(params, h))
        adjacency = self.adjacency(params)
        loss = (
            hyper.contrast_weight * contrast
            + hyper.acyclicity_weight * notears(adjacency)
            + hyper.sparsity_weight * jnp.abs(adjacency).sum()
            + hyper.centering_weight * (h[0].mean(0) ** 2).sum()
        )
        return loss, {"score": contrast, "contrast": contrast}
