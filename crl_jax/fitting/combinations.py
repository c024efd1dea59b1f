"""Labels such as "A+B": fitting around them, and comparing each with what its parts predict."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, chndtr

from crl_jax.analysis import effects
from crl_jax.analysis.precision import Precision
from crl_jax.data.parts import Parts
from crl_jax.discover.combined import Combined
from crl_jax.discover.structural import Structural
from crl_jax.discover.structure import Structure
from crl_jax.fitting.task import Task
from crl_jax.infer.moments import Moments
from crl_jax.model.combinations import Combinations
from crl_jax.model.generative import Model
from crl_jax.model.outcomes import Outcomes
from crl_jax.model.summary import Summary
from crl_jax.model.treatment import treatment_of
from crl_jax.verdict.finding import listed

# In the control's standard deviations, what a sound model misses of a combination's mean: this
# much, and this share of its length.
_USUAL_ERROR, _USUAL_SHARE = 0.1, 0.05


def without_derived(task: Task) -> Task:
    """Return the task without the combinations whose parts were all seen alone."""
    return task.of_environments(np.append(True, ~task.parts.derived)) if task.parts else task


def _moments(task: Task, model: Model) -> Moments:
    rows = task.all_rows()
    blocks = task.encoder_feed.stream(rows)
    h = np.concatenate([model.network.encode(model.params, x) for _, x in blocks])
    precision = Precision(effects.row_worth(h, *task.environments.places(rows)))
    return precision.moments([h[np.searchsorted(rows, own)] for own in task.environments.rows])


def _extended(parts: Parts, task: Task, model: Model, moments: Moments) -> Model:
    """Add the combinations that `without_derived` left out of `model`."""
    summary, fitted = model.summary, ~parts.derived
    assert summary is not None
    members = np.eye(len(fitted), dtype=bool)
    members[~fitted] = parts.members[~fitted] @ members[parts.alone]
    density = Combined(model.structure, members[:, fitted], model.shares, summary.effect)
    # No fit has seen these rows, so their means can be tested as they are.
    white = moments.whitened()
    # Shallow rows scatter more than the control's.
    scatter = white.cov[1:].diagonal(0, 1, 2).mean(1).clip(1)
    shift = (white.mean[1:] ** 2).sum(1) / (scatter / white.size[1:] + 1 / white.size[0])
    q_value = effects.q_values(chdtrc(white.mean.shape[1], shift))
    q_value[fitted] = summary.q_value
    structure = density.structure()
    guides = summary.guides and summary.guides.take(np.where(fitted, fitted.cumsum() - 1, -1))
    more = {"rows": task.environments.sizes[1:], "q_value": q_value, "guides": guides}
    summary = Summary.of(moments, structure, density.responding, **summary._asdict() | more)
    return replace(model, labels=task.labels, structure=structure, summary=summary)


def _with_hidden(parts: Parts, model: Model, rows: np.ndarray) -> tuple[Model, np.ndarray]:
    """Give each part that was never seen alone the laws that it has in its largest combination.

    Also return (parts,): the intervention from which each part is known, or -1.
    """
    structure, source = model.structure, parts.alone
    hidden, hits = np.zeros(len(source), bool), np.zeros((len(source), structure.d), bool)
    if isinstance(density := structure.density, Structural):
        hits = parts.own_hits(structure.target_matrix)
        hidden = (source < 0) & hits.any(1)
        source[hidden] = (parts.members * rows[:, None]).argmax(0)[hidden]
        structure = replace(structure, density=density.with_copies(source[hidden], hits[hidden]))
    names, none = [parts.names[p] for p in np.flatnonzero(hidden)], np.zeros(0)
    found = Combinations(names, hits[hidden], [], none, none, none)
    return replace(model, structure=structure, combinations=found), source


def _departure(
    model: Model, moments: Moments, e: int, names: list, sources: np.ndarray
) -> tuple[float, float, int]:
    """Compare intervention `e` with its parts `names`. Return the distance, its p and its place."""
    structure, treatment = model.structure, treatment_of(model, names)
    drawn = Outcomes(model).scores(treatment)
    axes, whitener = structure.unmixing[: structure.d], moments.whitener()
    gap = moments.mean[e + 1] - drawn
    size, length = (np.linalg.norm(whitener @ one) for one in (gap, drawn - moments.mean[0]))
    white = moments.whitened()
    known = np.append(sources, e) + 1
    spread = np.linalg.eigvalsh(white.cov[known]).mean(1).clip(1)
    error = (spread / white.size[known]).sum() + (len(sources) - 1) ** 2 / white.size[0]
    usual = (_USUAL_ERROR + _USUAL_SHARE * length) ** 2
    p = max(1 - chndtr(size**2 / error, len(gap), usual / error), 0)
    # A departure passes on to the latent's effects, which is taken out again.
    moved = axes @ gap
    own = moved - moved @ structure.adjacency * ~structure.target_matrix[e]
    return float(np.sqrt(max(size**2 - len(gap) * error, 0))), p, int(np.abs(own).argmax())


def _note(found: Combinations, names: list[str]) -> str:
    if not (tested := int(np.isfinite(found.q_value).sum())):
        return "No combination could be compared with its parts, which were not seen apart from it."
    departs = [e for e in np.argsort(-found.departure) if found.q_value[e] < effects.LEVEL]
    if not departs:
        return f"Of {tested} combinations tested, none departs from what its parts predict."
    return (
        f"Of {tested} combinations tested, these depart from what their parts predict: "
        f"{listed([found.labels[e] for e in departs])}. The first does by "
        f"{found.departure[departs[0]]:.1f} standard deviations, most of all at the latent "
        f"{names[found.latent[departs[0]]]!r}. Predictions of unseen ones assume that they do not."
    )


def with_combinations(whole: Task, fitted: Task, model: Model, found: Structure) -> Model:
    """Complete the `model` of the task `fitted`, which may lack combinations of the `whole` one.

    Args:
        found: Its structure before any known edges. A mistaken one would pass for a departure.
    """
    if whole.parts is None:
        return model
    parts, feed = whole.parts, fitted.feed.of_rows(whole.feed.train, whole.feed.held)
    moments = _moments(task := replace(whole, feed=feed), model)
    both = [model, replace(model, structure=found)]
    if fitted.interventions < whole.interventions:
        both = [_extended(parts, task, one, moments) for one in both]
    (model, source), (free, _) = (_with_hidden(parts, one, moments.size[1:]) for one in both)
    chosen = np.flatnonzero(parts.combined)
    results = np.tile([np.nan, np.nan, -1], (len(chosen), 1))
    for result, e in zip(results, chosen.tolist(), strict=True):
        own = np.flatnonzero(parts.members[e])
        if (source[own] >= 0).all() and e not in source[own]:
            result[:] = _departure(free, moments, e, [parts.names[p] for p in own], source[own])
    departure, q_value, latent = results.T.copy()
    if (tested := np.isfinite(q_value)).any():
        q_value[tested] = effects.q_values(q_value[tested])
    assert model.combinations is not None
    compared = model.combinations._replace(
        labels=[task.labels[e + 1] for e in chosen],
        departure=departure,
        q_value=q_value,
        latent=latent.astype(int),
    )
    return replace(model, combinations=compared).with_note(_note(compared, model.latent_names()))
