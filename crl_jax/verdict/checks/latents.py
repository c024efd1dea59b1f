"""Checks of the claim `latents`: are each row's values right?"""

from collections.abc import Iterator

import numpy as np

from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding, listed, measured
from crl_jax.verdict.measures import skew

_SAMPLING_DOUBT, _SAMPLING_FAILURE = 0.04, 0.25
_NEGENTROPY_DOUBT, _NEGENTROPY_FAILURE = 0.02, 0.2
_RELIABILITY_DOUBT, _RELIABILITY_FAILURE = 0.95, 0.7
# Where the model knows of the noise, that invents no edges, so a weaker latent may pass.
_KNOWN_NOISE, _BENT = 0.9, 0.15
_AGREEMENT_DOUBT, _AGREEMENT_FAILURE = 0.95, 0.7
# A repair only costs time, so it takes less of a misfit than a doubt does.
_MARGIN = 0.003


def sampling_error(case: Case) -> Iterator[Finding]:
    """Are there enough rows for this many latents?"""
    found = case.evidence
    own = found.rows[1:] if found.latent_rows is None else found.latent_rows
    rows = float(own[found.active].min())
    yield measured(
        "sampling_error",
        (case.d + 1) / rows,
        (_SAMPLING_DOUBT, _SAMPLING_FAILURE),
        f"The interventions on one latent have only {rows:.0f} rows, which is few for {case.d} "
        f"latents. Aim for at least {(case.d + 1) / _SAMPLING_DOUBT:.0f} on each.",
    )


def non_gaussianity(case: Case) -> Iterator[Finding]:
    """Are the latents Gaussian within each environment?"""
    found = case.evidence
    nats = found.typical(found.non_gaussianity)
    yield measured(
        "non_gaussianity",
        nats,
        (_NEGENTROPY_DOUBT + found.allowance, _NEGENTROPY_FAILURE + found.allowance),
        f"The latents are not Gaussian within environments (negentropy {nats:.3f}), as the method "
        "assumes. Look at their distributions, normalise skewed features, and split mixed "
        "populations.",
    )


def joint_skew(case: Case[Evidence]) -> Iterator[Finding]:
    """Are the noise terms skewed, alone or together?"""
    if (closer := case.evidence.all_rows) is None or closer.skew is None:
        return
    yield measured(
        "joint_skew",
        skew.ratio(case),
        (1, np.inf),
        f"The noise terms are not quite Gaussian and independent (skew of {closer.skew.value:.3f} "
        "nats per latent), so the latents may be bent. The mixing may lose a latent's sign, a "
        "latent's spread may depend on its causes, or the fit is a bad optimum. Compare restarts.",
    )


def of_factors(case: Case, each: np.ndarray) -> Iterator[Finding]:
    """Judge the latents of a noisy table, whose reliabilities are `each` (d,)."""
    weak = [case.names[j] for j in np.argsort(each)[: (each < _KNOWN_NOISE).sum()]]
    reason = (
        f"Measurement noise is a large part of the latents {listed(weak)} (reliability down to "
        f"{each.min():.2f}). Trust their means over groups more than a single row's value, or "
        "measure more deeply."
    )
    figures = {"reliability": each.mean()}
    yield Finding(DOUBTFUL, reason, figures) if weak else Finding(OK, None, figures)
    yield measured(
        "bent_share",
        case.evidence.bent,
        (_BENT, np.inf),
        f"The features depend on the latents through strong curves ({case.evidence.bent:.0%} of "
        "the signal), which this model follows only roughly. One latent may appear as two.",
        claim="targets",
    )


def measurement_noise(case: Case) -> Iterator[Finding]:
    """Does measurement noise leak into the latents?"""
    if (each := case.evidence.through_noise) is not None:
        yield from of_factors(case, each)
    elif (reliability := case.evidence.reliability) is not None:
        yield measured(
            "reliability",
            reliability,
            (_RELIABILITY_DOUBT, _RELIABILITY_FAILURE),
            f"Measurement noise leaks into the latents (reliability {reliability:.2f}), which also "
            "invents edges. Measure more features, or cleaner ones.",
        )


def missing_dimensions(case: Case) -> Iterator[Finding]:
    """Does the representation have room for all that varies?"""
    if case.evidence.reconstruction is not None:
        missing = case.evidence.missing_dimensions
        yield measured(
            "missing_dimensions",
            missing,
            (0.5, np.inf),
            f"The data varies in about {missing} more directions than the model has latents for, "
            "and they may be mixed into them. Raise n_context.",
        )


def agreement(case: Case) -> Iterator[Finding]:
    """Do restarts find the same latents?"""
    if case.agreements:
        closest = max(case.agreements)
        yield measured(
            "restart_agreement",
            closest,
            (_AGREEMENT_DOUBT, _AGREEMENT_FAILURE),
            f"Restarts disagree on the latents (MCC {closest:.2f} between them), so the data does "
            "not pin them down. Add rows, or train for more steps.",
        )
    if case.diverged:
        said = f"{case.diverged} of {1 + len(case.agreements) + case.diverged} restarts diverged"
        values: dict[str, float] = {"diverged_restarts": case.diverged}
        if case.agreements:
            yield Finding(OK, f"{said}. Only the others were compared.", values)
        else:
            reason = f"{said}, so none agrees with this one. Lower the learning rate."
            yield Finding(DOUBTFUL, reason, {"restart_agreement": 0.0} | values)


def caveat(case: Case) -> Iterator[Finding]:
    """Can this method identify anything?"""
    if case.caveat:
        yield Finding(DOUBTFUL, case.caveat)


def twins(case: Case) -> Iterator[Finding]:
    """Does the design tell every two latents apart?"""
    if case.hits is None:
        return
    columns, which = np.unique(case.hits.T, axis=0, return_inverse=True)
    for number, column in enumerate(columns):
        names = [case.names[j] for j in np.flatnonzero(which == number).tolist()]
        if len(names) > 1 and column.any():
            more = "one of them" if len(names) == 2 else "each of them but one, in turn,"
            yield Finding(
                DOUBTFUL,
                f"The design cannot tell apart the latents {listed(names)}: they are only ever hit "
                f"together, by {case.name(column)}. They may be mixtures of each other, and so "
                f"may their edges. Add an intervention that hits {more} and spares the rest.",
            )


def clamped(case: Case) -> Iterator[Finding]:
    """Does an intervention hold its latent at a constant?"""
    if (clamped := case.evidence.clamped) is not None and clamped.any():
        yield Finding(
            DOUBTFUL,
            f"These are do-interventions, which hold a latent at a constant: {case.name(clamped)}. "
            "They were fitted as such. The data fix where each latent has that value, but not its "
            "other values, which rest on the mixing being smooth. To identify them, let the "
            "latent vary under its intervention.",
        )


def bad_optimum(case: Case) -> Iterator[Finding]:
    """Does the fit still look folded after its repairs?"""
    found = case.evidence
    if found.reconstruction is not None and found.total_misfit > found.usual_misfit + _MARGIN:
        yield Finding(
            DOUBTFUL,
            f"Held-out rows fit the model less well than they do after a sound fit "
            f"({found.total_misfit:.3f} nats per dimension, against {found.usual_misfit:.3f} at "
            "most). Training may have stopped in a bad optimum, or the latents may not be quite "
            "Gaussian. Compare several restarts, or add rows.",
            last_resort=True,
        )


def unproved(case: Case) -> Iterator[Finding]:
    """Does a theorem cover the model that was chosen?"""
    if wider := case.evidence.wider:
        yield Finding(
            OK,
            f"The model has {' and '.join(wider)}, so it is wider than the paper's, and no theorem "
            "says that this design identifies it. This verdict rests on checks that were measured "
            "on simulations of such models.",
        )
