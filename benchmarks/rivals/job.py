"""What the timed processes share. It runs in both environments, so it imports no crl_jax.

Usage: python -m MODULE DATA.h5ad OUT.npz RUNS METHOD SETTINGS_AS_JSON
"""

import importlib
import json
import sys
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import anndata
import numpy as np

Found = dict[str, Any]


class Method(NamedTuple):
    """An analysis of raw counts, with `obs` columns `label` and `batch`.

    Attributes:
        analyse: Takes the AnnData, the control's label and the settings. It returns any of
            `latents` (cells, k), `posterior` (cells,) and `score` (cells,).
        modules: Imported before the clock starts.
        package: Whose version is recorded.
    """

    analyse: Callable[..., Found]
    modules: tuple[str, ...]
    package: str


def serve(methods: Mapping[str, Method]) -> None:
    """Run the method that the command line names, and save its first result and every time."""
    data_path, out_path, runs, name, settings = sys.argv[1:]
    method, data = methods[name], anndata.read_h5ad(data_path)
    for module in method.modules:
        importlib.import_module(module)
    found, seconds = [], []
    for _ in range(int(runs)):
        fresh, started = data.copy(), time.perf_counter()
        result = method.analyse(fresh, data.uns["control"], **json.loads(settings))
        # The conversion waits for JAX, which returns before it has finished.
        found.append({key: np.asarray(value, float) for key, value in result.items()})
        seconds.append(time.perf_counter() - started)
    release = f"{method.package} {version(method.package)}"
    np.savez(out_path, allow_pickle=False, seconds=seconds, version=release, **found[0])
