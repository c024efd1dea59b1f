"""What an instrument does to the mixing's output: noise, batches, counting and glitches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.simulate.design import Design
from crl_jax.simulate.graphs import signed_uniform

# A batch's offsets, in standard deviations of the features.
BATCH_SPREAD = 0.5
# Of the logarithms of the genes' rates, and of the rows' totals.
RATE_SPREAD, DEPTH_SPREAD = 1.2, 0.4
# The range of the variance of a gene's rate between rows with equal latents, over its squared mean.
DISPERSION = (1 / 30, 1 / 5)
SENTINEL = -9999.0
# Below this rate, so many terms hold all of Poisson's law but a tail that float32 cannot resolve.
_LOW_RATE, _TERMS, _TAIL = 10.0, 30, 2e-6


class Instrument(NamedTuple):
    """All that stays the same from row to row.

    Attributes:
        centre, sd: (features,), of the mixing's output in the control.
        offsets: (batches, features), standard normal.
        base, dispersion: (features,), of counts: the mean log rate, and as in `DISPERSION`.
    """

    centre: Array
    sd: Array
    offsets: Array
    base: Array
    dispersion: Array


def random_instrument(key: Array, control: Array, design: Design) -> Instrument:
    """Draw one for a mixing whose output in the control is like `control` (rows, features)."""
    keys, p = jax.random.split(key, 3), design.dim_x
    return Instrument(
        control.mean(0),
        control.std(0),
        jax.random.normal(keys[0], (design.batches, p)),
        RATE_SPREAD * jax.random.normal(keys[1], (p,)),
        1 / jax.random.uniform(keys[2], (p,), float, 1 / DISPERSION[1], 1 / DISPERSION[0]),
    )


def poisson_quantile(chances: Array, rates: Array) -> Array:
    """Invert Poisson's law: by its sum at low rates, and by a Cornish-Fisher series at the others.

    It has no loop, and is ten times as fast as `jax.random.poisson`. Fewer than one count in 1,000
    is off, by 1.
    """
    term, low = jnp.exp(-rates), jnp.zeros_like(rates)
    total = term
    for count in range(1, _TERMS):
        low, term = low + (chances > total), term * rates / count
        total += term
    w, root = jax.scipy.special.ndtri(chances), jnp.sqrt(rates.clip(_LOW_RATE))
    high = rates + root * w + (2 + w**2) / 6 - (2 * w + w**3) / (72 * root)
    high += (3 * w**4 + 7 * w**2 - 16) / (810 * root**2)
    return jnp.where(rates < _LOW_RATE, low, jnp.floor(high).clip(0))


def _counts(key: Array, change: Array, instrument: Instrument, depth: float) -> Array:
    """Draw Poisson counts (rows, features) whose rates are log-normal around their means."""
    keys, variance = jax.random.split(key, 3), jnp.log1p(instrument.dispersion)
    totals = depth * jax.random.lognormal(keys[0], DEPTH_SPREAD, (len(change), 1))
    bursts = jnp.exp(variance**0.5 * jax.random.normal(keys[1], change.shape) - variance / 2)
    rates = totals * jax.nn.softmax(instrument.base + change) * bursts
    chances = jax.random.uniform(keys[2], change.shape, minval=_TAIL, maxval=1 - _TAIL)
    return poisson_quantile(chances, rates)


def measure(key: Array, x: Array, batch: Array, instrument: Instrument, design: Design) -> Array:
    """Turn the mixing's output `x` (rows, features) in the `batch` (rows,) into features."""
    if design.noise:
        x += design.noise * instrument.sd * jax.random.normal(key, x.shape)
    # Genes that no latent moves differ between batches too.
    unit = instrument.sd if design.depth is None else (instrument.sd**2).mean() ** 0.5
    if design.batches > 1:
        x += BATCH_SPREAD * unit * instrument.offsets[batch]
    if design.depth is None:
        return x
    change = design.signal * (x - instrument.centre) / unit
    return _counts(jax.random.fold_in(key, 1), change, instrument, design.depth)


def spoil(key: Array, x: Array, instrument: Instrument, design: Design) -> Array:
    """Put the design's outliers and sentinels into `x` (rows, features)."""
    keys = jax.random.split(key, 3)
    if design.outliers:
        power = signed_uniform(keys[0], x.shape, (0.0, 1.0))
        moves = jnp.copysign(30 * 100 ** jnp.abs(power), power) * instrument.sd
        x += moves * jax.random.bernoulli(keys[1], design.outliers, x.shape)
    if design.sentinels:
        x = jnp.where(jax.random.bernoulli(keys[2], design.sentinels, (len(x), 1)), SENTINEL, x)
    return x
