"""What happens to a table between the instrument and the fit. Each takes and returns a `Table`."""

import numpy as np

# Rows (rows, features) and their environments (rows,), of which 0 is the control.
Table = tuple[np.ndarray, np.ndarray]


def sentinel_rows(x: np.ndarray, env: np.ndarray, rng: np.random.Generator) -> Table:
    x = x.copy()
    x[rng.choice(len(x), rng.integers(1, 20), replace=False)] = -9999
    return x, env


def wild_cells(x: np.ndarray, env: np.ndarray, rng: np.random.Generator) -> Table:
    """Move one cell in 500 by 30 to 3,000 standard deviations."""
    moves = rng.choice([-30, 30], x.shape) * 100 ** rng.random(x.shape) * x.std(0)
    return (x + moves * (rng.random(x.shape) < 0.002)).astype(x.dtype), env


def repeated_rows(x: np.ndarray, env: np.ndarray, rng: np.random.Generator) -> Table:
    """Fill each intervention with copies of a few dozen of its rows."""
    x = x.copy()
    for e in range(1, env.max() + 1):
        own = np.flatnonzero(env == e)
        x[own] = x[rng.choice(own[:36], len(own))]
    return x, env


def few_controls(x: np.ndarray, env: np.ndarray, rng: np.random.Generator) -> Table:
    kept = env > 0
    kept[np.flatnonzero(env == 0)[:40]] = True
    return x[kept], env[kept]


def non_responders(x: np.ndarray, env: np.ndarray, rng: np.random.Generator) -> Table:
    """Make a third of each intervention's rows copies of the control's."""
    x, escaped = x.copy(), (env > 0) & (rng.random(len(x)) < 1 / 3)
    x[escaped] = x[rng.choice(np.flatnonzero(env == 0), escaped.sum())]
    return x, env
