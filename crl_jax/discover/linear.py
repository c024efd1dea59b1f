"""The linear baseline, after Squires, Seigal, Bhate and Uhler (2023). It uses covariances only."""

import numpy as np


def unmix_linear(cov: np.ndarray, rank_one: float = 0.99) -> tuple[np.ndarray, np.ndarray]:
    """Recover linearly mixed latents from one perfect intervention per node.

    Args:
        cov: (d + 1, d, d), the control first.
        rank_one: The share of the top squared singular value above which a matrix has rank 1.

    Returns:
        The unmixing (d, d), whose row e gives the target of intervention e, and the weights (d, d)
        among those latents, where [i, j] belongs to the edge i -> j.
    """
    precision = np.linalg.inv(cov)
    change, d = precision[1:] - precision[0], cov.shape[1]
    directions: dict[int, np.ndarray] = {}
    ancestors: dict[int, set[int]] = {}

    def top(e: int, removed: set[int]) -> tuple[float, np.ndarray]:
        basis = np.linalg.qr(np.array([directions[j] for j in removed]).reshape(-1, d).T)[0]
        projector = np.eye(d) - basis @ basis.T
        values, vectors = np.linalg.eigh(projector @ change[e] @ projector)
        return (values**2).max() / max((values**2).sum(), 1e-300), vectors[:, (values**2).argmax()]

    while len(directions) < d:
        found = set(directions)
        e = max(sorted(set(range(d)) - found), key=lambda e: top(e, found)[0])
        needed = {j for j in found if top(e, found - {j})[0] <= rank_one}
        ancestors[e] = needed.union(*(ancestors[j] for j in needed))
        directions[e] = top(e, ancestors[e])[1]

    order = list(directions)[::-1]
    q = np.array([directions[e] for e in order])
    factors = _upper_factor(precision, q)
    unmixing = np.array([factors[1 + e][row] for row, e in enumerate(order)]) @ q
    control = _upper_factor(precision[0], unmixing)
    weights = (np.eye(d) - control / np.diag(control)[:, None]).T
    back = np.argsort(order)
    return unmixing[back], weights[np.ix_(back, back)]


def _upper_factor(precision: np.ndarray, rows: np.ndarray) -> np.ndarray:
    inverse = np.linalg.pinv(rows)
    inner = inverse.T @ precision @ inverse
    return np.linalg.cholesky(inner + 1e-12 * np.abs(inner).max() * np.eye(len(rows)), upper=True)
