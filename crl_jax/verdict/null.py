"""What sampling error alone gives, where the model is right."""

from typing import Any

import numpy as np
from scipy.special import chdtri

# The chance that one check doubts a sound fit for its sampling error.
LEVEL = 1e-3


def excess(freedom: Any, tests: Any = 1) -> Any:
    """Return how far the largest of `tests` chi-squared variables may lie above its mean."""
    return chdtri(freedom, LEVEL / tests) - freedom


def bound(floor: float, chance: Any) -> Any:
    """Join what a sound encoder's own error gives, which has no known law, with chance."""
    return np.hypot(floor, chance)
