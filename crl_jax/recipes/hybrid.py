"""The default method. The pickle of a derived recipe may name any of its five functions here."""

from functools import partial
from typing import Any

import numpy as np

from crl_jax.discover.read_out import read_papers_model as read
from crl_jax.infer.linear_start import linear_model, overwrite, repair_model
from crl_jax.infer.plan import hybrid_defaults as plan
from crl_jax.infer.plan import repair
from crl_jax.methods.factors import CurvedMap, FactorMap
from crl_jax.methods.hybrid import Hybrid
from crl_jax.nn.tables import Encoder
from crl_jax.recipes.architecture import Architecture
from crl_jax.recipes.base import Recipe
from crl_jax.recipes.keypoint_start import find_templates, keypoint_features
from crl_jax.recipes.start import Adjust, Start


def build(sizes: Architecture) -> Any:
    if sizes.encoder == "factors":
        return FactorMap(sizes.latents)
    if sizes.encoder == "curves":
        return CurvedMap(sizes.latents, sizes.hidden, sizes.decoder_hidden)
    encoder = Encoder(sizes.body(), sizes.latents, skip=sizes.is_table)
    return Hybrid(encoder, sizes.decoder(), sizes.interventions, smooth=sizes.is_table)


def start(given: Start) -> Adjust:
    """Start at random, but repairs and keypoints from a linear model."""
    sizes, new = given.architecture, dict[str, np.ndarray]()
    if sizes.encoder == "keypoint":
        new["encoder/body/templates"] = templates = find_templates(given)
        if 3 * sizes.hidden >= sizes.latents:
            model = linear_model(keypoint_features(given, templates), sizes.latents, 0.1, 0.3)
            new |= model.head_and_offset() | {"encoder/out/kernel": model.encoder}
    elif given.repair:
        environments = sizes.interventions + 1
        x = given.sample(min(2000 * environments, 50_000 + 500 * environments) * sizes.shape[0])
        new = repair_model(x, sizes.latents, given.repair).parameters()
    return partial(overwrite, new=new)


recipe = Recipe(
    name="hybrid",
    plan=plan,
    build=build,
    read=read,
    start=start,
    repair=repair,
    yields_to_factors=True,
    widens=True,
)
