"""What the user passed for some rows: the values themselves, or an AnnData and names in it."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from crl_jax.data.names import Name
from crl_jax.data.source import Source


class Given(NamedTuple):
    """The arguments of `fit`, `transform` and their like."""

    X: Any
    env: Any = None
    covariates: Any = None
    size: Any = None
    layer: str | None = None

    @property
    def is_annotated(self) -> bool:
        # Whoever holds an AnnData has imported anndata, which is slow to import.
        return "anndata" in sys.modules and isinstance(self.X, sys.modules["anndata"].AnnData)

    def keys(self) -> dict[str, Any] | None:
        """Return the arguments that are names in an AnnData, for later calls to fall back on."""
        if not self.is_annotated:
            return None
        names = {name: getattr(self, name) for name in ("env", "size", "layer")}
        keys: dict[str, Any] = {name: key for name, key in names.items() if isinstance(key, str)}
        return keys | ({"covariates": listed} if (listed := _names(self.covariates)) else {})

    def with_keys(self, keys: Mapping[str, Any] | None) -> "Given":
        """Fill what is not given for an AnnData with the names of the fit."""
        if not (keys and self.is_annotated):
            return self
        return self._replace(**{name: keys[name] for name in keys if getattr(self, name) is None})

    def labels(self) -> Any:
        """Return `env` as values."""
        return self._obs(self.env, "env") if isinstance(self.env, str) else self.env

    def frame(self) -> Any:
        """Return `covariates` as values."""
        if not (self.is_annotated and (names := _names(self.covariates))):
            return self.covariates
        for name in names:
            self._obs(name, "covariates")
        return self.X.obs[names]

    def source(self, columns: list[Name] | None = None) -> Source:
        """Return the rows with their sizes. Named columns are picked by the names `columns`."""
        if self.is_annotated:
            matrix, names = self._matrix()
            source = Source(matrix, columns, list(map(str, names)))
        elif self.layer is not None:
            raise ValueError("layer names a layer of an AnnData, but X is none. Leave it out.")
        else:
            source = Source(self.X, columns)
        if self.size is not None:
            size = self._obs(self.size, "size") if isinstance(self.size, str) else self.size
            source.size = _sizes(size, source.shape[0])
        return source

    def _obs(self, name: str, argument: str) -> Any:
        if not self.is_annotated:
            raise ValueError(
                f"{argument}={name!r} names a column of obs, but X is no AnnData. Pass a value for "
                "each row."
            )
        if name not in self.X.obs:
            raise ValueError(
                f"obs has no column {name!r} for {argument}. It has {list(self.X.obs)[:20]}."
            )
        return self.X.obs[name]

    def _matrix(self) -> tuple[Any, Any]:
        data, layers = self.X, [name for name in self.X.layers if name is not None]
        if self.layer in layers:
            matrix = data.layers[self.layer]
        elif self.layer == "raw" and data.raw is not None:
            data, matrix = data.raw, data.raw.X
        elif self.layer in (None, "X") and (matrix := data.X) is not None:
            pass
        else:
            choices = layers + ["raw"] * (data.raw is not None)
            what = "no X" if self.layer in (None, "X") else f"no layer {self.layer!r}"
            raise ValueError(f"The AnnData has {what}. With layer=, choose from {choices} or 'X'.")
        # A file that is stored by columns would be read whole for every block of rows.
        by_columns = getattr(matrix, "format", None) == "csc" and hasattr(matrix, "to_memory")
        return matrix.to_memory() if by_columns else matrix, data.var_names


def _names(covariates: Any) -> list[str] | None:
    names = [covariates] if isinstance(covariates, str) else covariates
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if listed else None


def _sizes(size: Any, n_rows: int) -> np.ndarray:
    try:
        values = np.asarray(size, float)
    except (TypeError, ValueError):
        raise ValueError("size must hold numbers: each row's total count.") from None
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"X has {n_rows} rows but size has the shape {values.shape}.")
    if (bad := ~(np.isfinite(values) & (values > 0)).ravel()).any():
        raise ValueError(
            f"size must be each row's total count, above 0, but is {values.flat[bad.argmax()]:g} "
            f"in row {bad.argmax()}. Drop that row."
        )
    return values.ravel()
