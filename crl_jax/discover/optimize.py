"""The one optimiser of the read-out."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
# L-BFGS first steps by one unit, which can take an orthogonal start to a singular matrix.
_UNIT = 0.3


def descend(objective: Objective, start: np.ndarray, steps: int = 500) -> tuple[np.ndarray, float]:
    """Minimise a function that returns its value and gradient. Return the point and the value."""

    def flat(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(start + _UNIT * point.reshape(start.shape))
        return value, _UNIT * gradient.ravel()

    options = {"maxiter": steps, "ftol": 1e-12, "gtol": _UNIT * 1e-6}
    result = minimize(flat, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return start + _UNIT * result.x.reshape(start.shape), float(result.fun)
