"""From every check's findings to one verdict. To add a check, write it and list it here."""

from crl_jax.verdict.checks import effects, graph, latents, targets
from crl_jax.verdict.diagnostics import CLAIMS, Diagnostics
from crl_jax.verdict.evidence import NoisyEvidence
from crl_jax.verdict.finding import FAILED, OK, Case

# Reasons of one grade are given in this order.
OF_THE_DATA = (
    effects.duplicates,
    effects.outliers,
    targets.few_controls,
    effects.leaks,
    effects.confounding,
    effects.dependent_rows,
    targets.no_effect,
    effects.set_aside,
    graph.known_edges,
    effects.responders,
    targets.guides,
    effects.control,
)
# These mean nothing unless some intervention has an effect.
OF_THE_FIT = (
    targets.lost_sign,
    latents.sampling_error,
    targets.decoder_error,
    targets.misfit,
    targets.spared_mechanisms,
    graph.loops,
    graph.edge_drift,
    latents.non_gaussianity,
    latents.joint_skew,
    targets.separation,
    latents.measurement_noise,
    latents.missing_dimensions,
    latents.agreement,
    latents.caveat,
    targets.overlap,
    targets.sharing,
    latents.twins,
    latents.clamped,
    graph.pure_shifts,
    graph.uncut,
    targets.idle,
    graph.undecided_edges,
    latents.bad_optimum,
    latents.unproved,
    graph.shifts,
    graph.context,
)
# In their place, for latents that covariances give no graph of.
OF_PROGRAMMES = (targets.programmes, targets.lone_features, graph.shifts, graph.context)
_GRADES = ("ok", "doubtful", "failed")

_ASSUMPTION = {
    "perfect": "This verdict assumes perfect interventions: each cuts one latent off from its "
    "causes. The data cannot confirm that.",
    "imperfect": "This verdict assumes imperfect interventions. They identify the latent space, "
    "the targets and the ancestral order: an edge means 'is an ancestor of', and each latent may "
    "be mixed with its ancestors.",
    "shifts": "This verdict assumes that each latent has few features of its own, and shares few "
    "of them with others by chance. A cause's shift then contains its effect's. An edge may pass "
    "through steps that were not measured.",
}


def judge(case: Case) -> Diagnostics:
    """Run every check. The worst finding decides, for each claim and for the whole."""
    own = OF_PROGRAMMES if isinstance(case.evidence, NoisyEvidence) else OF_THE_FIT
    checks = OF_THE_DATA + (own if case.evidence.active.any() else ())
    findings = [finding for check in checks for finding in check(case)]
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
        reasons=[*reasons, _ASSUMPTION["shifts" if case.shifts.decides else case.intervention]],
        identified="span" if claims["graph"] == FAILED else case.identified,
        intervention=case.intervention,
        checks={name: float(v) for finding in findings for name, v in finding.values.items()},
        claims={claim: _GRADES[grade] for claim, grade in claims.items()},
        set_aside=dict(case.aside),
        outliers=case.anomalies.outliers,
    )
