"""What a researcher might bring. The tests of the commands name these by their paths."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from crl_jax.recipes import RECIPES
from crl_jax.simulate import render_balls
from experiments import own_method


class Regularised(nn.Module):
    width: int = 32

    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.Dense(self.width)(x.reshape(len(x), -1))
        x = nn.BatchNorm(use_running_average=not train)(x)
        return nn.Dropout(0.02, deterministic=not train)(nn.silu(x))


def bent(key, z):
    x = z @ jax.random.normal(key, (z.shape[1], 12))
    return x + 0.3 * jnp.tanh(x)


def grey_balls(z):
    return render_balls(z)[:, ::4, ::4].mean(-1, keepdims=True)


def first_mean(method, params, key, batch):
    """Pulls the control's first coordinate toward 1, which no built-in term does."""
    return (method.encode(params, batch[0])[:, 0].mean() - 1) ** 2


pulled = RECIPES["hybrid"].with_term("pull_weight", first_mean, default=0.0)
pulled_gaussians = own_method.recipe.with_term("pull_weight", first_mean, default=0.0)
