"""Are some rows copies of others?"""

from collections.abc import Iterator

from crl_jax.data.cleaning import Dirt
from crl_jax.data.environments import MIN_ROWS
from crl_jax.verdict.finding import DOUBTFUL, FAILED, OK, Case, Finding, listed


def findings(dirt: Dirt) -> Iterator[Finding]:
    if dirt.repeated:
        count = sum(rows - distinct for rows, distinct in dirt.repeated.values())
        label, (rows, distinct) = max(dirt.repeated.items(), key=lambda p: p[1][0] / p[1][1])
        yield Finding(
            FAILED if dirt.padded else DOUBTFUL if rows > 2 * distinct else OK,
            f"{count:,} duplicate row{'s' * (count > 1)} in {listed(list(dirt.repeated))} "
            f"{'were' if count > 1 else 'was'} left out, as copies are no evidence: {label!r} has "
            f"only {distinct:,} distinct rows of {rows:,}. Pass each measurement once, without "
            "resampling" + (f", and {MIN_ROWS} of each at the very least." if dirt.padded else "."),
            {"duplicate_rows": count},
            claim="effects",
        )
    if dirt.shared:
        yield Finding(
            OK,
            f"{dirt.shared:,} rows are duplicates of rows with another label. They were kept. If "
            "they are controls, they count as rows that do not respond; check the labels.",
            {"shared_rows": dirt.shared},
        )


def check(case: Case) -> Iterator[Finding]:
    return findings(case.dirt)
