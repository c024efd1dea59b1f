"""Are there enough rows for this many latents?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import Case, Finding, measured

_DOUBT, _FAILURE = 0.04, 0.25


def check(case: Case) -> Iterator[Finding]:
    rows = float(case.evidence.rows[1:][case.evidence.active].min())
    yield measured(
        "sampling_error",
        (case.d + 1) / rows,
        (_DOUBT, _FAILURE),
        f"An intervention has only {rows:.0f} rows, which is few for {case.d} latents. Aim for at "
        f"least {(case.d + 1) / _DOUBT:.0f} in each.",
    )
