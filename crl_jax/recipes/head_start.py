"""The paper's loss on fixed keypoints, to start the contrastive method from.

Its edge weights settle only after millions of rows. Images are too slow to give so many, and
their keypoints are not.
"""

from functools import lru_cache, partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from crl_jax import train
from crl_jax.infer.linear_start import overwrite
from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.methods.contrastive import Contrastive
from crl_jax.recipes.keypoint_start import find_templates, keypoint_features
from crl_jax.recipes.start import Adjust, Start
from crl_jax.support.compilation import as_key, compiler_options, key_data, single_precision

# Images of each environment, and the training on their keypoints.
_IMAGES, _STEPS, _ROWS = 4096, 6000, 48
_HYPER = Hyper(learning_rate=5e-3, weight_decay=0.0, contrast_weight=1.0)
# Of the largest variance. Templates that find the same object give nearly the same keypoints.
_RIDGE = 1e-3


@lru_cache(maxsize=8)
def _trainer(d: int, optimizer: train.Optimizer | None) -> Any:
    method = Contrastive(nn.Dense(d), d)

    def run(bits: jax.Array, x: jax.Array) -> tuple[Params, Info]:
        first, rest = jax.random.split(as_key(bits))
        state, rows = train.init(first, method, x, optimizer), train.Rows.stacked(x)
        return train.fit(rest, state, rows, method, _HYPER, steps=_STEPS, rows=_ROWS)

    return jax.jit(run, compiler_options=compiler_options())


def head_start(given: Start) -> Adjust:
    """Set a keypoint encoder and its head. Any other encoder starts as it was drawn."""
    if given.architecture.encoder != "keypoint":
        return partial(overwrite, new={})
    templates = find_templates(given)
    x = keypoint_features(given, templates, _IMAGES)
    values, vectors = np.linalg.eigh(np.cov(x.reshape(-1, x.shape[-1]).T))
    centre, whitener = x[0].mean(0), vectors / np.sqrt(values + _RIDGE * values[-1]) @ vectors.T
    white = ((x - centre) @ whitener).astype(np.float32)
    with single_precision():
        run = _trainer(given.architecture.latents, given.optimizer)
        params, log = jax.device_get(run(key_data(given.seed), white))
    given.reporter(_STEPS)(log)
    layer = params["encoder"]["params"]
    kernel = whitener @ layer["kernel"]
    new = {
        "encoder/body/templates": templates,
        "encoder/out/kernel": kernel,
        "encoder/out/bias": layer["bias"] - centre @ kernel,
    }
    head = traverse_util.flatten_dict({"head": params["head"]["params"]}, sep="/")
    return partial(overwrite, new=new | head)
