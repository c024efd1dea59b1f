"""From every check's findings to one verdict. To add a check, write its file and list it here."""

from crl_jax.verdict.checks import (
    agreement,
    bad_optimum,
    caveat,
    idle,
    leaks,
    misfit,
    missing_dimensions,
    no_effect,
    non_gaussianity,
    overlap,
    pure_shifts,
    reliability,
    sampling_error,
    separation,
)
from crl_jax.verdict.diagnostics import Diagnostics
from crl_jax.verdict.finding import OK, Case

# Reasons of one grade are given in this order.
OF_THE_DATA = (leaks, no_effect)
# These mean nothing unless some intervention has an effect.
OF_THE_FIT = (
    misfit,
    non_gaussianity,
    sampling_error,
    separation,
    reliability,
    missing_dimensions,
    agreement,
    caveat,
    overlap,
    pure_shifts,
    idle,
    bad_optimum,
)

_ASSUMPTION = {
    "perfect": "This verdict assumes perfect interventions: each cuts one latent off from its "
    "causes. The data cannot confirm that.",
    "imperfect": "This verdict assumes imperfect interventions. They identify the latent space, "
    "the targets and the ancestral order: an edge means 'is an ancestor of', and each latent may "
    "be mixed with its ancestors.",
}


def judge(case: Case) -> Diagnostics:
    """Run every check. The worst finding decides."""
    modules = OF_THE_DATA + (OF_THE_FIT if case.evidence.active.any() else ())
    findings = [finding for module in modules for finding in module.check(case)]
    if any(finding.grade > OK and not finding.last_resort for finding in findings):
        findings = [finding for finding in findings if not finding.last_resort]
    grade = max((finding.grade for finding in findings), default=OK)
    ranked = sorted(findings, key=lambda finding: -finding.grade)
    reasons = [finding.reason for finding in ranked if finding.reason]
    if grade == OK:
        reasons.insert(0, "Every held-out check passed.")
    return Diagnostics(
        verdict=("ok", "doubtful", "failed")[grade],
        reasons=[*reasons, _ASSUMPTION[case.intervention]],
        identified=case.identified,
        intervention=case.intervention,
        checks={name: float(v) for finding in findings for name, v in finding.values.items()},
    )
