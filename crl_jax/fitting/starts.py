"""Where training starts: parameters worked out from the data."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from crl_jax.architecture import Architecture
from crl_jax.fitting.task import Task
from crl_jax.methods.base import Params
from crl_jax.methods.start import linear_model, overwrite, warm_start
from crl_jax.nn.images import LINEAR_GAIN, SQUARE_GAIN, Keypoints, appearance

_SHARPNESS = 16.0
# The ridge and spread of `linear_model`. Each folds on other data, so repairs take them in turn.
_REPAIR_STARTS = ((1.0, 0.3), (0.02, 0.003), (0.1, 3.0))


def starter(task: Task, architecture: Architecture, repair: int) -> Callable[[Params], Params]:
    """Return the function that adjusts freshly drawn parameters.

    Args:
        repair: 0 for a first attempt, then the number of a table's repair.
    """
    environments, new = task.interventions + 1, {}
    if architecture.encoder == "keypoint":
        new = _keypoint_start(task, architecture)
    elif repair:
        rows = min(2000 * environments, 50_000 + 500 * environments)
        x = task.sample(task.feed.train, rows * task.shape[0])
        ridge, spread = _REPAIR_STARTS[(repair - 1) % len(_REPAIR_STARTS)]
        return partial(warm_start, model=linear_model(x, architecture.latents, ridge, spread))
    return partial(overwrite, new=new)


def _keypoint_start(task: Task, architecture: Architecture) -> dict[str, np.ndarray]:
    x = task.sample(task.feed.train, 1 << 21)
    templates = find_templates(x.reshape(-1, *task.shape), architecture.hidden, task.seed)
    new = {"encoder/body/templates": templates}
    if task.method != "hybrid" or 3 * architecture.hidden < architecture.latents:
        return new
    locate = jax.jit(
        partial(Keypoints(architecture.hidden).apply, {"params": {"templates": templates}})
    )
    samples = (task.feed.sample([rows], 1024, [task.seed]) for rows in task.feed.train)
    features = np.array([np.vstack([locate(part) for part in np.split(x[0], 16)]) for x in samples])
    model = linear_model(features, architecture.latents, ridge=0.1, spread=0.3)
    return new | {
        "encoder/out/kernel": model.encoder,
        "encoder/out/bias": model.offset,
        "head/direction": model.direction,
        "head/mean": model.shift,
    }


def find_templates(x: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Cluster the appearance of the blobs in `x` (rows, height, width, channels).

    Training from random templates leaves some objects without one. No labels are used here.

    Returns:
        (count, 6 * channels), each of which scores a pixel by its distance from one cluster.
    """
    from scipy.ndimage import maximum_filter
    from sklearn.cluster import KMeans

    n, height, width, channels = x.shape
    looks = appearance(x)
    energy = (looks[channels:] ** 2).sum(0).reshape(n, height, width)
    peaks = (energy == maximum_filter(energy, (1, 3, 3))) & (energy > 0)
    peaks &= energy >= 0.08 * np.quantile(energy.max((1, 2)), 0.5)
    blobs = looks.reshape(len(looks), -1).T[peaks.ravel()]
    rng = np.random.default_rng(seed)
    blobs = blobs[rng.integers(len(blobs), size=5000)]
    # Jitter keeps the clusters distinct where there are fewer looks than templates.
    blobs = blobs + 0.02 * blobs.std() * rng.standard_normal(blobs.shape)
    centres = KMeans(count, n_init=3, random_state=seed % 2**32).fit(blobs).cluster_centers_
    sharpness = _SHARPNESS / (centres**2).sum(1, keepdims=True)
    parts = (2 * centres / LINEAR_GAIN, -np.ones_like(centres) / SQUARE_GAIN)
    return (sharpness * np.hstack(parts)).astype(np.float32)
