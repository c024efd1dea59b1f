"""From rows that carry several interventions to the environments that the model is fitted on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from crl_jax.analysis.regression import MOST_CHOSEN
from crl_jax.data.assignments import Assignments, dealt, rows_by_column
from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import MIN_ROWS, Environments, Label, grouped
from crl_jax.data.labelling import Labelling
from crl_jax.data.parts import split_label
from crl_jax.data.source import Source
from crl_jax.data.within import codes_of
from crl_jax.fitting.controls import check_pool
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.screening import Screened, screen
from crl_jax.verdict.finding import ControlCheck

# A row shows one intervention alone if the others, and what its dose lacks, amount to less.
_STRAY = 0.3
# Such rows suffice from these numbers on, or from half of an intervention's.
_ENOUGH, _ENOUGH_CONTROLS, _AMPLE_CONTROLS = 60, 300, 1000
# The share of those that act for which they must, and otherwise the control's share of all rows.
_MOST, _CONTROL_SHARE = 0.75, 0.1
OPEN = (
    "Every row carries interventions that act, and as many, so nothing shows the features without "
    "any. Effects are relative to the mean intervention. Add controls, or name the guides that do "
    "nothing with control=."
)


@dataclass(frozen=True)
class Multiplexed:
    """How a fit treats rows with several interventions.

    Attributes:
        given: As the user gave them. In `screened`, combinations may be interventions of their own.
        mixed: Too few rows show one that acts alone, so the others are taken out as covariates.
        covariates: The user's own, if there are any.
    """

    given: Assignments
    screened: Screened
    mixed: bool
    covariates: Covariates | None

    def design(self, whole: Any) -> Any:
        """Return the columns of the user's covariates, from those of a task."""
        return whole[:, : len(self.covariates.owners)] if self.covariates else None

    def p_values(self, labels: list[Label]) -> np.ndarray | None:
        """Return those of `labels`, as they must be to give the same rates among themselves."""
        found = dict(zip(self.screened.assigned.names, self.screened.p_values, strict=True))
        if not found.keys() >= set(labels):
            return None
        return np.minimum([found[label] * len(found) / len(labels) for label in labels], 1)

    def note(self, fitted: Environments) -> str:
        given, found = self.given, self.screened
        used = (
            "Few rows carry only one that acts, so the latents were fitted with the mean effects "
            "of the others taken out."
            if self.mixed
            else f"The latents were fitted on the {fitted.sizes.sum():,} rows that show one of "
            "those alone, or none, or a common combination."
        )
        acts = found.acts[np.isin(np.array(found.assigned.names, str), np.array(given.names, str))]
        return (
            f"A row carries {given.counts.mean():.2g} interventions on average. Each effect is "
            f"estimated from all its rows, given the others, and {acts.sum():,} of {len(acts):,} "
            f"interventions have one. {used}"
        )


class Clean(NamedTuple):
    """The rows that carry nothing that acts, and each intervention's that carry nothing else."""

    free: np.ndarray
    alone: list[np.ndarray]
    load: np.ndarray

    @classmethod
    def of(cls, found: Screened, acts: np.ndarray) -> "Clean":
        amounts, rows = found.regression.amounts, found.regression.rows
        load, each = amounts @ acts.astype(float), amounts.tocoo()
        (row, column), own = each.coords, each.data
        keep = load[row] - own * acts[column] + 1 - own < _STRAY
        alone = sparse.csr_array((own[keep], (row[keep], column[keep])), amounts.shape)
        free = rows[load[rows] == 0]
        declared = free[found.assigned.declared[free]]
        enough = len(declared) >= min(_AMPLE_CONTROLS, len(free) / 2)
        return cls(declared if enough else free, rows_by_column(alone), load)

    def least(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return the `free` rows, or else so many of `rows` with the least that acts."""
        ranked = np.random.default_rng(0).permutation(rows)
        ranked = ranked[np.argsort(self.load[ranked], kind="stable")]
        return self.free if len(self.free) >= count else np.sort(ranked[:count])


def lay_out(found: Screened) -> tuple[Environments, Any]:
    """Return the environments of those that act. Where they are mixed, also the others' amounts."""
    assigned, regression, acts = found.assigned, found.regression, found.acts
    acts[found.p_values.argmin()] = True
    rows, names = regression.rows, assigned.names
    # A combination is compared with its parts, whether they act or not.
    texts = np.array(names, str)
    for name in names:
        if (parts := split_label(name, assigned.separator, ()))[1:] and np.isin(parts, texts).all():
            acts |= np.isin(texts, [name, *parts])
    clean, background = Clean.of(found, acts), None
    sizes, total = np.array([len(own) for own in clean.alone]), (regression.amounts != 0).sum(0)
    enough = sizes >= np.minimum(total / 2, _ENOUGH).clip(MIN_ROWS)
    fewest = max(min(_ENOUGH_CONTROLS, len(rows) / 50), MIN_ROWS)
    # A small control is no reason to mix, where nothing is left to add to it.
    fewest = MIN_ROWS if assigned.counts.max() == 1 else fewest
    control, groups = clean.free, clean.alone
    if len(control) < fewest or enough[acts].mean() < _MOST:
        control = clean.least(rows, max(int(_CONTROL_SHARE * len(rows)), MIN_ROWS))
        amounts = regression.amounts @ sparse.diags_array(1.0 * acts)
        amounts.eliminate_zeros()
        groups = dealt(amounts, np.setdiff1d(rows, control))
        lead = codes_of(groups, len(clean.load))
        at = np.flatnonzero(lead >= 0)
        own = sparse.csr_array((np.ones(len(at)), (at, lead[at])), amounts.shape)
        clearest = np.sort(np.argsort(found.p_values + ~acts)[: min(acts.sum(), MOST_CHOSEN)])
        background = (amounts - own)[:, clearest]
    kept = {names[e]: groups[e] for e in np.flatnonzero(acts).tolist()}
    controls = assigned.of_controls(control)
    return replace(grouped(kept | controls, list(controls)), aside=found.aside), background


def with_background(
    source: Source, covariates: Covariates | None, background: Any
) -> tuple[Source, Covariates]:
    """Add the amounts `background` (rows, some) of other interventions to the covariates."""
    others = [{"name": f"\0{j}", "mean": 0.0, "scale": 1.0} for j in range(background.shape[1])]
    design = sparse.hstack([source.design, background]) if covariates else background
    known = covariates.columns if covariates else []
    return source.with_design(design.tocsr()), Covariates(known + others)


def _screened(feed: Feed, given: Assignments, rows: np.ndarray) -> Screened:
    """Test the interventions, and then by themselves the common combinations of those that act."""
    found = screen(feed, given, rows)
    acting = set(compress(found.assigned.names, found.acts))
    common = [key for key in given.derived if acting >= {given.names[j] for j in key}]
    return screen(feed, given.with_columns(common), rows) if common else found


def _as_listed(listed: Environments | None, found: Screened) -> Environments | None:
    """Return the `listed` combinations, if one that acts was seen in no other way."""
    if listed is None or set(listed.labels) >= set(compress(found.assigned.names, found.acts)):
        return None
    kept = [np.intersect1d(own, found.regression.rows) for own in listed.rows]
    small = compress(listed.labels, [len(own) < MIN_ROWS for own in kept])
    return replace(listed.with_rows(kept).without(set(small)), aside=found.aside)


def arrange(
    reading: Labelling,
    usable: Environments,
    feed_of: Callable[..., Feed],
    covariates: Covariates | None,
) -> tuple[Multiplexed, Environments, Feed, ControlCheck]:
    """Test the interventions in the `usable` rows, and lay out the environments to fit.

    Args:
        feed_of: From environments, and any amounts of other interventions, to their feed.
    """
    rows, first = np.sort(np.concatenate(usable.rows)), feed_of(usable)

    def laid_out(given: Assignments, listed: Any) -> tuple[Multiplexed, Environments, Feed]:
        whole = _as_listed(listed, found := _screened(first, given, rows))
        environments, background = (whole, None) if whole else lay_out(found)
        own = Multiplexed(given, found, background is not None, covariates)
        return own, environments, feed_of(environments, background)

    given = reading.assigned
    assert given is not None
    # Only networks can take a part that was never seen alone from its combinations.
    listed = None if first.observation.normalize == "counts" else reading.listed
    own, environments, feed = laid_out(given, listed)
    named = {name: some for name, some in environments.controls.items() if name in given.controls}
    if (checked := check_pool(feed, replace(environments, controls=named))).unlike:
        own, environments, feed = laid_out(given.unpooled(checked.unlike), None)
    return own, environments, feed, checked
