"""Do the interventions change more than means?"""

from collections.abc import Iterator

from crl_jax.discover.structure import SHIFT_ONLY
from crl_jax.verdict.finding import DOUBTFUL, Case, Finding

# A slightly bent representation shows nearly this much under pure shifts.
_FAINT_CHANGE = 0.04
_REMEDY = "Add interventions that change a latent's variance or cut it from its causes."


def check(case: Case) -> Iterator[Finding]:
    # Either of these explains a missing graph by itself.
    if case.caveat or case.evidence.blurred.any():
        return
    change = case.evidence.covariance_change
    if case.identified == "span" and change >= SHIFT_ONLY:
        yield Finding(DOUBTFUL, "This method claims no graph, so its latents may be mixed.")
    elif case.identified == "span":
        yield Finding(
            DOUBTFUL,
            "The interventions are pure shifts: they move means and leave the covariance as it "
            "was. The graph cannot be identified, and the latents only up to a linear map; those "
            f"returned are the independent ones. {_REMEDY}",
        )
    elif change < _FAINT_CHANGE:
        yield Finding(
            DOUBTFUL,
            "The interventions are close to pure shifts: they change the covariance so little that "
            "the network's own error could account for it. The graph may not be identifiable. "
            f"{_REMEDY}",
        )
