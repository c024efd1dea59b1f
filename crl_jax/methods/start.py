"""A linear model to start the hybrid from.

Principal components fold a curved manifold onto itself, and training seldom unfolds it. The
directions in which environments differ are far more often one to one.
"""

from functools import partial
from typing import Any, NamedTuple

import jax

from crl_jax.methods.base import Params


class LinearModel(NamedTuple):
    """`h = x @ encoder + offset` and `x ≈ h @ decoder + centre`, with a white control.

    Attributes:
        direction: (k, interventions), in which each intervention changes `h` most.
        shift: (interventions,), its mean in that direction.
        explained: The variance of `x` that `h` accounts for.
    """

    encoder: Any
    offset: Any
    decoder: Any
    centre: Any
    direction: Any
    shift: Any
    explained: Any


def linear_model(x: Any, k: int, ridge: float, spread: float) -> LinearModel:
    """Find the `k` directions in which the environments of `x` differ most.

    It computes with the library that `x` belongs to: JAX inside a program, or NumPy on the host,
    where nothing has to compile.

    Args:
        x: (environments, rows, features), standardised.
        ridge: Added to the features' covariance, so that faint directions count for less.
        spread: The weight of differences in covariance beside differences in means.
    """
    xp = x.__array_namespace__()
    environments, n, p = x.shape
    with jax.default_matmul_precision("highest"):
        centre = x.mean((0, 1))
        flat = (x - centre).reshape(-1, p)
        cov = flat.T @ flat / len(flat)
        values, vectors = (part[..., -max(128, 4 * k) :] for part in xp.linalg.eigh(cov))
        basis = vectors / xp.sqrt(xp.abs(values) + ridge)
        mean, within = _moments((flat @ basis).reshape(environments, n, -1))
        within = within - within.mean(0)
        between = mean.T @ mean + spread * (within @ within).sum(0)
        skip = basis @ _signed(xp.linalg.eigh(between)[1][:, -k:], basis.sum(0), xp)

        mean, within = _moments(x @ skip)
        values, vectors = xp.linalg.eigh(within[0])
        whitener = vectors / xp.sqrt(xp.abs(values) + 1e-6 * values[-1]) @ vectors.T
        skip, origin = skip @ whitener, mean[0] @ whitener
        shift, eye = mean[1:] @ whitener - origin, xp.eye(k, dtype=x.dtype)
        back = xp.linalg.solve(skip.T @ cov @ skip + 1e-4 * eye, skip.T @ cov)
        change = whitener @ within[1:] @ whitener - eye
        moved = shift[:, :, None] * shift[:, None] + change @ change
        direction = _signed(xp.linalg.eigh(moved)[1][..., -1].T, xp.ones(k, dtype=x.dtype), xp)
        centre = centre - (centre @ skip - origin) @ back
        shift, explained = (direction.T * shift).sum(1), (skip.T @ cov * back).sum()
        return LinearModel(skip, -origin, back, centre, direction, shift, explained)


def cautious_linear_model(x: Any, k: int) -> LinearModel:
    """Go by covariances as well as means, and keep to the directions with much variance."""
    return linear_model(x, k, 1.0, 0.3)


def best_linear_model(x: Any, k: int) -> LinearModel:
    """Go by the means alone, which folds least, unless that misses most of the data.

    It does where interventions shift no means, and only even functions of the latents move.
    """
    sharp, cautious = linear_model(x, k, 0.02, 0.003), cautious_linear_model(x, k)
    pick = partial(x.__array_namespace__().where, sharp.explained > 0.5 * cautious.explained)
    return LinearModel(*map(pick, sharp, cautious))


def overwrite(params: Params, new: dict[str, Any]) -> Params:
    """Replace the parameters named in `new`, by paths such as "encoder/out/bias"."""

    def choose(path: tuple[Any, ...], old: Any) -> Any:
        name = "/".join(entry.key for entry in path if entry.key != "params")
        return new[name].astype(old.dtype) if name in new else old

    return jax.tree_util.tree_map_with_path(choose, params)


def warm_start(params: Params, model: LinearModel) -> Params:
    """Set the head and the skip connections of a `Hybrid` for tables."""
    new = {
        "encoder/skip": model.encoder,
        "encoder/out/bias": model.offset,
        "decoder/skip": model.decoder,
        "decoder/out/bias": model.centre,
        "head/direction": model.direction,
        "head/mean": model.shift,
    }
    return overwrite(params, new)


def _moments(h: Any) -> tuple[Any, Any]:
    mean = h.mean(1)
    centred = h - mean[:, None]
    return mean, centred.transpose(0, 2, 1) @ centred / h.shape[1]


def _signed(vectors: Any, reference: Any, xp: Any) -> Any:
    """Fix the signs of eigenvectors, which differ between back ends."""
    return vectors * xp.where(reference @ vectors < 0, -1, 1).astype(vectors.dtype)
