"""Were any groups too small to be fitted?"""

from collections.abc import Iterator

from crl_jax.data.environments import MIN_ROWS
from crl_jax.verdict.finding import OK, Case, Finding, listed


def check(case: Case) -> Iterator[Finding]:
    if case.aside:
        yield Finding(
            OK,
            f"Set aside, with fewer than {MIN_ROWS} rows: {listed(list(case.aside))}. Nothing is "
            "claimed about them.",
        )
