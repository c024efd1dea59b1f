"""Can this method identify anything?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    if case.caveat:
        yield Finding(DOUBTFUL, case.caveat)
