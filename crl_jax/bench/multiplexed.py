"""A simulated experiment in which any rows can be asked for, with any of its interventions."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from crl_jax.simulate import Design
from crl_jax.simulate.multiplexed import draw_multiplexed
from crl_jax.simulate.simulation import Experiment, random_experiment

# Rows come in blocks of one size, so that nothing compiles twice.
_BLOCK = 2000
_random_experiment = jax.jit(random_experiment, static_argnames="design")


def random_guides(seed: int, rows: int, guides: int, each: int) -> sparse.csr_array:
    """Return (rows, guides), with so many ones in `each` row."""
    chosen = np.random.default_rng(seed).random((rows, guides), np.float32).argpartition(each)
    parts = np.ones(rows * each), np.sort(chosen[:, :each]).ravel(), each * np.arange(rows + 1)
    return sparse.csr_array(parts, (rows, guides))


class World(NamedTuple):
    experiment: Experiment
    design: Design

    @classmethod
    def of(cls, key: jax.Array, design: Design) -> "World":
        return cls(_random_experiment(key, design), design)

    @property
    def targets(self) -> np.ndarray:
        return np.asarray(self.experiment.truth.targets)

    @property
    def adjacency(self) -> np.ndarray:
        return np.asarray(self.experiment.truth.adjacency)

    def rows(self, draw: int, amounts: Any) -> tuple[np.ndarray, ...]:
        """Return what `draw_multiplexed` does. One `draw` has the same noise under any amounts."""
        key, n, blocks = jax.random.fold_in(self.experiment.test_key, draw), amounts.shape[0], []
        for start in range(0, n, _BLOCK):
            own = sparse.csr_array(amounts[start : start + _BLOCK]).toarray().astype(np.float32)
            own = np.pad(own, ((0, _BLOCK - len(own)), (0, 0)))
            blocks.append(
                draw_multiplexed(jax.random.fold_in(key, start), self.experiment, own, self.design)
            )
        return tuple(np.concatenate(parts)[:n] for parts in zip(*blocks, strict=True))
