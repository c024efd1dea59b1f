"""Do rows resemble those before them?"""

from collections.abc import Iterator

from crl_jax.discover.dependence import DEPENDENT
from crl_jax.verdict.finding import OK, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    if case.worth is not None and (some := case.worth < DEPENDENT).any():
        yield Finding(
            OK,
            f"The rows of {case.name(some)} are not independent: each resembles those before it, "
            f"and up to {1 / case.worth.min():.1f} of them count as one. The tests allow for that. "
            "If the order comes from batches, pass them as a covariate.",
            {"rows_per_independent_row": 1 / case.worth.min()},
            claim="effects",
        )
