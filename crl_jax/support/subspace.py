"""The leading eigenvectors of a covariance that is only known by its products."""

from collections.abc import Callable

import numpy as np


def leading_axes(
    times: Callable[[np.ndarray], np.ndarray], axes: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Improve `axes` (features, m) by subspace iteration. `times` multiplies such a matrix.

    Returns:
        The variances (m,), the largest first, and their orthonormal axes (features, m).
    """
    for _ in range(steps):
        axes = np.linalg.qr(times(axes))[0]
    variance, turn = np.linalg.eigh(axes.T @ times(axes))
    return variance[::-1], axes @ turn[:, ::-1]
