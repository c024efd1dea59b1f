"""Prepared rows for training: all at once if they fit on the device, else window by window."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from crl_jax.data.source import Source
from crl_jax.fitting.batching import resident_bytes
from crl_jax.observations.adjustment import Adjustment, adjusted
from crl_jax.observations.base import Blocks, Observation
from crl_jax.observations.paired import Paired
from crl_jax.support.ahead import ahead
from crl_jax.support.digest import digest
from crl_jax.train import Rows

_RUNS = 16
# Past so many blocks, the next is prepared while one is used.
_MANY_BLOCKS = 100


def picks(groups: Sequence[np.ndarray], n: int, seed: Sequence[int]) -> np.ndarray:
    """Return the numbers of `n` rows of each group, (groups, n), repeating those of a small one.

    They come in a few runs at the same relative places, which is quick to read from a file whether
    it is sorted by environment or not.
    """
    run, phase = -(-n // _RUNS), np.random.default_rng(seed).random()
    starts = (phase + np.arange(_RUNS)[:, None]) / _RUNS
    places = [(starts * len(rows)).astype(int) + np.arange(run) for rows in groups]
    return np.array([r[p.T.ravel()[:n] % len(r)] for r, p in zip(groups, places, strict=True)])


class Feed:
    """Serves a source's rows in the networks' units.

    Attributes:
        train: Each environment's training rows.
        held: Each environment's held-out rows.
        digest: Names all that the prepared rows follow from. Its first call reads the source.
    """

    def __init__(
        self,
        source: Source,
        observation: Observation,
        adjustment: Adjustment | None,
        train: list[np.ndarray],
        held: list[np.ndarray],
        device_bytes: int | None,
    ) -> None:
        self.source, self.observation, self.adjustment = source, observation, adjustment
        self.train, self.held, self._device_bytes = train, held, device_bytes
        self._capacity = max(
            (device_bytes or resident_bytes()) // (4 * int(np.prod(observation.shape))), 1
        )
        self.streams = source.shape[0] > self._capacity
        self.digest = cache(partial(_digest, source, observation, train + held))

    def of_rows(self, train: list[np.ndarray], held: list[np.ndarray]) -> "Feed":
        """Return a feed of the same source, split otherwise."""
        feed = Feed(self.source, self.observation, self.adjustment, train, held, self._device_bytes)
        feed.digest = self.digest
        return feed

    def paired(self) -> "Feed":
        """Return a feed that serves the user's own rows beside the prepared ones."""
        pairs: Any = Paired(self.observation)
        feed = Feed(self.source, pairs, None, self.train, self.held, self._device_bytes)
        feed.digest = self.digest
        return feed

    def stream(self, rows: np.ndarray | None = None) -> Blocks:
        """Yield the numbers and the prepared rows of the sorted `rows`, and keep none of them."""
        blocks = adjusted(self.source, self.observation, self.adjustment, rows)
        count = self.source.shape[0] if rows is None else len(rows)
        return ahead(blocks) if count > _MANY_BLOCKS * self.source.block else blocks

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
        """Return the prepared rows (groups, n, ...) that `picks` numbers."""
        return self.take(picks(groups, n, seed))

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


def _digest(source: Source, observation: Observation, groups: list[np.ndarray]) -> str:
    # Mended values depend on a machine's rounding, and those that the user gave do not.
    given = Source.__new__(Source)
    vars(given).update(vars(source))

    def parts() -> Iterator[Any]:
        yield from (type(observation).__name__, source.shape, *groups)
        blocks = (block for _, block in given.numbered(keep_sparse=True))
        part: Any
        for part in chain((source.size, source.design), blocks):
            if sparse.issparse(part):
                yield from (part.indptr.astype(int), part.indices.astype(int), part.data)
            else:
                yield () if part is None else part

    return digest(parts())


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Allocate float32 on a 64-byte boundary, which JAX's CPU back end uses without a copy."""
    size = int(np.prod(shape))
    buffer = np.empty(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(shape)
