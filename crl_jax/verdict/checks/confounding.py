"""Can each intervention be told from its batch?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    for warning in case.confounded:
        yield Finding(DOUBTFUL, warning, claim="effects")
