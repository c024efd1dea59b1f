"""A nonlinear model of counts, which replaces the linear one if it wins on held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse
from scipy.special import log_expit

from crl_jax.data.within import codes_of
from crl_jax.discover.curvature import straighten
from crl_jax.discover.noisy import NoisyReading
from crl_jax.discover.responders import with_escapers
from crl_jax.discover.unbending import unbend
from crl_jax.fitting.count_training import plan_for, train_counts
from crl_jax.fitting.factoring import Factoring, scores_of
from crl_jax.fitting.result import Result
from crl_jax.fitting.task import Task
from crl_jax.latents.noisy import Noisy
from crl_jax.methods.count_vae import MOST_SCORES, SCORE_GAIN, Cells
from crl_jax.model.network import Network, network_of
from crl_jax.observations.counts import Counts
from crl_jax.recipes import Architecture
from crl_jax.support.spacing import spaced

Read = Callable[[Task, Factoring, list[np.ndarray]], NoisyReading]
Conclude = Callable[[Task, Factoring, str], Result]

# Shares of the signal. The first is known already and understates; the second needs the rows again.
_SOME_BEND, _WORTH_TRAINING = 0.04, 0.06
_MOST_INTERVENTIONS, _MOST_CONTROLS, _MOST_TREATED = 64, 6000, 18_000
_LEAST_CONTROLS, _MOST_LATENTS, _CURVE_ROWS = 300, 24, 8000
# The gain on held-out rows must be this many of its standard errors.
_MARGIN = 2.0


def _training_rows(task: Task, linear: Result) -> list[np.ndarray]:
    """Return capped rows of the control, then of strong interventions on each latent in turn."""
    targets, white = linear.latents.structure.targets, linear.moments.whitened()
    strength = (white.mean[1:] ** 2).sum(1) * white.size[1:]
    ranked = [e for e in np.argsort(-strength, kind="stable") if targets[e] >= 0]
    turn = np.tril(targets[ranked, None] == targets[ranked]).sum(1)
    chosen = np.array(ranked)[np.argsort(turn, kind="stable")[:_MOST_INTERVENTIONS]]
    rng, rows = np.random.default_rng(task.seed), task.feed.train
    treated = [rng.permutation(rows[e + 1])[: _MOST_TREATED // len(chosen)] for e in chosen]
    return [rng.permutation(rows[0])[:_MOST_CONTROLS], *treated]


def _cells(task: Task, counts: Counts, groups: list[np.ndarray], weights: np.ndarray) -> Any:
    """Return the `Cells` of `groups`, shuffled. `weights` (features, m) give their scores."""
    source, rows = task.feed.source, np.sort(np.concatenate(groups))
    codes, design = codes_of(groups, source.shape[0])[rows], np.zeros((len(rows), 0))
    if source.design is not None:
        # Centred on the control, whose mean covariates are those that decoded rows get.
        design = source.design[rows].toarray()
        design = design - design[codes == 0].mean(0)
    kept = (x[:, counts.columns.kept] for _, x, _ in counts.sizing.blocks(source, rows))
    parts = (
        codes[:, None],
        np.log(counts.sizes(source)[rows, None].clip(1e-3 * counts.depth) / counts.depth),
        scores_of(task, rows, weights),
        design,
        np.concatenate([x.toarray() if issparse(x) else x for x in kept]),
    )
    order = np.random.default_rng(task.seed).permutation(len(rows))
    return Cells(*(np.asarray(part[order], np.float32) for part in parts))  # type: ignore[arg-type]


def _units(task: Task, counts: Counts) -> dict[str, np.ndarray]:
    """Return the mean and scale (features,) that turn log(1 + count) into a prepared row."""
    columns, adjustment = counts.columns, task.feed.adjustment
    mean, scale = columns.mean[columns.kept], columns.scale[columns.kept]
    if adjustment is not None:
        mean = mean + scale * (adjustment.offset + adjustment.usual)
        scale = scale * adjustment.scale
    return {"mean": mean, "scale": scale}


def _encode(task: Task, network: Network, params: Any) -> list[np.ndarray]:
    # Not `task.encode`, which would keep every prepared row in memory.
    rows = task.some_rows()
    h = np.concatenate([network.encode(params, x) for _, x in task.feed.stream(rows)])
    return [h[np.searchsorted(rows, own)] for own in task.environments.rows]


def held_out_scores(
    task: Task, factoring: Factoring, read: Read, tested: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Score how well the responders' model tells the `tested` interventions from the control.

    It is fitted without the held-out rows. Unlike a density, the chance of a label does not depend
    on a representation's size or units, so it can compare one with another.

    Returns:
        The log-probability (rows,) of the right label for the held-out treated rows, and for those
        of the control. There it is a mean over the interventions.
    """
    held = list(map(np.isin, task.environments.rows, task.feed.held))
    groups = list(zip(factoring.groups, held, strict=True))
    errors = factoring.tests.errors / np.array([1 - out.mean() for out in held[1:]])
    fewer = replace(factoring, tests=factoring.tests._replace(errors=errors))
    found = read(task, fewer, [h[~out] for h, out in groups])
    control, *treated = (h[out] for h, out in groups)
    latents, sizes = Noisy(found.structure, found.responses), [len(treated[e]) for e in tested]
    # Without a few escapers, one odd row could outweigh all others.
    shares, which = found.responses.share.clip(1e-9, 0.99), tested.repeat(sizes)
    own = latents.own_log_odds(np.concatenate([treated[e] for e in tested]), which)
    other = with_escapers(latents.log_odds(control[:_MOST_CONTROLS])[:, tested], shares[tested])
    own = with_escapers(own, shares[which])
    return log_expit(own), np.average(log_expit(-other), 1, sizes)


def _gain(
    task: Task, rival: Factoring, linear: Factoring, read: Read, tested: np.ndarray
) -> tuple[float, float]:
    """Return by how many nats a held-out row the `rival` is better, and the standard error."""
    ours, theirs = (held_out_scores(task, each, read, tested) for each in (rival, linear))
    gains = [a - b for a, b in zip(ours, theirs, strict=True)]
    variance = sum(part.var() / len(part) for part in gains)
    return float(sum(part.mean() for part in gains) / 2), float(variance**0.5 / 2)


def challenge(
    task: Task, factoring: Factoring, linear: Result, read: Read, conclude: Conclude
) -> Result:
    """Return the `linear` result, or a nonlinear one that does better.

    Args:
        read, conclude: How the linear model's scores were read, and made into its result.
    """
    counts, count = task.feed.observation, factoring.factors.count
    least = max((task.n_latents or 0) + (task.n_context or 0), 1)
    fixed = task.n_latents is not None and task.n_context is not None
    # With every dimension given, no bend was looked for.
    bent = count > least if fixed else factoring.bent > _SOME_BEND
    enough = len(task.feed.train[0]) >= _LEAST_CONTROLS and linear.evidence.active.any()
    if not (isinstance(counts, Counts) and bent and enough and least <= MOST_SCORES):
        return linear

    weights = factoring.factors.weights[:, :MOST_SCORES]
    cells = _cells(task, counts, _training_rows(task, linear), weights)
    h = cells.scores[:, :count].astype(float)
    basis, share = unbend(h[cells.environment[:, 0] == 0], h[:_CURVE_ROWS])
    if share < _WORTH_TRAINING:
        return linear

    basis = np.pad(basis, ((0, weights.shape[1] - len(basis)), (0, 0)))
    plan = plan_for(task, len(h), basis.shape[1])
    most = least if fixed else max(least, _MOST_LATENTS)
    trained = train_counts(cells, basis, plan, (least, most), task.seed, task.hooks)
    tried = f"{linear.choice} A nonlinear model was tried, as {share:.0%} of the signal is curved"
    if trained is None:
        return replace(linear, choice=f"{tried}, but its training diverged or found nothing.")
    params = trained.params | {"scores": SCORE_GAIN * weights, "units": _units(task, counts)}
    params = jax.tree.map(np.float32, params)
    k = len(params["curves"]["direction"])
    sizes = task.shape, k, task.interventions, plan.hidden, plan.decoder_hidden
    network = network_of(task.recipe.build, Architecture(task.recipe.name, "curves", *sizes))

    rival = replace(
        factoring,
        groups=_encode(task, network, params),
        tests=factoring.tests._replace(shifts=None),
        precision=factoring.precision._replace(shrink=None),
    )
    gain, error = _gain(task, rival, factoring, read, np.flatnonzero(linear.evidence.active))
    outcome = f"{gain:+.4f} ± {error:.4f} nats a row"
    if not gain > _MARGIN * error:
        choice = f"{tried}, but it told held-out rows from the control no better ({outcome})."
        return replace(linear, choice=choice)
    y = np.concatenate(rival.groups).astype(float)
    choice = (
        f"A nonlinear model with {k} factors and a negative binomial decoder, because {share:.0%} "
        "of the signal is curved and it tells held-out rows from the control better than the "
        f"linear one with {len(factoring.loadings)} ({outcome})."
    )
    left = straighten(spaced(y, _CURVE_ROWS))[1]
    result = conclude(task, replace(rival, bent=left), choice)
    return replace(result, network=network, trained=trained._replace(params=params))
