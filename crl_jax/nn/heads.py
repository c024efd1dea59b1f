"""Log-odds of each intervention against the control, as functions of the latents."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.nn.initializers import fan_in

# Adam moves every weight by about as much, so those that must travel far are scaled up.
GAIN = 3.0


class LinearMechanisms(nn.Module):
    """The control's SCM: each node's scaled residual given the others, (..., d) to (..., d)."""

    d: int

    def setup(self) -> None:
        self.weights = self.param("weights", nn.initializers.zeros, (self.d, self.d))
        self.scale = self.param("scale", nn.initializers.constant(0.5**0.5), (self.d,))

    def adjacency(self) -> Array:
        """Return (d, d): [i, j] is the weight of the edge i -> j."""
        return self.weights * (1 - jnp.eye(self.d))

    def __call__(self, h: Array) -> Array:
        return self.scale * (h - jnp.matmul(h, self.adjacency(), precision="highest"))


class QuadraticHead(nn.Module):
    """The paper's head, `α - β h² + γ h + residual²`, from (..., d) to (..., d).

    Intervention i acts on latent i.
    """

    mechanisms: LinearMechanisms

    @nn.compact
    def __call__(self, h: Array) -> Array:
        shape = (h.shape[-1],)
        alpha = self.param("alpha", nn.initializers.zeros, shape)
        beta = self.param("beta", nn.initializers.constant(0.5), shape)
        gamma = self.param("gamma", nn.initializers.zeros, shape)
        return alpha - beta * h**2 + gamma * h + self.mechanisms(h) ** 2


class RankOneHead(nn.Module):
    """Exact log-odds when the control is standard normal: (..., k) to (..., interventions).

    Each intervention replaces one direction `w` of noise by a new standard normal term
    `u·h - m`. That covers perfect and imperfect interventions, shifts, shared targets and
    interventions that do nothing, so training needs neither the targets nor the graph.
    """

    interventions: int

    @nn.compact
    def __call__(self, h: Array, chosen: Array | None = None) -> Array:
        """With `chosen` (m,), the numbers of some interventions, return theirs alone: (..., m)."""
        shape = (h.shape[-1], self.interventions)
        old = self.param("direction", fan_in, shape)
        change = self.param("change", nn.initializers.zeros, shape)
        mean = self.param("mean", nn.initializers.zeros, shape[1:])
        if chosen is not None:
            old, change, mean = old[:, chosen], change[:, chosen], mean[chosen]
        old = old / jnp.linalg.norm(old, axis=0)
        new = old + change
        before = jnp.matmul(h, old, precision="highest")
        after = jnp.matmul(h, new, precision="highest") - mean
        volume = 0.5 * jnp.log((new * old).sum(0) ** 2 + 1e-12)
        return volume + 0.5 * (before**2 - after**2)


class FreeHead(nn.Module):
    """Log-odds of any Gaussians against a standard normal: (..., k) to (..., interventions).

    A share of each one's rows escapes, and is like the control's.
    """

    interventions: int

    @nn.compact
    def __call__(self, h: Array) -> Array:
        k, zeros = h.shape[-1], nn.initializers.zeros
        factor = self.param("factor", zeros, (k, self.interventions, k))
        centre = GAIN * self.param("centre", zeros, (self.interventions, k))
        share = GAIN * self.param("share", nn.initializers.ones, (self.interventions,))
        eye, upper = np.eye(k, dtype=np.float32)[:, None], np.tri(k, k, -1, np.float32)[:, None]
        root = (factor * upper + jnp.exp(factor) * eye).reshape(k, -1)
        white = jnp.matmul(h, root, precision="highest").reshape(*h.shape[:-1], -1, k) - centre
        odds = (factor * eye).sum((0, 2)) + 0.5 * ((h**2).sum(-1)[..., None] - (white**2).sum(-1))
        return nn.softplus(odds + share) - nn.softplus(share)
