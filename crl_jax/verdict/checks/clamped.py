"""Does an intervention hold its latent at a constant?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    if (clamped := case.evidence.clamped) is not None and clamped.any():
        yield Finding(
            DOUBTFUL,
            f"These are do-interventions, which hold a latent at a constant: {case.name(clamped)}. "
            "They were fitted as such. The data fix where each latent has that value, but not its "
            "other values, which rest on the mixing being smooth. To identify them, let the "
            "latent vary under its intervention.",
        )
