"""How many threads NumPy gets during a fit."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

_NARROW = 256


def blas_threads(X: Any) -> AbstractContextManager[Any]:
    """Leave BLAS one for a narrow array. More gain it nothing, and spin while XLA wants a core."""
    narrow = isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] <= _NARROW
    return threadpool_limits(1, "blas") if narrow else nullcontext()
