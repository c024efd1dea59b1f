"""Do interventions without an effect leave a latent out?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    found = case.evidence
    if found.active.all():
        return
    idle = f"No effect was found for {case.name(~found.active)}."
    if not case.finds_targets:
        reason = f"{idle} This method gives each a latent all the same: use the hybrid."
        yield Finding(DOUBTFUL, reason, claim="targets")
    elif found.dimensions > case.d:
        yield Finding(
            DOUBTFUL,
            f"{idle} The data varies in directions that no other intervention explains, so these "
            "may be too weak to see, and their latents missing from the graph. Strengthen them, or "
            "leave them out if they are meant to do nothing.",
        )
    else:
        yield Finding(OK, idle)
