"""Does every mechanism stay as it is, in every environment that spares it?

`misfit` asks that of the average, on held-out rows. All rows can tell it of each one.
"""

from collections.abc import Iterator

import numpy as np

from crl_jax.verdict import null
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.finding import Case, Finding, measured

MOST_ROWS = 3000
_FLOOR = 0.055


def measure(noise: np.ndarray, d: int) -> float:
    """Return the most that one of the first `d` of `noise` (rows, k) is off white, in half nats."""
    n, k = noise.shape
    x = np.clip(noise, -4, 4)
    off = np.atleast_2d(np.cov(x.T)) - np.eye(k)
    each = x.mean(0) ** 2 + (off**2).sum(1) - off.diagonal() ** 2 / 2
    return float(each[:d].max() - (k + 1) / n)


def ratios(found: Evidence, largest: np.ndarray) -> np.ndarray:
    """Divide each environment's `measure` (environments,) by the most that a sound fit gives."""
    k, rows = found.dimensions, np.minimum(found.rows, MOST_ROWS)
    # A learned law magnifies the encoder's error at a sharp edge.
    floor = _FLOOR * found.growth * found.leeway * (1 + (found.shaped > 0))
    return largest / null.bound(floor, null.excess(k + 1, k * len(rows)) / rows)


def check(case: Case[Evidence]) -> Iterator[Finding]:
    if (closer := case.evidence.scrutiny) is None:
        return
    off = ratios(case.evidence, closer.largest)
    where = case.name(off > 1)
    cause = "They may have several targets, or a batch effect. Drop them, or pass the batch."
    if off[0] > 1 or (off[1:] > 1).mean() > 0.5:
        where = "most interventions" if (off[1:] > 1).mean() > 0.5 else where
        cause = (
            "So the model suits the data badly as a whole: the fit may be a bad optimum, the "
            "features may confuse the latents, or interventions may have several targets. Compare "
            "restarts, and pass any batches."
        )
    elif np.sort(off)[-2] > off.max() / 2:
        cause = (
            "The fit may be a bad optimum, or they may have several targets. Compare restarts, "
            "and pass any batches."
        )
    yield measured(
        "stray_mechanism",
        float(off.max()),
        (1, np.inf),
        f"Under {where}, a mechanism changes that the model takes to be spared. " + cause,
        claim="targets",
    )
