"""Module paths of a release whose code now lives elsewhere. Stored pickles name several of them."""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "crl_jax.architecture": "crl_jax.model.pickles",
    "crl_jax.atomic": "crl_jax.support.atomic",
    "crl_jax.checks": "crl_jax.support.arguments",
    "crl_jax.data.feed": "crl_jax.fitting.feed",
    "crl_jax.data.images": "crl_jax.model.pickles",
    "crl_jax.data.tables": "crl_jax.model.pickles",
    "crl_jax.diagnostics": "crl_jax.verdict.diagnostics",
    "crl_jax.discover.baselines": "crl_jax.discover.given",
    "crl_jax.discover.evidence": "crl_jax.discover.activity",
    "crl_jax.fitted": "crl_jax.model.pickles",
    "crl_jax.fitting.starts": "crl_jax.recipes.keypoint_start",
    "crl_jax.methods.start": "crl_jax.recipes.linear_start",
    "crl_jax.model_file": "crl_jax.model.file",
    "crl_jax.programs": "crl_jax.support.compilation",
    "crl_jax.runtime": "crl_jax.support.process",
}


class MovedModules:
    """An entry of `sys.meta_path` that makes each old path a re-export of the new one."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = vars(import_module(MOVED[module.__name__]))
        vars(module).update({name: home[name] for name in home if not name.startswith("__")})
