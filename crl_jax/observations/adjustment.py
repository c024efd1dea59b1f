"""Removing batches and numeric covariates from the networks' inputs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.data.within import Within, add_by_code, codes_of
from crl_jax.observations.base import Blocks, Observation
from crl_jax.support.spacing import drawn

_MOST_ROWS, _ROWS_A_COLUMN = 100_000, 20_000


def _enough(groups: list[np.ndarray], design: Any) -> list[np.ndarray]:
    """Thin out very many rows, but not those of a small group or batch."""
    if (stride := sum(map(len, groups)) // _MOST_ROWS) < 2:
        return groups
    keep, columns = np.zeros(design.shape[0], bool), design.tocsc()
    for own in np.split(columns.indices, columns.indptr[1:-1]):
        keep[drawn(own, _ROWS_A_COLUMN)] = True
    for own in groups:
        keep[drawn(own, -(-len(own) // stride))] = True
    return [own[keep[own]] for own in groups]


@dataclass(frozen=True)
class Adjustment:
    """`(x - design @ coefficients - offset) / scale`, on inputs of m values.

    Attributes:
        coefficients: (q, m).
        offset, scale: (m,). They standardise what is left.
        usual: (m,), the covariates' mean effect in the control. Decoded rows get it back.
    """

    covariates: Covariates
    coefficients: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    usual: np.ndarray

    @classmethod
    def fit(
        cls,
        covariates: Covariates,
        source: Source,
        environments: Environments,
        observation: Observation,
    ) -> Self:
        """Regress on the covariates within environments, which spares the interventions."""
        groups, m = _enough(environments.rows, source.design), int(np.prod(observation.shape))
        rows, codes = np.sort(np.concatenate(groups)), codes_of(groups, source.shape[0])
        design, within = source.design, Within(source.design, groups)
        sums, products = np.zeros((len(groups), m)), np.zeros((design.shape[1], m))
        squares = np.zeros(m)
        for at, x in observation.inputs(source, rows):
            x = x.reshape(len(at), m).astype(float)
            add_by_code(sums, codes[at], x)
            products += design[at].T @ x
            squares += np.einsum("ij,ij->j", x, x)
        b, used = within.coefficients(products, sums), design[rows]
        offset = (sums.sum(0) - used.sum(0) @ b) / len(rows)
        left = (squares - (b * (2 * products - (used.T @ used) @ b)).sum(0)) / len(rows) - offset**2
        # Pixels share one scale, and a feature that a covariate explains must not be blown up.
        left = np.full(m, left.mean()) if observation.takes_images else left
        parts = b, offset, np.sqrt(np.maximum(left, 1e-4)), within.means[0] @ b
        return cls(covariates, *(part.astype(np.float32) for part in parts))

    @classmethod
    def none(cls, m: int) -> Self:
        zeros = np.zeros(m, np.float32)
        return cls(Covariates([]), np.zeros((0, m), np.float32), zeros, zeros + 1, zeros)

    def remove(self, x: np.ndarray, design: Any) -> np.ndarray:
        """Adjust `x` (rows, ...) for its rows of the design."""
        flat = x.reshape(len(x), -1) - design.astype(np.float32) @ self.coefficients
        flat -= self.offset
        flat /= self.scale
        return flat.reshape(x.shape)

    def restore(self, x: np.ndarray) -> np.ndarray:
        """Undo `remove`, for rows with the control's mean covariates."""
        return (x.reshape(len(x), -1) * self.scale + self.offset + self.usual).reshape(x.shape)

    def record(self) -> dict[str, Any]:
        return vars(self) | {"covariates": self.covariates.columns}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        arrays = (record[name] for name in ("coefficients", "offset", "scale", "usual"))
        return cls(Covariates(record["covariates"]), *arrays)


def adjusted(
    source: Source,
    observation: Observation,
    adjustment: Adjustment | None,
    rows: np.ndarray | None = None,
) -> Blocks:
    """Yield the numbers of all rows, or of the sorted `rows`, and what the networks see of them."""
    for at, x in observation.inputs(source, rows):
        yield at, x if adjustment is None else adjustment.remove(x, source.design[at])
