"""How well do the latents of a noisy table stand for the causal variables?"""

from collections.abc import Iterator

import numpy as np

from crl_jax.verdict.evidence import NoisyEvidence
from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding, listed, measured

_RELIABLE = 0.9
_SKEWED, _BENT = 0.03, 0.15


def check(case: Case[NoisyEvidence]) -> Iterator[Finding]:
    found = case.evidence
    weak = [
        found.names[j]
        for j in np.argsort(found.reliability)[: (found.reliability < _RELIABLE).sum()]
    ]
    yield Finding(
        DOUBTFUL if weak else OK,
        f"Measurement noise is a large part of the latents {listed(weak)} (reliability down to "
        f"{found.reliability.min():.2f}). Trust their means over groups more than a single row's "
        "value, or measure more deeply."
        if weak
        else None,
        {"reliability": float(found.reliability.mean())},
    )
    yield measured(
        "bent_share",
        found.bent,
        (_BENT, np.inf),
        f"The features depend on the latents through strong curves ({found.bent:.0%} of the "
        "signal), which this model follows only roughly. One latent may appear as two.",
        claim="targets",
    )
    if found.graph.claimed:
        yield measured(
            "non_gaussianity",
            found.non_gaussianity,
            (_SKEWED, np.inf),
            f"The latents are not Gaussian in the control (negentropy {found.non_gaussianity:.3f}"
            "), as the method assumes. Split mixed populations, or pass them as a covariate.",
        )
