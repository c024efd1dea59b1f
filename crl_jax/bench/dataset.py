"""One world's rows beside their truth, on the host."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from crl_jax.simulate import Design, Simulation, Truth, simulate
from crl_jax.support.compilation import compiler_options


class Rows(NamedTuple):
    """Features `x` (rows, ...), their true latents `z` (rows, d), and any `batch` (rows,)."""

    x: Any
    z: np.ndarray
    batch: np.ndarray | None = None

    @property
    def covariates(self) -> np.ndarray | None:
        """The batches as text, which is how the estimator knows them from quantities."""
        return None if self.batch is None else self.batch.astype(str)

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(None if part is None else part[chosen] for part in self))  # type: ignore[arg-type]


class Dataset(NamedTuple):
    """What a method is fitted on, and scored against.

    Attributes:
        env: (rows,), 0 in the control.
        adjacency: (d, d).
        target_matrix: (interventions, d).
        fresh: Further rows of the control. Without them, the fitted ones are scored.
        responded: (rows,), if some rows escape.
        counts, soft: What the experimenter knows: the features are counts; no intervention cuts.
    """

    rows: Rows
    env: np.ndarray
    adjacency: np.ndarray
    target_matrix: np.ndarray
    fresh: Rows | None = None
    responded: np.ndarray | None = None
    n_context: int = 0
    counts: bool = False
    soft: bool = False

    @property
    def test(self) -> Rows:
        return self.fresh or self.rows.take(self.env == 0)


def declared(counts: bool, soft: bool) -> dict[str, Any]:
    """Return the estimator's arguments that follow from what the experimenter knows."""
    arguments: dict[str, Any] = {"normalize": "counts"} if counts else {}
    return arguments | ({"intervention": "imperfect"} if soft else {})


def known_of(design: Design) -> dict[str, Any]:
    """Return `counts` and `soft`."""
    return {"counts": design.depth is not None, "soft": set(design.kinds) <= {"soft", "imperfect"}}


def host_truth(truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """Return the `adjacency` and the `target_matrix`."""
    truth = jax.device_get(truth)
    return np.asarray(truth.adjacency), np.asarray(truth.target_matrix)


def dataset_of(data: Simulation) -> Dataset:
    # On the host, or the rows of every waiting fit would fill the first device.
    data = jax.device_get(data._replace(mixing=None))  # type: ignore[arg-type]
    x, env = data.table()
    batch, responded = (
        part if part is None else data.rows(part) for part in (data.batch, data.responded)
    )
    fresh = Rows(data.x_test, data.z_test, data.batch_test)  # type: ignore[arg-type]
    return Dataset(
        Rows(x, data.rows(data.z), batch), env, *host_truth(data.truth), fresh, responded
    )


@cache
def _simulator() -> Callable[..., Simulation]:
    """The same data as `simulate` gives, in under half the time to compile."""
    return jax.jit(inspect.unwrap(simulate), static_argnums=1, compiler_options=compiler_options())


def simulated(design: Design, seed: int) -> Dataset:
    data = dataset_of(_simulator()(jax.random.key(seed), design))
    return data._replace(n_context=design.n_context, **known_of(design))
