"""Interventional causal representation learning."""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from crl_jax.support.moved import MovedModules

if TYPE_CHECKING:
    from crl_jax.config import Config
    from crl_jax.estimator import CausalRepresentation, load
    from crl_jax.fitting.trainer import DivergenceError
    from crl_jax.verdict.diagnostics import Diagnostics

__all__ = ["CausalRepresentation", "Config", "Diagnostics", "DivergenceError", "load"]
__version__ = "0.1.0"

sys.meta_path.append(MovedModules())

# Imported on first use, so that the pure layer and `--help` do not wait for scikit-learn.
_HOMES = {
    "CausalRepresentation": "estimator",
    "Config": "config",
    "Diagnostics": "verdict.diagnostics",
    "DivergenceError": "fitting.trainer",
    "load": "estimator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'crl_jax' has no attribute {name!r}")
    # Imports make objects by the hundred thousand, and collections among them free nothing.
    collects = gc.isenabled()
    gc.disable()
    try:
        return getattr(import_module(f"crl_jax.{_HOMES[name]}"), name)
    finally:
        if collects:
            gc.enable()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
