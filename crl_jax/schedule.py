"""How a training is paced, and when it ends."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.methods.base import Info, Params

BLOCK_STEPS = 200
# Held-out rows are watched in so many batches, which cost next to nothing.
WATCHED_BATCHES = 16
# A share of the variance that is rebuilt, or eight times as many nats at the labels.
_GAIN, _NATS = 0.024, 8.0


class Pace(NamedTuple):
    """All of it can be traced, so that trainings of any pace share a program.

    Attributes:
        warm_up: The share of the steps in which the learning rate rises.
        hold: The share after which it falls, along a cosine.
        encoder, head: Factors on Adam's rate, for the parameters of these names.
        skip: A factor on the encoder's linear map, as it is first drawn.
        in_turn: Rows are drawn about equally often, and not independently. That leaves less noise
            in a training of few epochs.
    """

    warm_up: Any = 0.05
    hold: Any = 0.0
    encoder: Any = 1.0
    head: Any = 1.0
    skip: Any = 1.0
    in_turn: Any = 0.0

    def rate(self, steps: Array, end: int | Array) -> Array:
        """Return the share of the peak rate after `steps`. It is 0 from `end`."""
        done = (steps + 0.5) / end
        fallen = ((done - self.hold) / (1 - self.hold)).clip(0, 1)
        return jnp.minimum(done / self.warm_up, 1) * (0.5 + 0.5 * jnp.cos(jnp.pi * fallen))

    def started(self, params: Params) -> Params:
        return _scaled(params, lambda names: names == ["encoder", "params", "skip"], self.skip)

    def moved(self, updates: Params) -> Params:
        updates = _scaled(updates, lambda names: names[:1] == ["encoder"], self.encoder)
        return _scaled(updates, lambda names: names[:1] == ["head"], self.head)


def _scaled(tree: Params, chosen: Any, factor: Any) -> Params:
    def scale(path: tuple[Any, ...], leaf: Any) -> Any:
        names = [getattr(entry, "key", None) for entry in path]
        return (factor * leaf).astype(leaf.dtype) if chosen(names) else leaf

    return jax.tree.map_with_path(scale, tree)


USUAL = Pace()
# For the hybrid's first training. A faint random map is soon outgrown, and the head must find its
# directions before the encoder can follow them.
QUICK = Pace(warm_up=0.015, hold=2 / 7, encoder=0.55, head=3.0, skip=0.3, in_turn=1.0)


class Schedule(NamedTuple):
    """A training of `least` to `most` blocks, each of `length` steps."""

    length: int
    least: int
    most: int

    @classmethod
    def of(cls, steps: int, shares: tuple[float, float] = (1, 1)) -> "Schedule":
        """`shares` are the least and the most of `steps`."""
        blocks = max(-(-steps // BLOCK_STEPS), 1)
        return cls(-(-steps // blocks), *(max(round(share * blocks), 1) for share in shares))

    def end(self, log: Info) -> Any:
        """Return the block to end at. A `QUICK` rate holds while doubling the steps still gains.

        Args:
            log: An array (most,) per name, of NumPy or JAX. Blocks that are to come have NaN.
        """
        if self.least == self.most:
            return self.most
        curve = log["held_out_reconstruction"] + log["held_out_contrast"] / _NATS
        xp, blocks = curve.__array_namespace__(), np.arange(2, self.most + 1)
        halfway = (curve[blocks // 2 - 1] + curve[(blocks - 1) // 2]) / 2
        ends = np.ceil(blocks / QUICK.hold - 1e-6).clip(self.least, self.most).astype(np.int32)
        # Only the last block that leads to an end decides on it.
        decides = np.diff(ends, append=self.most) > 0
        return xp.where(decides & (halfway - curve[1:] < _GAIN), ends, self.most).min()
