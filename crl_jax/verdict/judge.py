"""From every check's findings to one verdict. To add a check, write its file and list it here."""

from crl_jax.verdict.checks import (
    agreement,
    bad_optimum,
    caveat,
    clamped,
    confounding,
    control,
    dependent_rows,
    duplicates,
    few_controls,
    fold,
    idle,
    invariance,
    joint_skew,
    known_edges,
    leaks,
    misfit,
    missing_dimensions,
    no_effect,
    non_gaussianity,
    outliers,
    overlap,
    programmes,
    pure_shifts,
    reliability,
    responders,
    sampling_error,
    separation,
    set_aside,
    strays,
    twins,
    undecided_edges,
    unexplained,
    unproved,
)
from crl_jax.verdict.diagnostics import CLAIMS, Diagnostics
from crl_jax.verdict.evidence import NoisyEvidence
from crl_jax.verdict.finding import FAILED, OK, Case

# Reasons of one grade are given in this order.
OF_THE_DATA = (
    duplicates,
    outliers,
    few_controls,
    leaks,
    confounding,
    dependent_rows,
    no_effect,
    set_aside,
    known_edges,
    responders,
    control,
)
# These mean nothing unless some intervention has an effect.
OF_THE_FIT = (
    fold,
    sampling_error,
    unexplained,
    misfit,
    strays,
    invariance,
    non_gaussianity,
    joint_skew,
    separation,
    reliability,
    missing_dimensions,
    agreement,
    caveat,
    overlap,
    twins,
    clamped,
    pure_shifts,
    idle,
    undecided_edges,
    bad_optimum,
    unproved,
)
# In their place, for latents without a graph.
OF_PROGRAMMES = (programmes,)
_GRADES = ("ok", "doubtful", "failed")

_ASSUMPTION = {
    "perfect": "This verdict assumes perfect interventions: each cuts one latent off from its "
    "causes. The data cannot confirm that.",
    "imperfect": "This verdict assumes imperfect interventions. They identify the latent space, "
    "the targets and the ancestral order: an edge means 'is an ancestor of', and each latent may "
    "be mixed with its ancestors.",
}


def judge(case: Case) -> Diagnostics:
    """Run every check. The worst finding decides, for each claim and for the whole."""
    own = OF_PROGRAMMES if isinstance(case.evidence, NoisyEvidence) else OF_THE_FIT
    modules = OF_THE_DATA + (own if case.evidence.active.any() else ())
    findings = [finding for module in modules for finding in module.check(case)]
    doubts = [finding for finding in findings if finding.grade > OK and not finding.explains]
    if not doubts:
        findings = [finding for finding in findings if not finding.explains]
    elif not all(finding.last_resort for finding in doubts):
        findings = [finding for finding in findings if not finding.last_resort]
    grade = max((finding.grade for finding in findings), default=OK)
    ranked = sorted(findings, key=lambda finding: -finding.grade)
    reasons = [finding.reason for finding in ranked if finding.reason]
    if grade == OK:
        reasons.insert(0, "Every held-out check passed.")
    claims = {
        claim: max((f.grade for f in findings if f.claim in CLAIMS[: index + 1]), default=OK)
        for index, claim in enumerate(CLAIMS)
    }
    if case.identified == "span" or any(finding.no_graph for finding in findings):
        claims["graph"] = FAILED
    return Diagnostics(
        verdict=_GRADES[grade],
        reasons=[*reasons, _ASSUMPTION[case.intervention]],
        identified="span" if claims["graph"] == FAILED else case.identified,
        intervention=case.intervention,
        checks={name: float(v) for finding in findings for name, v in finding.values.items()},
        claims={claim: _GRADES[grade] for claim, grade in claims.items()},
        set_aside=dict(case.aside),
        outliers=case.dirt.outliers,
    )
