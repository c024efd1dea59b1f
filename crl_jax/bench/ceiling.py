"""The MCC that a regression on the true latents reaches. It shows what the features allow."""

import warnings

import numpy as np
from scipy.linalg import eigh
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPRegressor

from crl_jax.bench.dataset import Dataset
from crl_jax.bench.rivals import plain_features
from crl_jax.metrics import mcc

_MOST_ROWS, _UNITS, _FOLDS = 12_000, 400, 5
_RIDGES = 10.0 ** np.arange(-7, 1)


def _ridge(x: np.ndarray, z: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Regress on the `fitted` rows and predict all (rows, d). The ridge is chosen by GCV."""
    x, z = x - x[fitted].mean(0), z[fitted] - z[fitted].mean(0)
    own, n = x[fitted], len(z)
    values, axes = eigh(own.T @ own / n)
    along, values = axes.T @ (own.T @ z) / n, values.clip(0)
    inverse = 1 / (values + _RIDGES[:, None] * values.mean())
    explained = (2 * inverse - values * inverse**2) @ along**2
    error = ((z**2).mean(0) - explained) / (1 - (inverse @ values)[:, None] / n) ** 2
    return x @ (axes @ (inverse[error.argmin(0)].T * along))


def _learned_features(
    x: np.ndarray, line: np.ndarray, z: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """Return the last layer (rows, units) of a network on the `line` and the leading components."""
    d = z.shape[1]
    h = PCA(min(*x.shape, 8 * d), random_state=0).fit_transform(x.astype(np.float32))
    h = np.hstack([h / h[:, :d].std(), _standardised(line)], dtype=np.float32)
    network = MLPRegressor(
        hidden_layer_sizes=(128, 128), learning_rate_init=0.005, max_iter=10, random_state=0
    )
    # A ridge finishes what so few epochs leave.
    with warnings.catch_warnings(action="ignore"):
        network.fit(h[fitted], _standardised(z)[fitted].astype(np.float32))
    for weights, bias in zip(network.coefs_[:-1], network.intercepts_, strict=False):
        h = np.maximum(h @ weights + bias, 0)
    return h


def _predictions(x: np.ndarray, z: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return (3, rows, d): a line's, then with a network's features, then with random ones too."""
    rng, line = np.random.default_rng(0), _ridge(x, z, fitted)
    x = np.hstack([x, _learned_features(x, line, z, fitted)])
    learned = _ridge(x, z, fitted)
    drive = _standardised(learned) @ rng.normal(0, 0.7 / z.shape[1] ** 0.5, (z.shape[1], _UNITS))
    x = np.hstack([x, np.tanh(drive + rng.normal(size=_UNITS))])
    return np.array([line, learned, _ridge(x, z, fitted)]) + z[fitted].mean(0)


def _standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(0)) / x.std(0).clip(1e-12)


def ceiling(data: Dataset) -> float:
    """Return the best of three regressions, on scored rows that they were not fitted on."""
    (x, scored), test, control = plain_features(data), data.test, data.env == 0
    # The control is what is scored, so it gets half of the rows if it has so many.
    rng, used = np.random.default_rng(0), [control & (data.fresh is not None), ~control]
    rows = np.concatenate([rng.permutation(np.flatnonzero(r))[: _MOST_ROWS // 2] for r in used])
    # A glitch would decide a regression.
    spread = scored.std(0)
    rows = rows[(np.abs(x[rows] - scored.mean(0)) < 25 * spread)[:, spread > 0].all(1)]
    x, z = np.vstack([scored, x[rows]], dtype=float), np.vstack([test.z, data.rows.z[rows]])
    if data.counts:
        # The total of a few genes says something too.
        x = np.column_stack([x, np.log1p(np.append(test.x.sum(1), data.rows.x[rows].sum(1)))])
    x, place = _standardised(x), np.arange(len(x))
    folds, found = 1 if data.fresh else _FOLDS, np.zeros((3, *test.z.shape))
    for fold in range(folds):
        held = (place % folds == fold) & (place < len(scored))
        found[:, held[: len(scored)]] = _predictions(x, z, ~held)[:, held]
    return max(mcc(test.z, one) for one in found)
