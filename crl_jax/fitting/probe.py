"""What a table's principal components show of the interventions. No label chooses them."""

from typing import NamedTuple

import numpy as np

from crl_jax.analysis import effects
from crl_jax.analysis.factors import find_factors
from crl_jax.analysis.grouping import group_interventions
from crl_jax.data.environments import Environments
from crl_jax.fitting.effect_tests import bundles_of, covariance, find_effects
from crl_jax.fitting.feed import Feed
from crl_jax.infer.moments import Moments
from crl_jax.support.spacing import spaced

_COMPONENTS = 24
_MOST_ROWS, _FACTOR_ROWS = 200_000, 20_000
# Up to so many interventions, the first network has room for a latent for each.
FEW = 16


class Probe(NamedTuple):
    """What is known before any training.

    Attributes:
        p_values: (interventions,), that each has no effect.
        room: The most latents that the interventions can need.
    """

    p_values: np.ndarray
    room: int


def probe_table(feed: Feed, environments: Environments) -> Probe:
    pooled = np.sort(np.concatenate(environments.rows))
    x = feed.take(spaced(pooled, 10_000))
    basis = np.linalg.eigh(x.T @ x)[1][:, ::-1]
    each = max(_MOST_ROWS // len(environments.rows), 20_000)
    environments = environments.thinned(each)
    rows, many = np.sort(np.concatenate(environments.rows)), len(environments.rows) > FEW + 1
    basis = basis[:, : 4 * _COMPONENTS if many else _COMPONENTS]
    h = np.empty((len(rows), basis.shape[1]), np.float32)
    for places, block in feed.pieces(rows):
        h[places] = block @ basis
    bundles = effects.Bundles(environments, feed.source.shape[0], feed.source.design)
    if feed.observation.normalize == "counts":
        # Components of mere noise are chosen by the shallow rows, and would tell them apart.
        factors = find_factors(*covariance(feed, spaced(pooled, _FACTOR_ROWS)))
        p_values = find_effects(feed, bundles_of(feed, environments), factors).p_values
    else:
        p_values = effects.combined(effects.moment_tests(bundles, rows, h[:, :_COMPONENTS]))
    room, sure = len(p_values), effects.certain(p_values)
    if many and sure.any():
        white = Moments.of([h[np.searchsorted(rows, own)] for own in environments.rows]).whitened()
        found = group_interventions(white, bundles.errors, sure, sure)[0]
        # The components hold only some of the latents, and curves can make one look like two.
        if 2 * len(found.directions) < min(room, sure.sum() + FEW):
            room = len(found.directions) + 2
    return Probe(p_values, room)
