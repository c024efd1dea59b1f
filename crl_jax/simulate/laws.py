"""Laws of a node's noise. Each has mean 0 and variance 1."""

from collections.abc import Callable

import jax
from jax import Array

from crl_jax.scm import SCM
from crl_jax.support.arguments import check_choice

Shape = tuple[int, ...]


def _skewed(key: Array, shape: Shape) -> Array:
    """A gamma of shape 2."""
    return (jax.random.exponential(key, (2, *shape)).sum(0) - 2) / 2**0.5


def _student(key: Array, shape: Shape) -> Array:
    """With five degrees of freedom."""
    draws = jax.random.normal(key, (6, *shape))
    return draws[0] * (3 / (draws[1:] ** 2).sum(0)) ** 0.5


LAWS: dict[str, Callable[[Array, Shape], Array]] = {
    "gaussian": jax.random.normal,
    "skewed": _skewed,
    "laplace": lambda key, shape: jax.random.laplace(key, shape) / 2**0.5,
    "student": _student,
    "uniform": lambda key, shape: 12**0.5 * (jax.random.uniform(key, shape) - 0.5),
    "exponential": lambda key, shape: jax.random.exponential(key, shape) - 1,
}


def sample_latents(key: Array, scm: SCM, n: int, noise_law: str = "gaussian") -> Array:
    """Draw latents (n, d). `noise_law` is as in `Design`. Curves need a graph without loops."""
    check_choice("noise_law", noise_law, tuple(LAWS))
    return scm.sample(LAWS[noise_law](key, (n, scm.mean.shape[0])))
