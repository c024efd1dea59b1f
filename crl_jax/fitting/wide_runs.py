"""Trainings of the hybrid's networks under the heads of wider models."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from crl_jax.discover.align import regress
from crl_jax.discover.reading import Reading
from crl_jax.discover.skeleton import Skeleton
from crl_jax.discover.target_sets import Rules, find_target_sets
from crl_jax.fitting.attempt import Attempt, examine
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.search import Search
from crl_jax.fitting.task import Task
from crl_jax.fitting.trainer import Run, Trained
from crl_jax.latents.additive_noise import AdditiveNoise
from crl_jax.methods.base import Params
from crl_jax.methods.wide import FreeHybrid, OrderedHybrid
from crl_jax.model.network import Network
from crl_jax.recipes.start import overwrite

# Of the head's penalty on the size of its curves and laws.
_SIMPLICITY = 5e-4


@lru_cache(maxsize=32)
def _with_head(network: Network, method: Callable[..., Any], **more: Any) -> Network:
    usual = network.method
    return Network(
        method(usual.encoder, usual.decoder, usual.interventions, **more), network.architecture
    )


def _without_head(network: Network, trained: Trained) -> Trained:
    """Give `trained` the layout of `network`. Only training needs a head, so it stays blank."""
    blank = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), network.parameter_shapes["head"]
    )
    return trained._replace(params=trained.params | {"head": blank})


def rules_of(task: Task, reading: Reading, most: int | None = None) -> Rules:
    """Return what is known of the hits. `most` replaces the user's `max_targets`."""
    assert reading.active is not None
    members = task.parts.members if task.parts else None
    most = most or task.max_targets or len(reading.moments.mean[0])
    return Rules(reading.active, most, task.n_latents, members)


class FreeSearch(Search):
    """Trains with a free Gaussian for each environment, and reads sets of targets from that."""

    def trainee(self, network: Network) -> Network:
        return _with_head(network, FreeHybrid)

    def examine(self, network: Network, trained: Trained) -> Attempt:
        def fit(reading: Reading) -> AdditiveNoise:
            skeleton = find_target_sets(reading.moments, rules_of(self.task, reading))
            return AdditiveNoise.on(reading, skeleton, flexible=False)

        return examine(self.task, network, _without_head(network, trained), fit)


def first_equations(reading: Reading, skeleton: Skeleton, support: np.ndarray) -> Params:
    """Return the linear Gaussian equations on `support` (k, k), as an `OrderedHead` names them."""
    nodes = reading.moments.transform(skeleton.unmixing, skeleton.origin)
    hits = np.pad(skeleton.hits, ((1, 0), (0, 0)))
    kept = nodes.pool(~hits.T)
    weights = regress(kept.cov, [np.flatnonzero(column) for column in support.T])
    residual = np.eye(len(weights)) - weights.T
    return {
        "origin": skeleton.origin,
        "unmixing": skeleton.unmixing,
        "nodes": np.eye(len(weights))[skeleton.hits.nonzero()[1]],
        "owners": np.eye(len(skeleton.hits))[skeleton.hits.nonzero()[0]],
        "weights": weights,
        "mean": (residual * kept.mean).sum(1),
        "sd": np.sqrt(np.einsum("ji,jil,jl->j", residual, kept.cov, residual)),
        "new_mean": nodes.mean[hits],
        "new_log_sd": 0.5 * np.log(nodes.cov.diagonal(0, 1, 2)[hits] + 1e-6),
    }


def train_ordered(
    search: Search,
    start: Attempt,
    skeleton: Skeleton,
    held: np.ndarray,
    freedom: dict[str, np.ndarray],
) -> Steps[Trained | None]:
    """Go on from the networks of `start`, under an SCM. Return None if that diverges.

    Args:
        held: (interventions, k), the hits that hold their node at a constant.
        freedom: The head's `allowed`, `curved` and `shaped`.
    """
    task, (network, plan) = search.task, search.task.design(start.architecture.latents)
    head = first_equations(start.reading, skeleton, skeleton.allowed & freedom["allowed"])
    head |= freedom | {"varies": ~np.pad(held, ((1, 0), (0, 0)))}

    def adjust(params: Params) -> Params:
        return start.trained.params | {"head": overwrite(params["head"], head)}

    plan = plan._replace(hyper=plan.hyper._replace(sparsity_weight=_SIMPLICITY))
    trainee = _with_head(network, OrderedHybrid, hits=len(head["nodes"]), holds=bool(held.any()))
    shared, seed = (trainee, plan, task.encoder_feed, task.config, task.hooks), search.next_seed()
    builds_on = start.trained.params, skeleton.hits, skeleton.allowed, held, freedom
    (trained,) = yield [Run(*shared, adjust, task.has_own_code, seed, seed, builds_on)]
    return _without_head(network, trained) if isinstance(trained, Trained) else None
