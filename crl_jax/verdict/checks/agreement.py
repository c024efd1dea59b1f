"""Do restarts find the same latents?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding, measured

_DOUBT, _FAILURE = 0.95, 0.7


def check(case: Case) -> Iterator[Finding]:
    if case.agreements:
        closest = max(case.agreements)
        yield measured(
            "restart_agreement",
            closest,
            (_DOUBT, _FAILURE),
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
