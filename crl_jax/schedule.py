"""How a training's learning rate runs, and when the training ends."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.methods.base import Info, Pace

BLOCK_STEPS = 200
# Held-out rows are watched in so many batches, which cost next to nothing.
WATCHED_BATCHES = 16
# A share of the variance that is rebuilt, or eight times as many nats at the labels.
_GAIN, _NATS = 0.024, 8.0


def rate(pace: Pace, steps: Array, end: int | Array) -> Array:
    """Return the share of the peak rate after `steps`. It warms up, holds, and is 0 from `end`."""
    done = (steps + 0.5) / end
    fallen = ((done - pace.hold) / (1 - pace.hold)).clip(0, 1)
    fall = 1 - fallen if pace.hold else 0.5 + 0.5 * jnp.cos(jnp.pi * fallen)
    return jnp.minimum(done / pace.warm_up, 1) * fall


class Schedule(NamedTuple):
    """A training of `least` to `most` blocks, each of `length` steps."""

    length: int
    least: int
    most: int

    @classmethod
    def of(cls, steps: int, shares: tuple[float, float] = (1, 1)) -> "Schedule":
        """`shares` are the least and the most of `steps`."""
        blocks = -(-steps // BLOCK_STEPS)
        return cls(-(-steps // blocks), *(max(round(share * blocks), 1) for share in shares))

    def end(self, pace: Pace, log: Info) -> Any:
        """Return the block to end at. The rate holds while doubling the steps has gained enough.

        Args:
            log: An array (most,) per name, of NumPy or JAX. Blocks that are to come have NaN.
        """
        if self.least == self.most:
            return self.most
        curve = log["held_out_reconstruction"] + log["held_out_contrast"] / _NATS
        xp, blocks = curve.__array_namespace__(), np.arange(2, self.most + 1)
        halfway = (curve[blocks // 2 - 1] + curve[(blocks - 1) // 2]) / 2
        ends = np.ceil(blocks / pace.hold - 1e-6).clip(self.least, self.most).astype(np.int32)
        # Only the last block that leads to an end decides on it.
        decides = np.diff(ends, append=self.most) > 0
        return xp.where(decides & (halfway - curve[1:] < _GAIN), ends, self.most).min()
