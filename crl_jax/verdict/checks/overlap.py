"""Do the features tell the latents apart?"""

from collections.abc import Iterator

from crl_jax.verdict.finding import DOUBTFUL, Case, Finding


def check(case: Case) -> Iterator[Finding]:
    if case.evidence.blurred.any():
        yield Finding(
            DOUBTFUL,
            f"The features do not separate the latents of {case.name(case.evidence.blurred)}, or "
            "some of these act on several. Those latents are best guesses, and the edges at them "
            "cannot be identified. Add features that respond to them differently.",
            claim="targets",
            no_graph=True,
        )
