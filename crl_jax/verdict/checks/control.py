"""Is the control one?"""

from collections.abc import Iterator, Sequence

from crl_jax.data.environments import Label
from crl_jax.verdict.finding import DOUBTFUL, OK, Case, ControlCheck, Finding, listed


def faults(found: ControlCheck, pooled: Sequence[Label]) -> Iterator[Finding]:
    if found.unlike:
        yield Finding(
            DOUBTFUL if found.divided else OK,
            f"Left out of the control, since they clearly differ from {listed(pooled)}: "
            f"{', '.join(map(repr, found.unlike))}. They count as interventions."
            + " Check that the right labels were kept, and name only those."
            * found.divided,
            claim="effects",
        )
    if found.rivals:
        yield Finding(
            DOUBTFUL,
            f"The label {pooled[0]!r} was taken for the control, but {listed(found.rivals)} agree "
            "with each other and not with it, as controls would. Name the control with control=.",
            claim="effects",
        )


def check(case: Case) -> Iterator[Finding]:
    yield from faults(case.control, case.pooled)
    if len(case.pooled) > 1:
        yield Finding(OK, f"The control pools {listed(case.pooled)}.")
    elif case.control.assumed and not case.control.rivals:
        yield Finding(
            OK, f"The label {case.pooled[0]!r} was taken for the control, as none was named."
        )
