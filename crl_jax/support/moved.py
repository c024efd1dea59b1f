"""The modules that pickles of format 1 name, and whose classes now live elsewhere."""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# From each to its class, and where that is now.
_MOVED = {
    "crl_jax.architecture": ("Architecture", "crl_jax.store.pickles"),
    "crl_jax.data.images": ("ImageScaler", "crl_jax.store.pickles"),
    "crl_jax.data.tables": ("TableScaler", "crl_jax.store.pickles"),
    "crl_jax.diagnostics": ("Diagnostics", "crl_jax.verdict.diagnostics"),
    "crl_jax.fitted": ("Fitted", "crl_jax.store.pickles"),
}


class MovedModules:
    """An entry of `sys.meta_path` that gives each old path its one class."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, home = _MOVED[module.__name__]
        setattr(module, name, getattr(import_module(home), name))
