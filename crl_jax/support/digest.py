"""A name for exactly these values."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


def digest(parts: Iterable[Any]) -> str:
    """Return 32 hexadecimal digits for some arrays, numbers and texts, taken one at a time."""
    total = hashlib.sha256()
    for part in map(np.ascontiguousarray, parts):
        total.update(f"{part.dtype}{part.shape}".encode())
        total.update(part.reshape(-1).view(np.uint8).data)
    return total.hexdigest()[:32]
