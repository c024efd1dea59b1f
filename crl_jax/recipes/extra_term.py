"""A method with one more term in its loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.recipes.architecture import Architecture

Term = Callable[[Any, Params, Array, Array], Array]


@dataclass(frozen=True)
class _WithTerm:
    method: Any
    weight: str
    term: Term

    def __getattr__(self, name: str) -> Any:
        return getattr(self.method, name)

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        loss, info = self.method.loss(params, key, batch, hyper)
        value = self.term(self.method, params, jax.random.fold_in(key, 1 << 16), batch)
        logged = self.weight.removesuffix("_weight") + "_term"
        return loss + getattr(hyper, self.weight) * value, {**info, logged: value}


@dataclass(frozen=True)
class BuildWithTerm:
    """A recipe's `build`. Unlike a closure, it can be pickled and compared."""

    build: Callable[[Architecture], Any]
    weight: str
    term: Term

    def __call__(self, architecture: Architecture) -> Any:
        return _WithTerm(self.build(architecture), self.weight, self.term)
