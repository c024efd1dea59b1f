"""Where the decoder can be trusted: at the draws that the encoder maps back to themselves.

Interventions that were never combined lead beyond the training rows. A decoder's output there can
be anything, and a few such rows are enough to spoil a sample's mean.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from crl_jax.methods.base import Params
from crl_jax.model.network import Network
from crl_jax.support.spacing import spaced

# In standard deviations of a latent. A smaller gap does a sample less harm than leaving it out.
_LEAST_TOLERANCE = 0.25
_PROBE_ROWS = 2048
_WORRYING_SHARE = 0.25


class Reach(NamedTuple):
    """A draw whose gap is past `tolerance` is made again, up to `redraws` times."""

    tolerance: float
    redraws: int = 8


def round_trip(
    network: Network, params: Params, unmixing: np.ndarray, h: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Decode `h` (rows, k). Also return (rows,): the most that encoding that moves a latent."""
    x = network.decode(params, h)
    return x, np.abs((network.encode(params, x) - h) @ unmixing.T).max(1)


def find_reach(
    network: Network, params: Params, unmixing: np.ndarray, held: np.ndarray
) -> Reach | None:
    """Allow a gap that held-out rows (rows, k) seldom come near. None allows any."""
    # Decoded images are blurred, so the encoder is no judge of them.
    if not (network.decodes and network.architecture.is_table):
        return None
    _, gaps = round_trip(network, params, unmixing, spaced(held, _PROBE_ROWS))
    return Reach(max(1.5 * float(np.quantile(gaps, 0.99)), _LEAST_TOLERANCE))


def draw_within_reach(
    draw: Callable[[int], tuple[np.ndarray, np.ndarray]], n: int, reach: Reach
) -> np.ndarray:
    """Return (n, ...) from `draw`, which gives rows and gaps. Those too far off are drawn again."""
    x, gaps = draw(n)
    if n >= 100 and (share := (gaps > reach.tolerance).mean()) > _WORRYING_SHARE:
        warnings.warn(
            f"{share:.0%} of these draws lie beyond what the decoder has learned, and were drawn "
            "again. The sample leans toward the rows that were fitted.",
            stacklevel=4,
        )
    for _ in range(reach.redraws):
        if not (stray := np.flatnonzero(gaps > reach.tolerance)).size:
            break
        x[stray], gaps[stray] = draw(len(stray))
    return x
