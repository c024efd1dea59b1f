"""What the user passed for some rows: the values themselves, or an AnnData and names in it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from crl_jax.data.alignment import aligned, index_of
from crl_jax.data.assignments import is_table, table_of
from crl_jax.data.containers import is_a, measured_modality, refuse_container
from crl_jax.data.feature_types import Fitted, are_labels, measured
from crl_jax.data.names import Name
from crl_jax.data.source import Source


class Given(NamedTuple):
    """The arguments of `fit`, `transform` and their like.

    Attributes:
        width: After the fit, the number of features that it had.
        whole: The MuData, if X is a modality of one.
    """

    X: Any
    env: Any = None
    covariates: Any = None
    size: Any = None
    layer: str | None = None
    width: int | None = None
    whole: Any = None

    def opened(self, keys: Mapping[str, Any] | None = None) -> "Given":
        """Take the measurements of a MuData for X, if `env` or the fit's `keys` name its guides."""
        env = (keys or {}).get("env") if self.env is None else self.env
        if not (is_a(self.X, "mudata", "MuData") and isinstance(env, str) and env in self.X.mod):
            return self
        names = [name for name in self.X.mod if name != env]
        return self._replace(X=self.X.mod[measured_modality(names, "X")], whole=self.X)

    @property
    def is_annotated(self) -> bool:
        return is_a(self.X, "anndata", "AnnData")

    @property
    def row_names(self) -> Any:
        """The pandas Index of the rows, or None if they have none."""
        if not self.is_annotated:
            return index_of(self.X)
        # An obs that is read lazily may have a stand-in for its index.
        return self.X.obs.true_index if _is_lazy(self.X.obs) else self.X.obs_names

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
        """Return `env` in the order of the rows: as values, or as a `Table` of interventions."""
        env = self.env
        if isinstance(env, str) and self.whole is not None and env in self.whole.mod:
            env = self.whole.mod[env]
        elif isinstance(env, str) and self.is_annotated and env in self.X.obsm:
            env = self.X.obs[env] if env in self.X.obs.columns else in_memory(self.X.obsm[env])
        elif isinstance(env, str):
            return self._obs([env], "env")[env]
        if not is_a(env, "anndata", "AnnData"):
            env = self._replace(env=env)._aligned()["env"]
            return table_of(env) if is_table(env) else env
        order = self._replace(env=env)._aligned()["env"].to_numpy()
        return (table := table_of(env))._replace(doses=table.doses[order])

    def frame(self) -> Any:
        """Return `covariates` as values, in the order of the rows."""
        if self.is_annotated and (names := _names(self.covariates)):
            return self._obs(names, "covariates")
        return self._aligned()["covariates"]

    def source(self, columns: list[Name] | None = None) -> Source:
        """Return the rows with their sizes. Named columns are picked by the names `columns`."""
        if self.is_annotated:
            source = self._genes(columns)
        else:
            source = Source(self.X, columns)
            if self.layer is not None:
                raise ValueError("layer names a layer of an AnnData, but X is none. Leave it out.")
        if isinstance(self.size, str):
            source.size = _sizes(self._obs([self.size], "size"), source.shape[0])
        elif self.size is not None:
            source.size = _sizes(self._aligned()["size"], source.shape[0])
        return source

    def _aligned(self) -> dict[str, Any]:
        covariates = in_memory(self.covariates)
        # Each Series of a dict has an index of its own.
        apart = isinstance(covariates, dict)
        keys = {f"covariates[{key!r}]": key for key in covariates} if apart else {}
        values = {"env": self.env, "covariates": covariates, "size": self.size}
        if is_a(self.env, "anndata", "AnnData"):
            import pandas as pd

            values["env"] = pd.Series(np.arange(self.env.n_obs), self.env.obs_names)
        values |= {name: covariates[key] for name, key in keys.items()}
        values = {name: in_memory(value) for name, value in values.items()}
        for name, value in values.items():
            refuse_container(value, name)
        found = aligned(self.row_names, values)
        return found | ({"covariates": {key: found[n] for n, key in keys.items()}} if apart else {})

    def _obs(self, names: list[str], argument: str) -> Any:
        if not self.is_annotated:
            raise ValueError(
                f"{argument}={names[0]!r} names a column of obs, but X is no AnnData. Pass a value "
                "for each row."
            )
        obs = self.X.obs if self.whole is None else with_columns_of(self.X.obs, self.whole.obs)
        known = list(obs.columns)
        if missing := [name for name in names if name not in known]:
            raise ValueError(
                f"obs has no column {missing[0]!r} for {argument}. It has {known[:20]}."
            )
        return in_memory(obs[names])[names]

    def _genes(self, columns: list[Name] | None) -> Source:
        data, layers = self.X, [name for name in self.X.layers if name is not None]
        var, parent = in_memory(data.var), None
        if self.layer in layers:
            matrix = data.layers[self.layer]
        elif self.layer == "raw" and data.raw is not None:
            matrix, var, parent = data.raw.X, in_memory(data.raw.var), var
        elif self.layer in (None, "X") and (matrix := data.X) is not None:
            pass
        else:
            choices = layers + ["raw"] * (data.raw is not None)
            what = "no X" if self.layer in (None, "X") else f"no layer {self.layer!r}"
            raise ValueError(f"The AnnData has {what}. With layer=, choose from {choices} or 'X'.")
        # A file that is stored by columns would be read whole for every block of rows.
        if getattr(matrix, "format", None) == "csc" and hasattr(matrix, "to_memory"):
            matrix = matrix.to_memory()
        elif is_a(matrix, "dask.array", "Array") and getattr(matrix._meta, "format", "") == "csc":
            matrix = matrix.compute()
        names = list(map(str, var.index))
        fitted = None if self.width is None else Fitted(columns, self.width)
        among = measured(names, are_labels(var, parent), fitted, "the AnnData")
        return Source(matrix, columns, names, among)


def with_columns_of(obs: Any, shared: Any) -> Any:
    """Add to the `obs` of a modality what that of its MuData has."""
    return obs.join(shared[shared.columns.difference(obs.columns)])


def _is_lazy(table: Any) -> bool:
    return hasattr(type(table), "true_index")


def in_memory(table: Any) -> Any:
    """Return the `obs` or `var` of a lazy AnnData, or a column of one, as pandas has it."""
    if is_a(table, "xarray", "DataArray") and table.ndim == 1 and table.indexes:
        return table.to_series()
    return table.to_memory() if _is_lazy(table) else table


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
