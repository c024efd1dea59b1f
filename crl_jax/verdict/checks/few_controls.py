"""Are there enough controls? Every effect, and every latent's unit, rests on them."""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding

# With as many rows to a dimension, a variance along any one is known to about a quarter.
_ROWS_A_LATENT, _FEWEST_ROWS = 20, 60


def check(case: Case) -> Iterator[Finding]:
    wanted = max(_ROWS_A_LATENT * (case.d + 1), _FEWEST_ROWS)
    if case.control_rows is not None and case.control_rows < wanted:
        yield Finding(
            DOUBTFUL,
            f"The control has only {case.control_rows} rows, which is few for {case.d} "
            f"latent{'s' * (case.d > 1)}. Aim for at least {wanted}, or pool several labels with "
            "control=.",
            claim="targets",
        )
