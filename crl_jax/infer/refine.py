"""The networks, trained on by the likelihood of an SCM."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.infer.likelihood import (
    Freedom,
    Parameters,
    Setting,
    blank,
    log_likelihood,
    opposed,
    penalty,
    scm_of,
)
from crl_jax.infer.moments import unit
from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.methods.hybrid import Hybrid
from crl_jax.nn.modes import FIXED


def head_of(params: Parameters, freedom: Freedom, setting: Setting, clamped: Any) -> Params:
    """Return the head of a `Refining`. `clamped` (environments, k) marks do-interventions."""
    # As numbers, since a gradient is taken of all parameters.
    fixed = jax.tree.map(lambda part: part.astype("float32"), (freedom, setting, clamped))
    return {"params": params, FIXED: fixed}


@dataclass(frozen=True)
class Refining(Hybrid):
    """A `Method` whose head is an SCM with every freedom.

    Attributes:
        guesses: As in `read_flexible`.
        clamps: Some interventions hold their node at a constant.
    """

    guesses: int = 1
    clamps: bool = False

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch`. Their head is yet to be set."""
        params = super().init(key, batch)
        parts = blank(len(batch), len(params["head"]["params"]["direction"]))
        return params | {"head": head_of(*parts, parts[1].hits)}

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        """Return the loss of `batch` (environments, rows, ...), and its parts."""
        (environments, rows), head = batch.shape[:2], params["head"]["params"]
        freedom, setting, clamped = jax.lax.stop_gradient(params["head"][FIXED])
        freedom = jax.tree.map(lambda part: part > 0, freedom)
        # The encoder can turn the nodes by itself. Held fixed, they stay where they were read.
        head = head._replace(unmixing=jax.lax.stop_gradient(head.unmixing))
        unmixing = unit(head.unmixing) @ setting.whitener

        def probes(signs: Array) -> tuple[Array, Array]:
            # The rows of a clamped node lie on a surface, and only the volume along it counts.
            signs = signs * (1 - clamped).repeat(rows, 0)
            return signs @ jnp.linalg.inv(unmixing).T, signs @ unmixing

        h, error, volume = self._round_trip(params, key, batch, probes if self.clamps else None)
        h = h.reshape(environments, rows, -1)
        normal = opposed(jax.random.normal(jax.random.fold_in(key, 1), h.shape), self.guesses)
        fit = log_likelihood(head, freedom, setting, h, normal) + volume
        cost = penalty(head, freedom) - fit
        # Each environment is told from one other, which is drawn anew at each step.
        e, z = jnp.arange(environments)[:, None], (h - setting.origin) @ unmixing.T
        other = (
            e + 1 + (1e4 * jnp.abs(normal[0, 0, 0, 0])).astype(int) % (environments - 1)
        ) % environments
        own, rival = scm_of(head, freedom).log_prob(z, jnp.stack([e, other]))
        # Telling a surface from its surroundings would only stretch the latent across it.
        whole = 1 - clamped.max(1)
        contrast = (jax.nn.softplus(rival - own) * whole[e] * whole[other]).mean()
        loss = (
            hyper.contrast_weight * contrast
            + hyper.reconstruction_weight * error
            + hyper.likelihood_weight * cost
        )
        return loss, {"contrast": contrast, "reconstruction": error}
