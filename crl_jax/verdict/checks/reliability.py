"""Does measurement noise leak into the latents?"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls

from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Finding, listed, measured

_DOUBT, _FAILURE = 0.95, 0.7
# Where the model knows of the noise, that invents no edges, so a weaker latent may pass.
_KNOWN_NOISE, _BENT = 0.9, 0.15


def measure(moved: np.ndarray, signal: np.ndarray | None) -> np.ndarray:
    """Estimate each latent's correlation (d,) with what it would be without measurement noise.

    Args:
        moved: (rows, d), how far fresh noise moves each latent.
        signal: (d,), the share of each that the decoder's tangents allow, if known.
    """
    reliability = 1 / np.sqrt(1 + (moved.clip(-3, 3) ** 2).mean(0))
    if signal is None:
        return reliability
    # An encoder trained on real noise comes close to the least error possible. One that is far
    # more sensitive has never met any: the residual is the decoder's own error.
    return max(reliability, 1 - 3 * (1 - np.sqrt(signal)), key=np.mean).clip(0)


def limit(directions: np.ndarray) -> np.ndarray:
    """Return (d,): the most reliability of latents that act along these unit `directions` (d, k).

    Whitened data has the variance 1 along each, which the latents that overlap there must share.
    """
    overlap = (directions @ directions.T) ** 2
    return np.sqrt(nnls(overlap, np.ones(len(overlap)))[0].clip(0, 1))


def of_factors(case: Case, each: np.ndarray) -> Iterator[Finding]:
    """Judge the latents of a noisy table, whose reliabilities are `each` (d,)."""
    weak = [case.names[j] for j in np.argsort(each)[: (each < _KNOWN_NOISE).sum()]]
    reason = (
        f"Measurement noise is a large part of the latents {listed(weak)} (reliability down to "
        f"{each.min():.2f}). Trust their means over groups more than a single row's value, or "
        "measure more deeply."
    )
    figures = {"reliability": each.mean()}
    yield Finding(DOUBTFUL, reason, figures) if weak else Finding(OK, None, figures)
    yield measured(
        "bent_share",
        case.evidence.bent,
        (_BENT, np.inf),
        f"The features depend on the latents through strong curves ({case.evidence.bent:.0%} of "
        "the signal), which this model follows only roughly. One latent may appear as two.",
        claim="targets",
    )


def check(case: Case) -> Iterator[Finding]:
    if (each := case.evidence.through_noise) is not None:
        yield from of_factors(case, each)
    elif (reliability := case.evidence.reliability) is not None:
        yield measured(
            "reliability",
            reliability,
            (_DOUBT, _FAILURE),
            f"Measurement noise leaks into the latents (reliability {reliability:.2f}), which also "
            "invents edges. Measure more features, or cleaner ones.",
        )
