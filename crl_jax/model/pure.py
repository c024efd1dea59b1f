"""A fitted model's `transform` as a pure JAX function."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.methods.base import Params
from crl_jax.model.generative import Model
from crl_jax.nn.raw_rows import pair
from crl_jax.observations.counts import Counts


@dataclass(frozen=True, eq=False)
class _Static:
    """Compares by identity, as `jit` needs and a `Model` cannot."""

    model: Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """From raw rows to latents. It is a pytree, whose leaves are the networks' weights."""

    _params: Params
    _static: _Static = field(metadata={"static": True})

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(jax.tree.map(jnp.asarray, model.params), _Static(model))

    def encode_covariates(self, covariates: Any) -> np.ndarray:
        """Map a DataFrame to (rows, columns): numbers as they are, and an indicator per batch."""
        if (known := self._static.model.covariates) is None:
            raise ValueError("The model was fitted without covariates, so leave them out here too.")
        mean, scale = known.units
        rows = len(next(iter(covariates.values())) if isinstance(covariates, dict) else covariates)
        return known.design(covariates, rows).toarray() * scale + mean

    def __call__(self, x: Any, covariates: Any = None, size: Any = None) -> Array:
        """Map (..., *shape of a row) to the latents (..., d). Columns go by position.

        Args:
            covariates: (..., columns), as `encode_covariates` gives them. Where nothing is traced,
                a DataFrame will do.
            size: (...,), each row's total count, if the fit was given one.
        """
        model, x = self._static.model, jnp.asarray(x, float)
        shape, observation = model.raw_shape, model.observation
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"x has the shape {x.shape}, but the model's rows have {shape}.")
        lead = x.shape[: -len(shape)]
        if size is not None:
            if not isinstance(observation, Counts) or observation.sizing.coverage is None:
                raise ValueError("The model was fitted without size, so leave it out here too.")
            size = _for_each_row("size", size, lead, ())
        elif isinstance(observation, Counts):
            observation.warn_without_size()
        design = self._design(covariates, lead)
        with jax.default_matmul_precision("highest"):
            return self._latents(x.reshape(-1, *shape), design, size).reshape(*lead, -1)

    def _design(self, covariates: Any, lead: tuple[int, ...]) -> Array | None:
        known = self._static.model.covariates
        numbers = isinstance(covariates, np.ndarray | Array) and covariates.dtype.kind in "biuf"
        if covariates is not None and not (known and numbers):
            covariates = self.encode_covariates(covariates)
        if known is None:
            return None
        if covariates is None:
            raise ValueError(
                f"The model was fitted with the covariates {known.names}. Pass "
                "covariates=function.encode_covariates(frame)."
            )
        mean, scale = known.units
        return (_for_each_row("covariates", covariates, lead, mean.shape) - mean) / scale

    def _latents(self, rows: Array, design: Array | None, size: Array | None) -> Array:
        model = self._static.model
        if missing := model.missing:
            blank = jnp.asarray(model.observation.blank, rows.dtype)  # type: ignore[attr-defined]
            rows = jnp.tile(blank, (len(rows), 1)).at[:, missing.present].set(rows)
            rows = rows.at[:, missing.lost].set(blank[missing.lost])
        rows, void = model.fences.traced(rows) if model.fences else (rows, jnp.zeros(1, bool))
        x = model.observation.traced(rows, size)
        if adjustment := model.adjustment:
            flat = x.reshape(len(x), -1) - adjustment.offset
            flat = flat if design is None else flat - design @ adjustment.coefficients
            x = (flat / adjustment.scale).reshape(x.shape)
        x = pair(x, rows) if model.architecture.raw_shape else x
        found, crosstalk = model.structure, model.structure.crosstalk
        centred = model.network.method.encode(self._params, x) - found.origin
        z = centred @ found.unmixing[: found.d].T
        if crosstalk.blurred.any():
            z += (
                jax.nn.softmax(centred @ crosstalk.weights.T + crosstalk.bias)
                @ crosstalk.correction
            )
        return jnp.where(void[:, None], jnp.nan, z)


def _for_each_row(name: str, values: Any, lead: tuple[int, ...], each: tuple[int, ...]) -> Array:
    """Map (*lead, *each) to (rows, *each)."""
    values = jnp.asarray(values, float)
    # A single row's may come as a table of one row, and a single column as a vector.
    if values.squeeze().shape != tuple(side for side in (*lead, *each) if side != 1):
        raise ValueError(f"{name} must have the shape {(*lead, *each)}, not {values.shape}.")
    return values.reshape(-1, *each)
