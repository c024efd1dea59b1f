"""Names for code and settings, so that a stored fit is not taken for that of an edited method."""

import inspect
import re
from functools import cache
from pathlib import Path
from typing import Any

from crl_jax.recipes import Recipe
from crl_jax.support.digest import digest


@cache
def library_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(path.read_bytes() for path in files)


def stable_repr(value: Any) -> str:
    """Addresses differ from process to process."""
    return re.sub("( at )?0x[0-9a-f]{6,}", "", repr(value))


def _code(value: Any) -> list[Any]:
    """Return what a function computes, or the methods of an object's class do."""
    if inspect.iscode(value):
        constants = [_code(c) if inspect.iscode(c) else _sorted(c) for c in value.co_consts]
        return [value.co_code, value.co_names, constants]
    if inspect.isfunction(value):
        return _code(value.__code__)
    if isinstance(value, Recipe):
        # Its method's class is not named by the recipe, but is most often beside `build`.
        beside = getattr(value.build, "__globals__", {}).values()
        own = [one for one in beside if getattr(one, "__module__", 0) == value.build.__module__]
        parts = [*vars(value).values(), *getattr(value.build, "__dict__", {}).values()]
        return [vars(value), *map(_code, parts + [one for one in own if callable(one)])]
    members = vars(value if isinstance(value, type) else type(value)).values()
    return [_code(member) for member in members if inspect.isfunction(member)]


def _sorted(constant: Any) -> Any:
    """The order of a set of texts differs from process to process."""
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def fingerprint(model: Any, mixing: Any = None) -> str:
    """Name an unfitted model by its settings, its code, a world's own `mixing` and the library."""
    settings = (
        model.get_params() if hasattr(model, "get_params") else getattr(model, "__dict__", {})
    )
    code = [_code(part) for part in (model, mixing, *settings.values())]
    return digest([stable_repr((type(model), settings, code)), library_digest()])
