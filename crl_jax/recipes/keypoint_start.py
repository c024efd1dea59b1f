"""Templates to start the keypoint encoder from. Random ones leave some objects without one."""

from functools import partial

import jax
import numpy as np

from crl_jax.infer.linear_start import overwrite
from crl_jax.nn.images import appearance
from crl_jax.recipes.start import Adjust, Start
from crl_jax.support.compilation import compiler_options, single_precision

_SHARPNESS = 16.0


def keypoint_start(given: Start) -> Adjust:
    """Set the templates if the encoder has any, and leave all else as it was drawn."""
    keypoints = given.architecture.encoder == "keypoint"
    new = {"encoder/body/templates": find_templates(given)} if keypoints else {}
    return partial(overwrite, new=new)


def keypoint_features(given: Start, templates: np.ndarray, rows: int = 1024) -> np.ndarray:
    """Return what `templates` find in a sample, (environments, rows, 3 * templates)."""
    sizes = given.architecture
    apply = partial(sizes.body().apply, {"params": {"templates": templates}})
    locate = single_precision()(jax.jit(apply, compiler_options=compiler_options()))
    samples = (given.rows(e, rows) for e in range(sizes.interventions + 1))
    return np.array([np.vstack([*map(locate, np.split(x, rows // 64))]) for x in samples])


def find_templates(given: Start) -> np.ndarray:
    """Cluster the appearance of the blobs in a sample of images, without their labels.

    Returns:
        (hidden, 6 * channels), each of which scores a pixel by its distance from one cluster.
    """
    from scipy.ndimage import maximum_filter
    from sklearn.cluster import KMeans

    sizes, seed = given.architecture, given.seed
    x, fixed = given.sample(1 << 21).reshape(-1, *sizes.shape), sizes.constants
    n, height, width, channels = x.shape
    looks = appearance(x, fixed.blurs)
    energy = (looks[channels:] ** 2).sum(0).reshape(n, height, width)
    peaks = (energy == maximum_filter(energy, (1, 3, 3))) & (energy > 0)
    peaks &= energy >= 0.08 * np.quantile(energy.max((1, 2)), 0.5)
    blobs = looks.reshape(len(looks), -1).T[peaks.ravel()]
    rng = np.random.default_rng(seed)
    blobs = blobs[rng.integers(len(blobs), size=5000)]
    # Jitter keeps the clusters distinct where there are fewer looks than templates.
    blobs = blobs + 0.02 * blobs.std() * rng.standard_normal(blobs.shape)
    centres = KMeans(sizes.hidden, n_init=3, random_state=seed % 2**32).fit(blobs).cluster_centers_
    sharpness = _SHARPNESS / (centres**2).sum(1, keepdims=True)
    parts = (2 * centres / fixed.linear_gain, -np.ones_like(centres) / fixed.square_gain)
    return (sharpness * np.hstack(parts)).astype(np.float32)
