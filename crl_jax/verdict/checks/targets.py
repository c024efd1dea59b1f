"""Checks of the claim `targets`: which interventions act, and on which latents?"""

from collections.abc import Iterator

import numpy as np

from crl_jax.analysis.grouping import ALIKE
from crl_jax.verdict.checks.latents import of_factors
from crl_jax.verdict.evidence import Evidence, NoisyEvidence
from crl_jax.verdict.finding import DOUBTFUL, FAILED, OK, Case, Finding, listed, measured
from crl_jax.verdict.measures import fold, skew, spared, unexplained

# With as many rows to a dimension, a variance along any one is known to about a quarter.
_ROWS_A_LATENT, _FEWEST_ROWS = 20, 60
_WIDEST_GAP = 0.4
# Of the depth plus the gap. Below the first a boundary is a doubt, and below the second a hint.
_BOUNDARY, _HINT = 0.96, 1.06
# Below this an end was not stretched at all.
_UNSTRETCHED = 0.6
_SHALLOW, _LOPSIDED = 0.7, 0.25
# A tail with this share of the model's own depth comes of its curves, targets or shifts.
_AS_MODELLED = 0.93
# The share of its own bound at which a joint skew bears out a hint.
_SOME_SKEW = 0.5
_MISFIT_DOUBT, _MISFIT_FAILURE = 0.01, 0.25
_SEPARATION_DOUBT, _SEPARATION_FAILURE = 0.6, 0.54
_UNEXPLAINED_FAILURE = 0.05
_FAINT, _MOSTLY_LOST = 0.7, 0.3
_CLOSE = 0.85
_LOOSE_DOUBT, _LOOSE_FAILURE = 0.1, 0.5


def no_effect(case: Case) -> Iterator[Finding]:
    """Does any intervention do anything?"""
    if not case.evidence.active.any():
        yield Finding(
            FAILED,
            "No intervention could be told from the control, so the latents mean nothing. Check "
            "the labels, add rows, or intervene more strongly.",
            claim="targets",
        )


def few_controls(case: Case) -> Iterator[Finding]:
    """Are there enough controls? Every effect, and every latent's unit, rests on them."""
    wanted = max(_ROWS_A_LATENT * (case.d + 1), _FEWEST_ROWS)
    if case.control_rows is not None and case.control_rows < wanted:
        yield Finding(
            DOUBTFUL,
            f"The control has only {case.control_rows} rows, which is few for {case.d} "
            f"latent{'s' * (case.d > 1)}. Aim for at least {wanted}, or pool several labels with "
            "control=.",
            claim="targets",
        )


def _is_doubt(case: Case, boundary: fold.Boundary, score: float) -> bool:
    # Where nearly all latents have a law of their own, one has an edge that happens to stay.
    if case.evidence.shaped > max(0.75 * case.d, 2):
        return False
    if case.evidence.through_noise is not None:
        return score < _BOUNDARY
    more_signs = case.may_hide_a_fold or skew.ratio(case) > _SOME_SKEW
    return score < (_HINT if more_signs else _BOUNDARY)


def lost_sign(case: Case) -> Iterator[Finding]:
    """Do the rows end at a boundary that no intervention moves?"""
    if (boundary := case.evidence.boundary) is None:
        return
    # An intervention can shift its rows clear of the boundary, so a gap counts only so far.
    score = boundary.depth + min(boundary.gap, _WIDEST_GAP)
    # A learned law leaves the edge of the noise as it is.
    if boundary.encoded < _UNSTRETCHED:
        score = max(score, boundary.depth + 1.5 * boundary.moved)
    yield Finding(OK, None, {"tail_depth": score})
    # Shifted environments end the pooled rows early in the model too.
    shallow = boundary.depth < _SHALLOW * min(boundary.modelled, 1)
    one_sided = shallow and boundary.opposite > boundary.depth + _LOPSIDED
    if score < _HINT and one_sided and boundary.encoded < _AS_MODELLED * boundary.modelled:
        where = (
            listed([case.names[boundary.latent]]) if boundary.latent >= 0 else "a context latent"
        )
        yield Finding(
            DOUBTFUL,
            f"Along {where}, the rows of all environments end abruptly at about one value. The "
            "mixing may lose a latent's sign, as a square or a magnitude does, or the fit is a "
            "bad optimum that folds it. Add features that tell its two sides apart.",
            claim="targets",
            explains=not _is_doubt(case, boundary, score),
        )


def decoder_error(case: Case) -> Iterator[Finding]:
    """Is what the decoder misses only noise?"""
    found = case.evidence
    if found.all_rows is not None and (share := found.all_rows.unexplained) is not None:
        # Missing latents are the other way to leave structure behind, and do less harm.
        failure = np.inf if found.missing_dimensions else _UNEXPLAINED_FAILURE
        yield measured(
            "unexplained",
            share,
            (unexplained.DOUBT, failure),
            f"The decoder misses {found.reconstruction:.0%} of the variance, and that is not all "
            "noise: neighbouring rows share it. The fit is a bad optimum, or has too few "
            "dimensions for this mixing. Train for more steps, or raise n_context.",
            claim="targets",
        )


def misfit(case: Case) -> Iterator[Finding]:
    """Does each intervention change one mechanism only?"""
    found = case.evidence
    misfit, excess = found.typical(found.misfit), found.misfit - found.chance
    allowance = found.allowance + found.estimation
    worst = case.name(excess >= np.sort(excess)[-3:][0])
    fault = "do not each change one mechanism only"
    if case.hits is not None and case.hits.sum(1).max() > 1:
        fault = "change more than their targets' mechanisms"
    # Where most environments misfit, to drop the worst would only leave the next.
    remedy = (
        "Drop them" if np.median(excess) < _MISFIT_DOUBT + found.estimation else "Pass any batches"
    )
    yield measured(
        "mechanism_misfit",
        misfit,
        (_MISFIT_DOUBT + allowance, _MISFIT_FAILURE + allowance),
        f"On held-out rows the interventions {fault} (misfit "
        f"{misfit:.3f}), least of all {worst}. They may have further targets or a batch effect, or "
        f"the network may be overfitted. {remedy}, or add rows.",
        claim="targets",
    )
    if (
        misfit <= _MISFIT_DOUBT + allowance
        and found.reconstruction is not None
        and found.stands_out.any()
    ):
        yield Finding(
            DOUBTFUL,
            f"On held-out rows the model fits {case.name(found.stands_out)} far worse than the "
            "other interventions. They may have targets that were not found, or a batch effect.",
            claim="targets",
        )


def spared_mechanisms(case: Case[Evidence]) -> Iterator[Finding]:
    """Does every mechanism stay as it is, in every environment that spares it?"""
    if (closer := case.evidence.all_rows) is None:
        return
    off = spared.ratios(case.evidence, closer.largest)
    where = case.name(off > 1)
    cause = "They may have several targets, or a batch effect. Drop them, or pass the batch."
    if off[0] > 1 or (off[1:] > 1).mean() > 0.5:
        where = "most interventions" if (off[1:] > 1).mean() > 0.5 else where
        cause = (
            "So the model suits the data badly as a whole: the fit may be a bad optimum, the "
            "features may confuse the latents, or interventions may have several targets. Compare "
            "restarts, and pass any batches."
        )
    elif np.sort(off)[-2] > off.max() / 2:
        cause = (
            "The fit may be a bad optimum, or they may have several targets. Compare restarts, "
            "and pass any batches."
        )
    yield measured(
        "stray_mechanism",
        float(off.max()),
        (1, np.inf),
        f"Under {where}, a mechanism changes that the model takes to be spared. " + cause,
        claim="targets",
    )


def separation(case: Case) -> Iterator[Finding]:
    """Are the interventions strong enough?"""
    found = case.evidence
    areas = found.separation[found.active]
    faint = case.name(found.active & (found.separation <= max(areas.min(), _SEPARATION_DOUBT)))
    yield measured(
        "separation",
        float(np.median(areas)),
        (_SEPARATION_DOUBT, _SEPARATION_FAILURE),
        f"The interventions can barely be told from the control on held-out rows (median AUC "
        f"{np.median(areas):.2f}), least of all {faint}. Use stronger ones.",
        claim="targets",
    )


def overlap(case: Case) -> Iterator[Finding]:
    """Do the features tell the latents apart?"""
    if case.evidence.blurred.any():
        yield Finding(
            DOUBTFUL,
            f"The features do not separate the latents of {case.name(case.evidence.blurred)}, or "
            "some of these act on several. Those latents are best guesses, and the edges at them "
            "cannot be identified. Add features that respond to them differently.",
            claim="targets",
            no_graph=True,
        )


def sharing(case: Case) -> Iterator[Finding]:
    """Do the interventions on one latent agree, where each could have had its own?"""
    if (closer := case.evidence.all_rows) and closer.unlike is not None and closer.unlike.any():
        yield Finding(
            DOUBTFUL,
            f"{case.name(closer.unlike)} share latents, but shift the data in different ways, and "
            "it varies in further directions. They may act on latents of their own, which the "
            "features confuse, or whose sign they lose. If you know how many there are, pass "
            "n_latents.",
            claim="targets",
        )


def idle(case: Case) -> Iterator[Finding]:
    """Do interventions without an effect leave a latent out?"""
    found = case.evidence
    if found.active.all():
        return
    idle = f"No effect was found for {case.name(~found.active)}."
    if not case.finds_targets:
        reason = f"{idle} This method gives each a latent all the same: use the hybrid."
        yield Finding(DOUBTFUL, reason, claim="targets")
    elif found.dimensions > case.d and found.through_noise is None:
        # If the few that were seen are faint, the others are most likely just out of sight.
        faint = np.median(found.separation[found.active]) < _FAINT
        lost = faint and max(found.active.mean(), case.d / found.dimensions) < _MOSTLY_LOST
        yield Finding(
            FAILED if lost else DOUBTFUL,
            f"{idle} The data varies in directions that no other intervention explains, so these "
            f"may be too weak to see in only {found.rows[1:][~found.active].max():,.0f} rows, and "
            "their latents missing from the graph. Strengthen them, add rows, or leave them out "
            "if they are meant to do nothing.",
        )
    else:
        yield Finding(OK, idle)


def programmes(case: Case[NoisyEvidence]) -> Iterator[Finding]:
    """Latents without a graph: does each intervention act along one that is well measured?"""
    found = case.evidence
    if case.shifts.decides:
        yield Finding(
            DOUBTFUL,
            f"The graph rests on the mean shifts alone, since {found.no_graph}. A latent is the "
            "change that its interventions make, less what passes through its effects.",
        )
    else:
        why = case.shifts.why_not
        why = "no latent's shift contains another's" if why is None else why
        either = f" The shifts give none either: {why}." * bool(why)
        yield Finding(
            DOUBTFUL,
            f"No graph is claimed: {found.no_graph}.{either} Each latent is instead a programme: "
            "the whole change, direct and downstream, that its interventions make.",
            no_graph=True,
        )
    placed = found.targets >= 0
    loose, astray = placed & (found.fit < _CLOSE), placed & (found.fit < ALIKE)
    yield measured(
        "loosely_placed",
        float(max(min(loose.sum() / placed.sum(), _LOOSE_FAILURE), astray.sum() / placed.sum())),
        (_LOOSE_DOUBT, _LOOSE_FAILURE),
        f"{case.name(loose)} also move the data beside the latent that each is placed on. They may "
        "have several targets. Take their latent as the nearest one, and measure more features.",
        claim="targets",
    )
    if (missed := found.certain & ~placed).any():
        yield Finding(
            DOUBTFUL,
            f"{case.name(missed)} clearly act, but along none of the latents, so some are missing. "
            "Allow more with n_latents, or measure more features.",
            claim="targets",
        )
    if (unplaced := found.active & ~placed & ~missed).any():
        yield Finding(OK, f"{case.name(unplaced)} had an effect, but too faint a one to place.")
    if not found.active.all():
        yield Finding(OK, f"No effect was found for {case.name(~found.active)}.")
    yield from of_factors(case, found.reliability)


def guides(case: Case) -> Iterator[Finding]:
    """Do the guides of each gene agree?"""
    if case.guides is None or np.isnan(agreement := case.guides[1]).all():
        return
    genes = np.array(case.guides[0])
    count, unlike = len(set(genes[np.isfinite(agreement)])), sorted(set(genes[agreement < ALIKE]))
    said = f"Of {count} gene{'s' * (count > 1)} with several guides that act, "
    if unlike:
        said += (
            f"those of {listed(list(map(str, unlike)))} shift the data in different ways. One of "
        )
        said += "them may hit another gene too."
    yield Finding(OK, said if unlike else f"{said}all have guides that agree.")


def lone_features(case: Case) -> Iterator[Finding]:
    """Is a programme more than one feature?"""
    if names := [case.names[j] for j in case.lone]:
        yield Finding(
            OK,
            f"A single feature stands out in each of {listed(names)}: "
            f"{listed(list(case.lone.values()))}. Where that is a guide's own gene, the latent is "
            "only its transcript, and no programme.",
        )
