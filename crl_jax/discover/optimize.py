"""The one optimiser of the read-out."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def descend(objective: Objective, start: np.ndarray, steps: int = 500) -> tuple[np.ndarray, float]:
    """Minimise a function that returns its value and gradient. Return the point and the value."""

    def flat(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(point.reshape(start.shape))
        return value, gradient.ravel()

    options = {"maxiter": steps, "ftol": 1e-12, "gtol": 1e-6}
    result = minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(start.shape), float(result.fun)
