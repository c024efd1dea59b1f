"""What the estimator would make of a `TracedFit`: keep it, train it on, or look for another."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crl_jax.analysis import activity, effects
from crl_jax.discover.read_out import ReadOut
from crl_jax.discover.structure import Structure
from crl_jax.fitting.factoring import LITTLE_NOISE, noise_share_of, probed_rows
from crl_jax.fitting.symptoms import changes_more
from crl_jax.fitting.traced import Measured, TracedFit
from crl_jax.model.summary import name_latents
from crl_jax.verdict.diagnostics import Diagnostics
from crl_jax.verdict.evidence import AllRows, Evidence
from crl_jax.verdict.finding import Case, ControlCheck
from crl_jax.verdict.judge import judge
from crl_jax.verdict.measures import drift, fold, reliability, spared, uncut, unexplained
from crl_jax.verdict.measures.departures import find_departures
from crl_jax.verdict.measures.undecided import backward, wrong_entries

# In standard deviations, as `Fences` has it for a column whose tail is a little longer than a
# Gaussian's. Copied columns correlate by more than the second.
_NEAREST_FENCE, _COPIES = 12.0, 1 - 1e-5


class Outcome(NamedTuple):
    """With `diagnostics` the fit is final. If not, it may only lack steps where it is `suspect`."""

    diagnostics: Diagnostics | None = None
    suspect: bool = False


def takes_rows(measured: Measured) -> bool:
    """Tell whether the estimator would train on the very same rows: no value wild or copied."""
    farthest, cov, _ = measured.rows
    copies = np.triu(cov**2 > _COPIES * np.outer(cov.diagonal(), cov.diagonal()), 1)
    return bool(farthest < _NEAREST_FENCE and not copies.any())


def _seems_noisy(fit: TracedFit, cov: np.ndarray) -> bool:
    rows = probed_rows(np.arange(fit.environments * fit.n), len(cov))
    return len(cov) > 2 and noise_share_of(cov, len(rows)) >= LITTLE_NOISE


def _evidence(fit: TracedFit, measured: Measured, found: Structure) -> Evidence:
    signal = fit.reading(measured.whole).with_signal(measured.signal).signal_of(found.unmixing)
    return Evidence(
        rows=measured.whole.size,
        held_rows=np.full(fit.environments, float(fit.held)),
        active=np.ones(found.d, bool),
        blurred=found.crosstalk.blurred,
        separation=measured.separation,
        covariance_change=found.covariance_change,
        misfit=measured.misfit,
        non_gaussianity=measured.non_gaussianity,
        dimensions=found.d,
        reconstruction=float(measured.reconstruction),
        missing_dimensions=0,
        reliability=float(reliability.measure(measured.jitter, signal).mean()),
        boundary=measured.boundary,
    )


def _all_rows(fit: TracedFit, measured: Measured, found: Structure) -> AllRows:
    edges, hits = found.adjacency != 0, found.target_matrix
    large = measured.reconstruction >= 2 * unexplained.DOUBT
    closer = AllRows(
        largest=measured.largest,
        drift=drift.of_sums(*measured.drift, np.pad(hits, ((1, 0), (0, 0))), edges),
        unexplained=float(measured.unexplained) if large else None,
        skew=measured.skew,
    )
    if found.identified != "graph":
        return closer
    rows = np.full(fit.environments, len(range(0, fit.n, -(-fit.n // spared.MOST_ROWS))))
    return closer._replace(
        undecided=wrong_entries(found) if fit.edge_threshold is None else None,
        backward=backward(found, 1),
        uncut=uncut.measure(measured.variances, rows, hits, edges),
    )


def outcome_of(fit: TracedFit, measured: Measured, named_control: bool, trains: bool) -> Outcome:
    """Judge a fit whose rows the estimator takes. In any doubt of its choice, leave it to it.

    Args:
        trains: The user set something of the training, so no linear map takes its place.
    """
    hits, d = measured.found.interventions.hits, fit.environments - 1
    # The tests before training can only lower a p-value, but cost it a factor of 2.
    clear = effects.certain(2 * activity.p_values(measured.distances, None)).all()
    sized = (hits.sum(0) == 1).all() and not measured.missing
    if not (clear and sized and (measured.rows.bent or trains)) or _seems_noisy(
        fit, measured.rows.cov
    ):
        return Outcome()
    found = ReadOut(fit.reading(measured.seen), wide=False).structure(measured.found)
    evidence = _evidence(fit, measured, found)
    if evidence.suspect:
        return Outcome(suspect=True)
    wider = changes_more(evidence, measured.largest)
    wider = wider or find_departures(measured.departures, found).exceed()
    abrupt = measured.boundary and measured.boundary.depth < fold.ABRUPT
    if wider or abrupt or found.identified == "span":
        return Outcome()
    case = Case(
        evidence=replace(evidence, all_rows=_all_rows(fit, measured, found)),
        labels=range(d + 1),
        d=d,
        identified=found.identified,
        intervention=fit.intervention,
        names=name_latents(range(1, d + 1), found.targets, d),
        hits=found.hits,
        pooled=[0],
        control=ControlCheck(assumed=not named_control),
        control_rows=fit.n,
        responding=np.ones(d),
        worth=np.ones(d + 1),
        edges=found.adjacency != 0,
    )
    diagnostics = judge(case)
    # After a failure the estimator may turn to a factor model.
    return Outcome(None if diagnostics.verdict == "failed" else diagnostics)
