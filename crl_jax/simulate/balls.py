"""Pictures of coloured balls, whose coordinates are the latents."""

import colorsys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.scm import SCM
from crl_jax.simulate.design import Design
from crl_jax.simulate.laws import sample_latents
from crl_jax.simulate.mixing import Mixing, own_mixing
from crl_jax.simulate.truth import Truth, random_truth
from crl_jax.support.arguments import check_integer

_SIZE = 64
_RADIUS = 0.08
_CHUNK = 64
_MOST_REDRAWS = 2000


def _palette(balls: int) -> np.ndarray:
    colours = [colorsys.hsv_to_rgb(i / balls, 1, 1 - 0.4 * (i % 2)) for i in range(balls)]
    return np.round(255 * np.array([(1, 1, 1), *colours])).astype(np.uint8)


def render_balls(z: Array) -> Array:
    """Draw (rows, 2 * balls), as x and y within ±0.5, into uint8 (rows, 64, 64, 3).

    Each ball has its own colour, and later balls cover earlier ones.
    """
    axis = (jnp.arange(_SIZE) + 0.5) / _SIZE - 0.5
    squares = (axis - z[:, :, None]) ** 2
    # Painting whole pixels as 32-bit words is several times faster than channel by channel.
    colours = np.pad(_palette(z.shape[1] // 2), ((0, 0), (0, 1))).view(np.uint32)[:, 0]
    canvas = jnp.full((len(z), _SIZE, _SIZE), colours[0])
    for ball, colour in enumerate(colours[1:]):
        inside = squares[:, 2 * ball, None, :] + squares[:, 2 * ball + 1, :, None] <= _RADIUS**2
        canvas = jnp.where(inside, colour, canvas)
    return jax.lax.bitcast_convert_type(canvas, jnp.uint8)[..., :3]


_render = jax.jit(render_balls)


class BallImages:
    """Behaves as a uint8 array (rows, 64, 64, 3), but draws only the rows that are asked for.

    With `render`, it holds whatever that makes of the latents `z` (rows, d).
    """

    dtype = np.dtype(np.uint8)
    _render: Callable[[Any], Array] | None = None

    def __init__(self, z: Any, render: Callable[[Any], Array] | None = None) -> None:
        self._z, self._render = np.asarray(z, np.float32), render
        self.shape: tuple[int, ...] = (len(self._z), _SIZE, _SIZE, 3)
        if render is not None:
            drawn = self[:1]
            self.shape, self.dtype = (len(self._z), *drawn.shape[1:]), drawn.dtype

    def __len__(self) -> int:
        return len(self._z)

    def __getitem__(self, rows: Any) -> np.ndarray:
        z = self._z[rows]
        if z.ndim == 1:
            return self[[rows]][0]
        padded = np.pad(z, ((0, _CHUNK - len(z) % _CHUNK), (0, 0)))
        render = self._render or _render
        parts = [render(part) for part in padded.reshape(-1, _CHUNK, z.shape[1])]
        return np.concatenate(parts)[: len(z)]


@partial(jax.jit, static_argnames="n")
def sample_in_frame(key: Array, scm: SCM, n: int) -> Array:
    """Draw latents (n, d), drawing again any row with a coordinate outside ±0.5."""

    def draw(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, filled, tries = carry
        new = sample_latents(jax.random.fold_in(key, tries), scm, n)
        inside = (jnp.abs(new) <= 0.5).all(1)
        places = jnp.where(inside, filled + inside.cumsum() - 1, n)
        return z.at[places].set(new, mode="drop"), filled + inside.sum(), tries + 1

    start = (jnp.full((n, len(scm.mean)), jnp.nan), jnp.array(0), jnp.array(0))
    return jax.lax.while_loop(lambda c: (c[1] < n) & (c[2] < _MOST_REDRAWS), draw, start)[0]


class Balls(NamedTuple):
    """The paper's image experiment.

    Attributes:
        x: Lazy images (rows, 64, 64, 3).
        env: (rows,), 0 for the control.
        z: (rows, 2 * balls).
        x_test: Lazy images of 5,000 fresh control rows.
        z_test: (5000, 2 * balls).
        truth: The SCMs and targets.
    """

    x: BallImages
    env: np.ndarray
    z: np.ndarray
    x_test: BallImages
    z_test: np.ndarray
    truth: Truth


def simulate_balls(key: Array, balls: int, n: int = 25_000, mixing: Mixing | None = None) -> Balls:
    """Draw `n` rows per intervention and `n * 2 * balls` for the control. Runs on the host.

    Args:
        mixing: In place of `render_balls`: `f(z)` or `f(key, z)`, from (rows, 2 * balls) to images.
            Rows are drawn whenever they are read, so each must depend on its own latents only.
    """
    check_integer("balls", balls, 1, 16)
    check_integer("n", n, 1)
    d, variance = 2 * balls, (0.01, 0.02)
    design = Design(d=d, variance=variance, new_variance=variance, shift=(0.1, 0.2))
    truth_key, row_key, test_key = jax.random.split(key, 3)
    truth = random_truth(truth_key, design)
    env = np.append(np.zeros(d, int), np.arange(1, d + 1))
    keys = jax.random.split(row_key, len(env))
    z = np.concatenate(
        [sample_in_frame(k, truth.scm(e), n) for k, e in zip(keys, env.tolist(), strict=True)]
    )
    z_test = np.asarray(sample_in_frame(test_key, truth.scm(0), 5_000))
    if np.isnan(z).any() or np.isnan(z_test).any():
        raise ValueError("This graph throws nearly every ball out of the frame. Use another key.")
    render = mixing and jax.jit(own_mixing(jax.random.fold_in(key, 1 << 16), mixing))
    return Balls(BallImages(z, render), env.repeat(n), z, BallImages(z_test, render), z_test, truth)
