"""The estimator's first candidate on a plain table, as one pure function of the rows.

It trains, reads and measures with the estimator's own functions, on the same rows and keys. What it
returns is small, and the host makes the verdict of that.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax import train
from crl_jax.analysis import activity
from crl_jax.config import Config
from crl_jax.data.environments import Environments
from crl_jax.discover.read_out import ReadOut, lacks_a_shift
from crl_jax.discover.reading import Reading
from crl_jax.discover.restate import free_test
from crl_jax.fitting.encoding import rebuilt_rows
from crl_jax.fitting.factoring import probed_rows
from crl_jax.fitting.feed import picks
from crl_jax.fitting.networks import beside_a_plane
from crl_jax.fitting.trainer import held_out_rows
from crl_jax.infer import goodness
from crl_jax.infer.error import TANGENT_ROWS, jacobians, signal_share
from crl_jax.infer.found import Found
from crl_jax.infer.linear import read_linear
from crl_jax.infer.moments import Moments
from crl_jax.infer.plan import Plan
from crl_jax.infer.starts import STARTS, find_starts
from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.model.network import Network
from crl_jax.schedule import WATCHED_BATCHES, Pace, Schedule
from crl_jax.support.compilation import as_key, key_data
from crl_jax.support.spacing import spaced
from crl_jax.verdict.measures import (
    departures,
    drift,
    fold,
    missing,
    reliability,
    skew,
    spared,
    unexplained,
)
from crl_jax.verdict.measures.basis import Basis


class Start(NamedTuple):
    """What differs between the runs of one program, beside their rows.

    Attributes:
        keys: (1 + blocks, 2), the bits of the keys for the parameters, and for each block of steps.
        order: (environments, rows), the numbers of the training rows and then of the held-out ones.
        watched: (environments, some), of those that the training watches.
        blocks: If it is not 0, training goes on from `params` for so many.
    """

    keys: Any
    order: Any
    watched: Any
    hyper: Hyper
    pace: Pace
    blocks: Any
    params: Params


class OfRows(NamedTuple):
    """What tells whether the estimator would take the rows as they are, and keep the networks.

    Attributes:
        farthest: The largest absolute standard score.
        cov: (features, features), of the rows in which it looks for noise.
        bent: The rows vary beside a plane by more than the decoder misses.
    """

    farthest: Any
    cov: Any
    bent: Any


class Measured(NamedTuple):
    """A trained candidate and the sums that its checks need. `Evidence` describes most of them.

    Attributes:
        seen, whole: Of the representation of the training rows, and of all rows.
        distances: (interventions,), of `separation` from chance.
        variances: (environments, k), of the nodes.
    """

    params: Params
    log: Info
    rows: OfRows
    seen: Moments
    whole: Moments
    signal: Any
    found: Found
    separation: Any
    distances: Any
    misfit: Any
    non_gaussianity: Any
    reconstruction: Any
    missing: Any
    jitter: Any
    largest: Any
    variances: Any
    departures: departures.Sums
    drift: tuple[Basis, Any]
    skew: skew.Skew | None
    unexplained: Any
    boundary: fold.Boundary | None


@dataclass(frozen=True)
class TracedFit:
    """What is static in a fit of `n` rows an environment, with a latent for each intervention.

    Attributes:
        batch: Rows per environment and step.
        fraction: Of the rows, held out.
        intervention, mechanisms, n_latents, edge_threshold: As the estimator's and `Config`'s.
    """

    network: Network
    schedule: Schedule
    batch: int
    n: int
    fraction: float
    optimizer: train.Optimizer | None
    intervention: str
    mechanisms: str
    n_latents: int | None
    edge_threshold: float | None

    @property
    def environments(self) -> int:
        return self.network.architecture.interventions + 1

    @property
    def held(self) -> int:
        """The held-out rows of an environment."""
        return Environments.held_rows(self.n, self.fraction)

    def reading(self, moments: Moments) -> Reading:
        config = Config(edge_threshold=self.edge_threshold)
        given = None, None, self.n_latents, self.intervention, config
        return Reading([], moments, *given, mechanisms=self.mechanisms)

    def start(self, seed: int, plan: Plan, params: Params = None) -> Start:
        """Return the start of a fit's first training, or with `params`, of one that goes on."""
        rows, goes_on = (
            list(np.arange(self.environments * self.n).reshape(-1, self.n)),
            bool(params),
        )
        seen, held = Environments([], rows).split(self.fraction, np.random.default_rng(seed))
        blocks = range(1, self.schedule.most + 1)
        count = held_out_rows(held, self.network.architecture.shape)
        return Start(
            np.array([key_data(seed, goes_on), *(key_data(seed, goes_on, b) for b in blocks)]),
            np.hstack([seen, held]).astype(np.int32),
            picks(held, count, (seed, 0))[:, : WATCHED_BATCHES * self.batch].astype(np.int32),
            jax.tree.map(np.float32, plan.hyper),
            jax.tree.map(np.float32, plan.pace),
            np.int32(goes_on * plan.schedule.most),
            params or self.network.blank_parameters(),
        )

    def _train(self, start: Start, seen: Array, watched: Array) -> tuple[Params, Info]:
        method, keys = self.network.method, as_key(start.keys)
        state = train.init(keys[0], method, self.network.example(), self.optimizer)
        fresh = start.pace.started(state.params)
        params = jax.tree.map(partial(jnp.where, start.blocks > 0), start.params, fresh)
        given = (
            state._replace(params=params),
            train.Rows.stacked(seen),
            watched,
            method,
            start.hyper,
        )
        return train.until_flat(
            keys[1:],
            *given,
            plan=self.schedule,
            rows=self.batch,
            pace=start.pace,
            blocks=start.blocks,
        )

    def _read(self, seen: Moments, error: Array) -> Found:
        sizes = Moments(np.ones(self.environments), None, None)
        rules = jax.tree.map(jnp.asarray, ReadOut(self.reading(sizes), wide=False).rules(1))
        error = jnp.broadcast_to(error, seen.cov.shape)
        starts = find_starts(as_key(key_data(0)), seen, error, rules, False)
        count = jnp.where(lacks_a_shift(seen.whitened()), STARTS, 1)
        return read_linear(starts, count, seen, error, rules)

    def __call__(self, start: Start, x: Array, x_test: Array) -> tuple[Measured, Array, Array]:
        """Fit raw rows `x` (environments, n, features).

        Returns:
            The measures, the latents of `x_test` (rows, features), and the edges' weights (k, k).
        """
        # In two steps, so that float32 is enough.
        x = x - (mean := x.mean(1).mean(0))
        x = x.reshape(-1, len(mean)) / (sd := (x**2).mean(1).mean(0) ** 0.5)
        ordered = x[start.order]
        params, log = self._train(start, ordered[:, : -self.held], x[start.watched])
        with jax.default_matmul_precision("highest"):
            found = self._measure(params, log, x, ordered)
            unmixing, weights = found.found.standardised(found.seen, self.intervention != "perfect")
            h = self.network.method.encode(params, (x_test - mean) / sd)
            return found, h @ unmixing.T, weights

    def _measure(self, params: Params, log: Info, x: Array, ordered: Array) -> Measured:
        """`x` (rows, features) are standardised, and `ordered` has them in the `Start`'s order."""
        method, (environments, n, p), k = self.network.method, ordered.shape, self.environments - 1
        encode, decode = partial(method.encode, params), partial(method.decode, params)

        def thinned(groups: Array, most: int) -> Array:
            return groups[:, :: -(-groups.shape[1] // most)]

        # An environment at a time, or the hidden layer would dominate the memory.
        h, each = jax.lax.map(encode, ordered), rebuilt_rows(environments, p)
        held, seen, whole = (
            h[:, -self.held :],
            Moments.stacked(h[:, : -self.held]),
            Moments.stacked(h),
        )
        rows, some = (jnp.vstack(thinned(own[:, -self.held :], each)) for own in (ordered, h))
        residual, colouring = rows - decode(some), jnp.linalg.inv(whole.whitener())
        signal = signal_share([jacobians(decode, spaced(some, TANGENT_ROWS)) @ colouring], residual)
        found = self._read(seen, colouring @ (jnp.eye(k) - signal) @ colouring)
        unmixing = found.standardised(seen, self.intervention != "perfect")[0]
        unmixing /= whole.transform(unmixing).cov[0].diagonal()[:, None] ** 0.5
        explain = jax.vmap(free_test(found, seen, np.arange(k)).explain)
        nodes, everyone = (h - whole.mean[0]) @ unmixing.T, jnp.arange(environments)
        clean, terms = thinned(nodes, spared.MOST_ROWS), thinned(h, spared.MOST_ROWS)
        terms, noise = explain(terms, everyone)[1], explain(held, everyone)[1]
        probed, few = x[probed_rows(np.arange(len(x)), p)], spaced(x, unexplained.ROWS)
        probed -= probed.mean(0)
        slopes = jacobians(decode, fold.some_rows(h)) @ jnp.linalg.inv(unmixing)
        moved = encode(rows + reliability.unseen_noise(residual)) - some
        return Measured(
            params,
            log,
            OfRows(
                abs(x).max(), probed.T @ probed / len(probed), beside_a_plane(rows, residual, k)
            ),
            seen,
            whole,
            signal,
            found,
            *activity.separation(seen, held, np.full(environments, self.held)),
            jax.vmap(goodness.misfit)(noise),
            jax.vmap(goodness.negentropy)(noise),
            (residual**2).mean(),
            missing.measure(residual, environments * (n - self.held) / k),
            reliability.jitter(moved @ unmixing.T),
            jax.vmap(partial(spared.measure, d=k))(terms),
            clean.var(1),
            departures.sum_rows(clean, terms, np.eye(k, dtype=bool)),
            drift.sum_rows(thinned(clean, drift.MOST_ROWS)),
            skew.measure(terms),
            unexplained.measure(few, few - decode(encode(few))),
            fold.measure(nodes, fold.some_rows(nodes), slopes.mT @ slopes, k),
        )
