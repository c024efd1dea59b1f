"""Are the interventions strong enough?"""

from collections.abc import Iterator

import numpy as np

from crl_jax.verdict.finding import Case, Finding, measured

_DOUBT, _FAILURE = 0.6, 0.54


def check(case: Case) -> Iterator[Finding]:
    found = case.evidence
    areas = found.separation[found.active]
    faint = case.name(found.active & (found.separation <= max(areas.min(), _DOUBT)))
    yield measured(
        "separation",
        float(np.median(areas)),
        (_DOUBT, _FAILURE),
        f"The interventions can barely be told from the control on held-out rows (median AUC "
        f"{np.median(areas):.2f}), least of all {faint}. Use stronger ones.",
        claim="targets",
    )
