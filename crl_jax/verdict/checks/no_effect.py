"""Does any intervention do anything?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import FAILED, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    if not case.evidence.active.any():
        yield Finding(
            FAILED,
            "No intervention could be told from the control, so the latents mean nothing. Check "
            "the labels, add rows, or intervene more strongly.",
            claim="targets",
        )
