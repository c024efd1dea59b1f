"""Does each intervention change one mechanism only?"""

from collections.abc import Iterator

import numpy as np

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding, measured

_DOUBT, _FAILURE = 0.01, 0.25


def check(case: Case) -> Iterator[Finding]:
    found = case.evidence
    misfit, excess = found.typical(found.misfit), found.misfit - found.chance
    allowance = found.allowance + found.estimation
    worst = case.name(excess >= np.sort(excess)[-3:][0])
    fault = "do not each change one mechanism only"
    if case.hits is not None and case.hits.sum(1).max() > 1:
        fault = "change more than their targets' mechanisms"
    # Where most environments misfit, to drop the worst would only leave the next.
    remedy = "Drop them" if np.median(excess) < _DOUBT + found.estimation else "Pass any batches"
    yield measured(
        "mechanism_misfit",
        misfit,
        (_DOUBT + allowance, _FAILURE + allowance),
        f"On held-out rows the interventions {fault} (misfit "
        f"{misfit:.3f}), least of all {worst}. They may have further targets or a batch effect, or "
        f"the network may be overfitted. {remedy}, or add rows.",
        claim="targets",
    )
    if misfit <= _DOUBT + allowance and found.reconstruction is not None and found.stands_out.any():
        yield Finding(
            DOUBTFUL,
            f"On held-out rows the model fits {case.name(found.stands_out)} far worse than the "
            "other interventions. They may have targets that were not found, or a batch effect.",
            claim="targets",
        )
