"""Are there enough rows for this many latents?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import Case, Finding, measured

_DOUBT, _FAILURE = 0.04, 0.25


def check(case: Case) -> Iterator[Finding]:
    found = case.evidence
    own = found.rows[1:] if found.latent_rows is None else found.latent_rows
    rows = float(own[found.active].min())
    yield measured(
        "sampling_error",
        (case.d + 1) / rows,
        (_DOUBT, _FAILURE),
        f"The interventions on one latent have only {rows:.0f} rows, which is few for {case.d} "
        f"latents. Aim for at least {(case.d + 1) / _DOUBT:.0f} on each.",
    )
