"""Does a column give the label away?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    for warning in case.leaks:
        yield Finding(DOUBTFUL, warning, claim="effects")
