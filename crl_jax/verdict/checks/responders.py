"""Did all rows respond to their intervention?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import OK, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    if case.responding is not None and (some := case.responding % 1 > 0).any():
        yield Finding(
            OK,
            f"About {1 - case.responding[some].mean():.0%} of the rows of {case.name(some)} do not "
            "respond: they are like the control's. The model allows for that, and `responded` "
            "tells which they are.",
        )
