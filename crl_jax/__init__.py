"""Interventional causal representation learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crl_jax.config import Config
    from crl_jax.diagnostics import Diagnostics
    from crl_jax.estimator import CausalRepresentation, load
    from crl_jax.fitting.trainer import DivergenceError

__all__ = ["CausalRepresentation", "Config", "Diagnostics", "DivergenceError", "load"]
__version__ = "0.1.0"

# Imported on first use, so that the pure layer and `--help` do not wait for scikit-learn.
_HOMES = {
    "CausalRepresentation": "estimator",
    "Config": "config",
    "Diagnostics": "diagnostics",
    "DivergenceError": "fitting.trainer",
    "load": "estimator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'crl_jax' has no attribute {name!r}")
    return getattr(import_module(f"crl_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
