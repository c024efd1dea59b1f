"""A linear model to start the hybrid from, where a random start has folded the representation.

Principal components fold a curved manifold onto itself too. The directions in which environments
differ are far more often one to one.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from crl_jax.infer.moments import Moments, outer
from crl_jax.methods.base import Params
from crl_jax.nn.heads import GAIN

# The ridge and spread of `linear_model`. Each folds on other data, so repairs take them in turn.
_REPAIR_STARTS = np.array([(1.0, 0.3), (0.02, 0.003), (0.1, 3.0)])


class LinearModel(NamedTuple):
    """`h = x @ encoder + offset` and `x ≈ h @ decoder + centre`, with a white control.

    Attributes:
        direction: (k, interventions), in which each intervention changes `h` most.
        shift: (interventions,), its mean in that direction.
    """

    encoder: Any
    offset: Any
    decoder: Any
    centre: Any
    direction: Any
    shift: Any

    def head_and_offset(self) -> dict[str, Any]:
        """Return those of the hybrid's parameters, as `overwrite` takes them."""
        return {
            "encoder/out/bias": self.offset,
            "head/direction": self.direction,
            "head/mean": self.shift,
            "head/centre": (self.direction * self.shift).T / GAIN,
        }

    def parameters(self) -> dict[str, Any]:
        """Return all that it sets of a table's networks."""
        decoder = {"decoder/skip": self.decoder, "decoder/out/bias": self.centre}
        return self.head_and_offset() | decoder | {"encoder/skip": self.encoder}


def linear_model(x: Any, k: int, ridge: Any, spread: Any) -> LinearModel:
    """Find the `k` directions in which the environments of `x` differ most.

    Args:
        x: (environments, rows, features), standardised.
        ridge: Added to the features' covariance, so that faint directions count for less.
        spread: The weight of differences in covariance beside differences in means.
    """
    (environments, n, p), xp = x.shape, x.__array_namespace__()

    def moments(h: Any) -> Moments:
        return Moments.weighted(h.reshape(environments, n, -1), xp.ones((environments, n)))

    centre = x.mean((0, 1))
    flat = (x - centre).reshape(-1, p)
    cov = flat.T @ flat / len(flat)
    values, vectors = (part[..., -max(128, 4 * k) :] for part in xp.linalg.eigh(cov))
    basis = vectors / (abs(values) + ridge).astype(x.dtype) ** 0.5
    _, mean, within = moments(flat @ basis)
    within = within - within.mean(0)
    between = mean.T @ mean + spread * (within @ within).sum(0)
    skip = basis @ _signed(xp.linalg.eigh(between)[1][:, -k:], basis.sum(0))
    _, mean, within = moments(x @ skip)
    values, vectors = xp.linalg.eigh(within[0])
    whitener = vectors / (abs(values) + 1e-6 * values[-1]) ** 0.5 @ vectors.T
    skip, origin = skip @ whitener, mean[0] @ whitener
    shift, eye = mean[1:] @ whitener - origin, xp.eye(k)
    back = xp.linalg.solve(skip.T @ cov @ skip + 1e-4 * eye, skip.T @ cov)
    change = whitener @ within[1:] @ whitener - eye
    direction = _signed(xp.linalg.eigh(outer(shift) + change @ change)[1][..., -1].T, xp.ones(k))
    centre = centre - (centre @ skip - origin) @ back
    return LinearModel(skip, -origin, back, centre, direction, (direction.T * shift).sum(1))


def repair_model(x: Any, k: int, number: Any) -> LinearModel:
    """Return the `linear_model` from which the `number`-th repair starts, counted from 1."""
    starts = x.__array_namespace__().asarray(_REPAIR_STARTS)
    return linear_model(x, k, *starts[(number - 1) % len(starts)])


def _signed(vectors: Any, reference: Any) -> Any:
    """Fix the signs of eigenvectors, which differ between builds of LAPACK."""
    return vectors * (1 - 2 * (reference @ vectors < 0)).astype(vectors.dtype)


def overwrite(params: Params, new: Mapping[str, Any]) -> Params:
    """Replace the parameters named in `new`, by paths such as "encoder/out/bias".

    A derived recipe may have other parameters. Those that differ in name or shape are left alone.
    """

    def choose(path: tuple[Any, ...], old: Any) -> Any:
        value = new.get("/".join(str(name) for name in path if name != "params"))
        if value is None or value.shape != getattr(old, "shape", None):
            return old
        return value.astype(old.dtype)

    return traverse_util.path_aware_map(choose, params) if isinstance(params, Mapping) else params
