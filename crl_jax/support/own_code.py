"""Flags that name a researcher's own code, as package.module:name."""

import pkgutil
from functools import cache
from typing import Any


@cache
def resolve(value: Any) -> Any:
    """Return what "package.module:name" names, and any other value as it is."""
    if not (isinstance(value, str) and ":" in value):
        return value
    try:
        return pkgutil.resolve_name(value)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot find {value!r} ({error}). Write package.module:name, for a module in this "
            "folder or on PYTHONPATH."
        ) from None
