"""A fitted model on new data: other features, new batches and new interventions."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from crl_jax.analysis.differential import FEWEST_ROWS
from crl_jax.analysis.effects import LEVEL
from crl_jax.data.assignments import Assignments
from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import MIN_ROWS, Label
from crl_jax.data.given import Given
from crl_jax.data.names import MissingColumns
from crl_jax.data.parts import split_label
from crl_jax.data.source import Source
from crl_jax.fitting.changes import given_others
from crl_jax.fitting.extension import extended, score, summary_of
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.screening import screen
from crl_jax.model.generative import Model
from crl_jax.model.missing import without_features
from crl_jax.model.treatment import draw, treatment_of
from crl_jax.observations.adjustment import Adjustment, adjusted
from crl_jax.support.spacing import drawn
from crl_jax.verdict.finding import listed

# A latent that keeps a lower correlation with what it was is in doubt.
_KEPT = 0.9
_MOST_CONTROLS, _PROBED_ROWS = 100_000, 1000


def _doubted(model: Model, note: str) -> Model:
    warnings.warn(note, stacklevel=5)
    found = model.with_note(note).diagnostics
    claims = {
        c: "doubtful" if c in ("latents", "graph") and v == "ok" else v
        for c, v in found.claims.items()
    }
    verdict = "doubtful" if found.verdict == "ok" else found.verdict
    return replace(model, diagnostics=replace(found, verdict=verdict, claims=claims))


def _with_features(model: Model, source: Source, absent: np.ndarray, controls: int) -> Model:
    """Integrate out the features at the places `absent`, and those that are dead in `source`."""
    if source.is_images:
        return model
    there = np.delete(np.arange(model.width), absent)
    constant, values = source.constant_columns(model.live[there])
    surely = model.unheard_of(source.shape[0], controls)[there[constant]] | np.isnan(values)
    dead = there[constant[surely]]
    if not (absent.size or dead.size):
        return model
    names = model.features or list(range(model.width))
    model, kept = without_features(model, absent, dead)
    old, latents = model.diagnostics.reliability, model.latent_names()
    reliability = {
        name: old.get(name, 1.0) * float(r) for name, r in zip(latents, kept, strict=True)
    }
    model = replace(model, diagnostics=replace(model.diagnostics, reliability=reliability))
    kinds = {"absent": absent, "dead, with one value in every row": dead}
    which = [
        f"{len(own):,} {how} ({listed([names[j] for j in own])})"
        for how, own in kinds.items()
        if own.size
    ]
    worst = latents[kept.argmin()]
    note = (
        f"Of {len(names):,} features, these are missing and were integrated out: "
        f"{'; '.join(which)}. Most is lost of {worst!r}, whose reliability falls from "
        f"{old.get(worst, 1.0):.2f} to {reliability[worst]:.2f}."
    )
    if kept.min() < _KEPT:
        return _doubted(model, note)
    warnings.warn(note, stacklevel=4)
    return model.with_note(note)


def _controls(model: Model, assigned: Assignments, usable: np.ndarray) -> list[np.ndarray]:
    """Return the control's rows, and then more: all whose interventions are known to be idle."""
    q_value = model.summary.q_value if model.summary else 1.0 * (model.structure.targets < 0)
    idle = {label for label, q in zip(model.labels[1:], q_value, strict=True) if q >= LEVEL}
    others = assigned.doses @ np.array([name not in idle for name in assigned.names], float)
    free = usable & (others == 0) & (assigned.declared | (assigned.counts.max() > 1))
    return [np.flatnonzero(usable & (assigned.counts == 0)), np.flatnonzero(free)]


def _centre(model: Model) -> np.ndarray:
    """Return (inputs,): the mean of the control at the fit, as the networks saw it."""
    if model.extent and model.extent.centre is not None:
        return model.extent.centre
    model.check_decodes("adapt, as it was stored by an earlier release")
    h = draw(model, np.random.default_rng(0), 4 * _PROBED_ROWS, treatment_of(model, []))
    return model.network.decode(model.params, h).mean(0).ravel()


def _with_batches(model: Model, source: Source, frame: Any, choices: list[np.ndarray]) -> Model:
    """Learn what sets the new batches' controls off from the fit's, and set `source.design`."""
    old = model.adjustment or Adjustment.none(int(np.prod(model.observation.shape)))
    n = source.shape[0]
    if old.covariates.columns:
        covariates, known = old.covariates.with_levels_of(frame, n)
    else:
        covariates = Covariates.fit(frame, n) or old.covariates
        known = np.zeros(len(covariates.owners), bool)
    coefficients = np.zeros((len(known), len(old.offset)), np.float32)
    coefficients[known], source.design = old.coefficients, covariates.design(frame, n)
    adjustment = replace(old, covariates=covariates, coefficients=coefficients)
    terms = source.design[:, np.flatnonzero(~known)]
    names: list[tuple[Any, Any]] = list(covariates.levels(~known))
    # Without a covariate to name it, the new data is one batch.
    if whole := not any("levels" in column for column in covariates.columns):
        terms, names = sparse.hstack([terms, np.ones((n, 1))], format="csr"), [*names, (None, None)]
    if not names:
        return model
    counts = [
        np.where([level is None for _, level in names], len(c), terms[c].sum(0)) for c in choices
    ]
    control, count = next(
        ((c, own) for c, own in zip(choices, counts, strict=True) if own.min() >= 3 * MIN_ROWS),
        (choices[-1], counts[-1]),
    )
    if count.min() < FEWEST_ROWS:
        name, level = names[count.argmin()]
        where = "The new data" if level is None else f"The new batch {level!r} of {name!r}"
        raise ValueError(
            f"{where} has {count.min():.0f} control rows. What sets it off from the fit is learned "
            f"from those, so it needs {FEWEST_ROWS}, and better hundreds. The control is "
            f"{listed(model.controls)}."
        )
    control, centre, products = drawn(control, _MOST_CONTROLS), _centre(model), 0.0
    for at, x in adjusted(source, model.observation, adjustment, control):
        products = products + terms[at].T @ (x.reshape(len(at), -1) - centre)
    gram = (terms[control].T @ terms[control]).toarray()
    slopes = (np.linalg.pinv(gram, rcond=1e-9, hermitian=True) @ products * old.scale).astype("f4")
    coefficients[~known] = slopes[: (~known).sum()]
    adjustment = replace(adjustment, offset=old.offset + slopes[-1] * whole)
    levels = [level for _, level in names if level is not None]
    return replace(model, adjustment=adjustment).with_note(
        f"Adapted to {listed(levels) if levels else 'a new batch'}, from as few as "
        f"{count.min():,.0f} control rows a batch. Its latents may all be off by about "
        f"{count.min() ** -0.5:.2f} standard deviations."
    )


def _known(model: Model) -> set[Label]:
    labels = model.labels[1:]
    return {*labels, *(part for one in labels for part in split_label(one, model.separator, ()))}


def _with_labels(model: Model, source: Source, assigned: Assignments, rows: np.ndarray) -> Model:
    """Score the interventions that the model does not know against its latents."""
    known, (enough, _, rare) = _known(model), assigned.with_enough_rows(rows)
    new = [name for name in enough.names if name not in known]
    aside = {name: size for name, size in rare.items() if name not in known and size}
    aside = {
        name: size
        for name, size in (model.diagnostics.set_aside | aside).items()
        if name not in new
    }
    model = replace(model, diagnostics=replace(model.diagnostics, set_aside=aside))
    if not new:
        return model
    feed = Feed(source, model.observation, model.adjustment, [rows], [rows[:0]], None)
    found = screen(feed, assigned, rows)
    is_new = np.array([name not in known for name in found.assigned.names])
    scored = score(model, feed, found, is_new)
    own = summary_of(model, scored, found, found.p_values)
    result = extended(model, model.labels[1:] + new, scored, own, False)
    result = replace(
        result, doses=[*model.doses, *(one for one in found.doses if one.label in new)]
    )
    if model.changes:
        more = given_others(model, source, found, own._replace(q_value=own.q_value + ~is_new))
        if model.missing:
            # Nothing is known of these but what the model expects.
            more.error[:, model.missing.lost] = 1e3 * model.changes.unit[model.missing.lost]
        places = {n: e for e, n in enumerate([*model.labels[1:], *found.assigned.names])}
        places |= {n: e for e, n in enumerate(model.labels[1:])}
        order = np.array([places[label] for label in result.labels[1:]])
        result = replace(result, changes=model.changes.then(more).take(order))
    acts, placed = is_new & found.acts, scored.targets >= 0
    note = f"New interventions with an effect: {acts.sum():,} of {len(new):,}."
    if astray := [scored.labels[e] for e in np.flatnonzero(acts & ~placed)]:
        note += (
            f" That of {listed(astray)} lies along none of the latents. Fit anew to give it one."
        )
    return result.with_note(note)


def _usable(model: Model, source: Source) -> tuple[Model, np.ndarray]:
    """Move the fences out by what the new rows differ. Also return (rows,): true within them."""
    if (fences := model.fences) is None:
        return model, np.ones(source.shape[0], bool)
    some = np.concatenate(list(source.blocks(drawn(np.arange(source.shape[0]), _PROBED_ROWS))))
    fences = replace(fences, reach=fences.reach + np.abs(np.median(fences.deviations(some), 0)))
    wild = np.concatenate([fences.wild(block).any(1) for block in source.blocks()])
    return replace(model, fences=fences), ~wild


def adapt(model: Model, given: Given, absent: Any = (), scores: bool = True) -> Model:
    """Return what `CausalRepresentation.adapt` does.

    Args:
        absent: The places of features that the caller has left out of X.
        scores: Whether new labels are scored.
    """
    if model.architecture.raw_shape:
        raise ValueError(
            "A Pretrained encoder gets the rows as they are, so no batch can be removed from them. "
            "Fit again with the new rows, or pass the encoder's output as X."
        )
    given, absent = given.with_keys(model.keys), np.array(absent, int)
    try:
        source = given.source(None) if absent.size else model.rows(given)
    except MissingColumns as error:
        absent = np.array(error.places)
        source = given.source(
            [name for j, name in enumerate(model.features or ()) if j not in error.places]
        )
    if (env := given.labels()) is None:
        raise ValueError(
            "adapt learns from the new control rows, so it needs their labels: pass env=."
        )
    assigned = model.assignments(env, source.shape[0])
    model = _with_features(model, source, absent, int((assigned.counts == 0).sum()))
    model, usable = _usable(model, source := model.widened(source))
    model = _with_batches(model, source, given.frame(), _controls(model, assigned, usable))
    model = _with_labels(model, source, assigned, np.flatnonzero(usable)) if scores else model
    return replace(model, keys=given.keys() or model.keys)
