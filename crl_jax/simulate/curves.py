"""Random curves."""

from collections.abc import Callable

import jax
from jax import Array

from crl_jax.scm import Additive, Joint
from crl_jax.simulate.graphs import signed_uniform

_UNITS = 6


def _additive(key: Array, d: int) -> Additive:
    return Additive(jax.random.randint(key, (d, d), 0, 4))


def _joint(key: Array, d: int) -> Joint:
    keys = jax.random.split(key, 3)
    return Joint(
        signed_uniform(keys[0], (d, d, _UNITS), (0.3, 1.0)),
        jax.random.uniform(keys[1], (d, _UNITS), minval=-1.5, maxval=1.5),
        signed_uniform(keys[2], (d, _UNITS), (0.6, 1.2)),
    )


CURVES: dict[str, Callable[[Array, int], Additive | Joint]] = {"additive": _additive, "mlp": _joint}
