"""Do interventions without an effect leave a latent out?"""

from collections.abc import Iterator

import numpy as np

from crl_jax.verdict.finding import DOUBTFUL, FAILED, OK, Case, Finding

_FAINT, _MOSTLY_LOST = 0.7, 0.3


def check(case: Case) -> Iterator[Finding]:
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
