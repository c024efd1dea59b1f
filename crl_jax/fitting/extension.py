"""Interventions that a model was not fitted on, scored against its latents."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from crl_jax.analysis import effects
from crl_jax.analysis.grouping import ALIKE, Shifts
from crl_jax.analysis.responders import Responses, find_responses
from crl_jax.data.assignments import rows_by_column
from crl_jax.data.environments import MIN_ROWS, Label, in_order
from crl_jax.discover.extended import Extended
from crl_jax.discover.programmes import Responding
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.multiplexed import Clean
from crl_jax.fitting.screening import Screened
from crl_jax.infer.moments import Moments, unit
from crl_jax.model.generative import Model
from crl_jax.model.outcomes import Outcomes
from crl_jax.model.summary import Summary
from crl_jax.model.treatment import treatment_of

_FEWEST_CONTROLS, _MOST_FELLOWS = 300, 5
# Of a `Summary`, what has a row for each intervention.
_OWN = ("rows", "effect", "q_value", "responding", "intervals", "shifts", "scores")


class Scored(NamedTuple):
    """What some rows say of the interventions `labels`.

    Attributes:
        moments: Of the representation, with the others' effects taken out.
        targets: (labels,), the latent of each that is new to the model, or -1.
        density: Of those.
    """

    labels: list[Label]
    moments: Moments
    targets: np.ndarray
    density: Responding


def _directions(model: Model, whitener: np.ndarray) -> np.ndarray:
    """Return (d, k): the way in which each latent's own interventions move the white scores."""
    outcomes, hits = Outcomes(model), model.structure.target_matrix
    weight = model.summary.effect**2 * model.summary.rows if model.summary else np.ones(len(hits))
    usual, found = (
        outcomes.scores(treatment_of(model, [])),
        np.zeros((hits.shape[1], len(whitener))),
    )
    for j, own in enumerate((hits & (hits.sum(1) == 1)[:, None]).T):
        for e in sorted(np.flatnonzero(own), key=lambda e: -weight[e])[:_MOST_FELLOWS]:
            shift = outcomes.scores(treatment_of(model, [model.labels[e + 1]])) - usual
            found[j] += whitener @ shift * np.sign(shift @ model.structure.unmixing[j])
    return unit(found)


def score(model: Model, feed: Feed, found: Screened, new: np.ndarray) -> Scored:
    """Measure all of `found`, and place the true ones of `new` (interventions,) that act."""
    regression, clean = found.regression, Clean.of(found, found.acts)
    rows, origin = regression.rows, model.structure.origin
    h = np.concatenate([model.network.encode(model.params, x) for _, x in feed.stream(rows)])
    shifts, left = regression.fit(h)
    control = clean.free if len(clean.free) >= MIN_ROWS else clean.least(rows, _FEWEST_CONTROLS)
    pairs = zip(clean.alone, rows_by_column(regression.amounts), strict=True)
    own = [alone if len(alone) >= MIN_ROWS else every for alone, every in pairs]
    groups = [left[np.searchsorted(rows, some)] for some in (control, *own)]
    size, mean, cov = Moments.of(groups)
    # The others add to its rows' spread, so only those without them tell how it changes that.
    trust = np.array([len(alone) * (len(alone) >= MIN_ROWS) for alone in clean.alone])
    worth = 1 / np.maximum(regression.variance - 1 / size[0], 1 / regression.squares)
    cov[1:] = cov[0] + (cov[1:] - cov[0]) * np.sqrt((trust / worth).clip(max=1))[:, None, None]
    moments = Moments(np.append(size[0], worth), origin + np.vstack([0 * origin, shifts]), cov)

    whitener, targets = moments.whitener(), np.full(len(shifts), -1)
    responses, moved = Responses.none(*shifts.shape), Shifts(shifts @ whitener, regression.variance)
    if (placed := new & found.acts & (moved.energy > 0)).any():
        along = moved.vectors @ (directions := _directions(model, whitener)).T
        near = (along**2).max(1) - moved.errors > ALIKE**2 * moved.energy
        targets = np.where(placed & near, np.abs(along).argmax(1), -1)
    if (targets >= 0).any():
        each = zip(groups[1:], mean[1:], shifts, strict=True)
        whites = [(some - centre + shift) @ whitener for some, centre, shift in each]
        responses = find_responses(whites, targets, moved.turned(directions[targets]))
    density = Responding(whitener, whitener @ origin, responses)
    return Scored(found.assigned.names, moments, targets, density)


def summary_of(model: Model, scored: Scored, found: Screened, p_values: np.ndarray) -> Summary:
    """Return the summary of the scored interventions, by themselves."""
    structure = replace(model.structure, targets=scored.targets, hits=None)
    rows, shares = (found.regression.amounts != 0).sum(0), scored.density.responses.share
    more: dict[str, Any] = {
        "rows": rows,
        "q_value": effects.q_values(p_values),
        "loadings": None,
        "names": [],
    }
    return Summary.of(scored.moments, structure, shares, **more)


def extended(model: Model, labels: list[Label], scored: Scored, own: Summary, anew: bool) -> Model:
    """Return `model` with these `labels` for its interventions. Each is one of its, or is scored.

    Args:
        own: The summary of `scored`.
        anew: Those that it has were scored on their rows of the fit, and perhaps on more.
    """
    labels, old, found = in_order(labels), model.structure, model.combinations
    known, hits, targets = model.labels[1:], old.target_matrix, old.targets
    if anew and found and found.hidden:
        known, hits = known + found.hidden, np.vstack([hits, found.hidden_hits])
        targets = np.append(targets, found.hidden_hits.argmax(1))
        found = found._replace(hidden=[], hidden_hits=found.hidden_hits[:0])
    source, there = (
        np.array([places.get(label, -1) for label in labels])
        for places in ({name: e for e, name in enumerate(some)} for some in (known, scored.labels))
    )

    def either(first: Any, second: Any, keep: np.ndarray = source >= 0) -> Any:
        first = None if first is None else first.take(source, 0, mode="wrap")
        return None if first is None else np.where(keep, first.T, second[there].T).T

    responses = Responses(*(part[there] for part in scored.density.responses))
    structure = replace(
        old,
        targets=either(targets, scored.targets),
        hits=either(hits, scored.targets[:, None] == np.arange(old.d)),
        density=Extended(old, source, replace(scored.density, responses=responses)),
    )
    if summary := model.summary:
        keep = fitted = (source >= 0) & (source < len(old.targets))
        if anew:
            keep = fitted & (summary.rows.take(source, mode="wrap") >= own.rows[there])
        merged = {name: either(getattr(summary, name), getattr(own, name), keep) for name in _OWN}
        merged["responding"] = either(summary.responding, own.responding, fitted)
        merged["responding"][(source >= 0) & ~fitted] = 1
        if anew:
            merged["q_value"] = own.q_value[there]
            merged["intervals"][:, 2:] = either(summary.intervals, own.intervals, fitted)[:, 2:]
            guides = own.guides and own.guides.take(there)
        else:
            guides = summary.guides and summary.guides.take(source)
        summary = summary._replace(**merged, guides=guides)
    return replace(
        model,
        labels=[model.labels[0], *labels],
        structure=structure,
        summary=summary,
        combinations=found,
    )
