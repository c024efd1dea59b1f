"""What the training loop asks of a method."""

from typing import Any, NamedTuple, Protocol

from jax import Array

Params = Any
Info = dict[str, Array]
Scalar = float | Array


class Hyper(NamedTuple):
    """The numbers that are traced, so that a grid over them compiles once.

    `crl_jax.Config` describes them. The estimator takes them from the recipe's plan, and adds the
    recipe's own weights as further fields. These values suit ten latents and plenty of rows.
    """

    learning_rate: Scalar = 0.01
    weight_decay: Scalar = 0.2
    contrast_weight: Scalar = 2.5
    reconstruction_weight: Scalar = 20.0
    likelihood_weight: Scalar = 0.4
    acyclicity_weight: Scalar = 1e-5
    sparsity_weight: Scalar = 1e-4
    centering_weight: Scalar = 0.1


class Method(Protocol):
    """A hashable object with pure functions. A frozen dataclass of Flax modules is one."""

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, ...)."""

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        """Return the loss of `batch` (environments, rows, ...), and scalars to log.

        The control is environment 0. If the log has a "score", the lowest on held-out rows
        selects the parameters that training returns.
        """


def per_row(function: Any, batch: Array) -> Array:
    """Apply a function of (rows, ...) to (environments, rows, ...), in one call."""
    out = function(batch.reshape(-1, *batch.shape[2:]))
    return out.reshape(*batch.shape[:2], *out.shape[1:])
