"""Prepared rows for training: all at once if they fit on the device, else window by window."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from crl_jax.data.source import Source
from crl_jax.observations.adjustment import Adjustment, adjusted
from crl_jax.observations.base import Blocks, Observation
from crl_jax.train import Rows

_RUNS = 16


class Feed:
    """Serves a source's rows in the networks' units.

    Attributes:
        train: Each environment's training rows.
        held: Each environment's held-out rows.
    """

    def __init__(
        self,
        source: Source,
        observation: Observation,
        adjustment: Adjustment | None,
        train: list[np.ndarray],
        held: list[np.ndarray],
        device_bytes: int,
    ) -> None:
        self.source, self.observation, self.adjustment = source, observation, adjustment
        self.train, self.held, self._device_bytes = train, held, device_bytes
        self._capacity = max(device_bytes // (4 * int(np.prod(observation.shape))), 1)
        self.streams = source.shape[0] > self._capacity

    def of_rows(self, train: list[np.ndarray], held: list[np.ndarray]) -> "Feed":
        """Return a feed of the same source, split otherwise."""
        return Feed(self.source, self.observation, self.adjustment, train, held, self._device_bytes)

    def stream(self, rows: np.ndarray | None = None) -> Blocks:
        """Yield the numbers and the prepared rows of the sorted `rows`, and keep none of them."""
        return adjusted(self.source, self.observation, self.adjustment, rows)

    @cached_property
    def _resident(self) -> tuple[Rows, np.ndarray]:
        """All prepared rows, and each row number's place among them."""
        rows, place = np.concatenate(self.train + self.held), np.zeros(self.source.shape[0], int)
        place[rows], x = np.arange(len(rows)), _aligned((len(rows), *self.observation.shape))
        for at, block in self.stream(np.sort(rows)):
            x[place[at]] = block
        return self._rows(x, self.train), place

    @property
    def layout(self) -> Hashable:
        """Feeds with equal layouts serve arrays of equal shapes."""
        sizes = tuple(map(len, self.train + self.held))
        return sizes, self.observation.shape, self.streams and self._capacity

    def pieces(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield places in `rows` and the prepared rows there, a block at a time."""
        if not self.streams:
            resident, place = self._resident
            x: Any = resident.x
            for start in range(0, len(rows), self.source.block):
                places = np.arange(start, min(start + self.source.block, len(rows)))
                yield places, x[place[rows[places]]]
            return
        order, done = np.argsort(rows, kind="stable"), 0
        for at, block in self.stream(rows[order]):
            yield order[done : done + len(at)], block
            done += len(at)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the prepared `rows`, (*rows.shape, *observation.shape)."""
        out = _aligned((rows.size, *self.observation.shape))
        for places, x in self.pieces(rows.ravel()):
            out[places] = x
        return out.reshape(*rows.shape, *self.observation.shape)

    def sample(self, groups: Sequence[np.ndarray], n: int, seed: Sequence[int]) -> np.ndarray:
        """Return `n` rows of each group, (groups, n, ...), repeating those of a small one.

        They come in a few runs at the same relative places, which is quick to read from a file
        whether it is sorted by environment or not.
        """
        run, phase = -(-n // _RUNS), np.random.default_rng(seed).random()
        starts = (phase + np.arange(_RUNS)[:, None]) / _RUNS
        picks = [(starts * len(rows)).astype(int) + np.arange(run) for rows in groups]
        chosen = [rows[p.T.ravel()[:n] % len(rows)] for rows, p in zip(groups, picks, strict=True)]
        return self.take(np.array(chosen))

    def window(self, wanted: int, seed: Sequence[int]) -> Rows:
        """Return training rows for the device: all, or up to `wanted` of each environment."""
        if not self.streams:
            return self._resident[0]
        n = max(min(wanted, self._capacity // len(self.train), max(map(len, self.train))), 1)
        x = self.sample(self.train, n, seed)
        return self._rows(x.reshape(-1, *x.shape[2:]), list(x))

    @staticmethod
    def _rows(x: np.ndarray, groups: Sequence[np.ndarray]) -> Rows:
        count = np.array([len(group) for group in groups], np.int32)
        return Rows(x, count.cumsum(dtype=np.int32) - count, count)  # type: ignore[arg-type]


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Allocate float32 on a 64-byte boundary, which JAX's CPU back end uses without a copy."""
    size = int(np.prod(shape))
    buffer = np.empty(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(shape)
