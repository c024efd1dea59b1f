"""From the model of the rows that were fitted to one of all the interventions in a table."""

from dataclasses import replace

import numpy as np

from crl_jax.data.covariates import Covariates
from crl_jax.data.parts import Parts
from crl_jax.fitting.adding import with_adding
from crl_jax.fitting.changes import given_others
from crl_jax.fitting.extension import extended, score, summary_of
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.guides import guides_of
from crl_jax.fitting.task import Task
from crl_jax.model.generative import Model
from crl_jax.observations.comparison import compared_given_others
from crl_jax.verdict.finding import listed


def _without_background(task: Task, model: Model) -> tuple[Feed, Model]:
    """Leave the other interventions' effects in the rows again. They are part of the latents."""
    own = task.multiplexed
    assert own is not None
    feed, adjustment = task.feed, model.adjustment
    if not (own.mixed and adjustment):
        return task.encoder_feed, model
    covariates = own.covariates or Covariates([])
    count = len(covariates.owners)
    adjustment = replace(
        adjustment, covariates=covariates, coefficients=adjustment.coefficients[:count]
    )
    source = feed.source.with_design(feed.source.design[:, :count])
    feed = Feed(source, model.observation, adjustment, feed.train, feed.held, None)
    return feed, replace(model, adjustment=adjustment)


def completed(task: Task, fitted: Task, model: Model) -> Model:
    """Add the interventions of `task` that were not `fitted`, and measure each on all its rows."""
    own = task.multiplexed
    assert own is not None
    found, (feed, model) = own.screened, _without_background(fitted, model)
    names, hidden = found.assigned.names, model.combinations.hidden if model.combinations else []
    known = {*model.labels[1:], *hidden}
    scored = score(model, feed, found, np.array([name not in known for name in names]))
    p_values, guides = found.p_values, None
    if task.genes:
        owners = own.covariates.owners if own.covariates else []
        p_values, guides = guides_of(
            [task.genes.get(name, "") for name in names],
            model.features,
            lambda columns: compared_given_others(
                model.observation, feed.source, owners, found.regression, columns
            ),
            scored.moments,
            p_values,
        )
    summary = summary_of(model, scored, found, p_values)._replace(guides=guides)
    whole = replace(extended(model, names, scored, summary, True), doses=found.doses)
    if task.is_table and model.network.decodes:
        assert whole.summary is not None
        whole = replace(whole, changes=given_others(whole, feed.source, found, whole.summary))
        if set(names) - set(own.given.names):
            whole = with_adding(whole, Parts.of(names, found.assigned.separator, ()))
    if task.joiner:
        # A table's interventions are its columns, whichever of them often come together.
        rows = dict(zip(own.given.names, (own.given.doses != 0).sum(0), strict=True))
        columns = np.array([name in rows for name in names])
        alone = extended(model, [n for n in names if n in rows], scored, summary, True)
        assert alone.summary is not None
        summary = alone.summary._replace(rows=np.array([rows[n] for n in alone.labels[1:]]))
        changes = whole.changes and whole.changes.take(np.flatnonzero(columns))
        whole = replace(
            whole, labels=alone.labels, structure=alone.structure, summary=summary, changes=changes
        )
    assert whole.summary is not None
    unplaced = [whole.labels[e + 1] for e in np.flatnonzero(whole.summary.unplaced)]
    if unplaced := [label for label in unplaced if label not in known]:
        whole = whole.with_note(
            f"{listed(unplaced)} had an effect that no latent could be found for."
        )
    return whole.with_note(own.note(task.environments))
