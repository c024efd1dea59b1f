"""The verdict on a fit, from held-out evidence alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

_SUSPECT_FLAW = 0.002
# A repair only costs time, so it takes less of a flaw than a doubt does.
_FOLD_MARGIN = 0.003
_MISFIT = 0.01
_SKEW = 0.02
# A slightly bent representation shows nearly this much under pure shifts.
_FAINT_CHANGE = 0.04


@dataclass(frozen=True)
class Evidence:
    """What `crl_jax.discover.evidence` measured. Arrays over environments start at the control.

    Attributes:
        rows: (environments,).
        held_rows: (environments,).
        active: (interventions,), true where one differs from the control.
        blurred: (interventions,), true where the measurements confuse one's latent with others.
        separation: (interventions,), the area under the ROC curve against the control.
        covariance_change: Under the average intervention, in nats.
        misfit: (environments,), in nats per dimension.
        non_gaussianity: (environments,), in nats per latent.
        dimensions: Of the representation.
        reconstruction: The decoder's mean squared error, as a share of the variance.
        missing_dimensions: Directions that stand out of the decoder's residual.
        reliability: The latents' correlation with what they would be without measurement noise.
    """

    rows: np.ndarray
    held_rows: np.ndarray
    active: np.ndarray
    blurred: np.ndarray
    separation: np.ndarray
    covariance_change: float
    misfit: np.ndarray
    non_gaussianity: np.ndarray
    dimensions: int
    reconstruction: float | None
    missing_dimensions: int
    reliability: float | None

    def typical(self, values: np.ndarray) -> float:
        """Average over environments. Those with few rows, whose values are noisy, count less."""
        return float(np.average(values, weights=np.minimum(self.held_rows, 500)))

    @property
    def flaw(self) -> float:
        return self.typical(self.misfit + self.non_gaussianity)

    @property
    def usual_flaw(self) -> float:
        """The most that a good fit shows, allowing for its sampling error."""
        # The encoder's error, and with it the flaw of a good fit, grows with the dimensions.
        usual = _SUSPECT_FLAW * max(self.dimensions / 10, 1) ** 1.3
        return float(usual + 0.003 * (1000 / np.minimum(self.held_rows, 1000).mean()) ** 0.6)

    @property
    def suspect(self) -> bool:
        return self.flaw > self.usual_flaw


@dataclass(frozen=True)
class Diagnostics:
    """Whether to trust a fit, given the declared kind of intervention.

    Attributes:
        verdict: "ok", "doubtful" or "failed".
        reasons: Sentences that say why, and what to do.
        identified: What this design can tell: "graph", "order" or "span".
        intervention: The assumption that the verdict rests on.
        checks: The measured values behind it, by name.
    """

    verdict: str
    reasons: list[str]
    identified: str
    intervention: str
    checks: dict[str, float] = field(default_factory=dict)


def _some(labels: Sequence[object], chosen: np.ndarray) -> str:
    names = [repr(labels[i]) for i in np.flatnonzero(chosen).tolist()]
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _concerns(
    found: Evidence, labels: Sequence[object], agreement: float | None, d: int
) -> Iterator[tuple[str, float, float, float, str]]:
    """Yield each check's name, its value, the values that mean doubt and failure, and a reason."""
    chance = 3 / found.held_rows
    allowance = 2 * found.typical(chance) / len(chance) ** 0.5
    misfit, skew = found.typical(found.misfit), found.typical(found.non_gaussianity)
    excess = found.misfit - chance
    worst = excess >= np.sort(excess)[-3:][0]
    yield (
        "mechanism_misfit", misfit, _MISFIT + allowance, 25 * _MISFIT + allowance,
        f"On held-out rows the interventions do not each change one mechanism only (misfit "
        f"{misfit:.3f}), least of all {_some(labels, worst)}. They may have several targets or a "
        "batch effect, or the network may be overfitted. Drop them, or add rows.",
    )  # fmt: skip
    yield (
        "non_gaussianity", skew, _SKEW + allowance, 10 * _SKEW + allowance,
        f"The latents are not Gaussian within environments (negentropy {skew:.3f}), as the method "
        "assumes. Look at their distributions, normalise skewed features, and split mixed "
        "populations.",
    )  # fmt: skip
    rows = float(found.rows[1:][found.active].min())
    error = (d + 1) / rows
    yield (
        "sampling_error", error, 0.04, 0.25,
        f"An intervention has only {rows:.0f} rows, which is few for {d} latents. Aim for at least "
        f"{25 * (d + 1)} in each.",
    )  # fmt: skip
    areas = found.separation[found.active]
    faint = np.append(False, found.active & (found.separation <= max(areas.min(), 0.6)))
    yield (
        "separation", float(np.median(areas)), 0.6, 0.54,
        f"The interventions can barely be told from the control on held-out rows (median AUC "
        f"{np.median(areas):.2f}), least of all {_some(labels, faint)}. Use stronger ones.",
    )  # fmt: skip
    if found.reliability is not None:
        yield (
            "reliability", found.reliability, 0.95, 0.7,
            f"Measurement noise leaks into the latents (reliability {found.reliability:.2f}), "
            "which also invents edges. Measure more features, or cleaner ones.",
        )  # fmt: skip
        yield (
            "missing_dimensions", found.missing_dimensions, 0.5, np.inf,
            f"The data varies in about {found.missing_dimensions} more directions than the model "
            "has latents for, and they may be mixed into them. Raise n_context.",
        )  # fmt: skip
    if agreement is not None:
        yield (
            "restart_agreement", agreement, 0.95, 0.7,
            f"Restarts disagree on the latents (MCC {agreement:.2f} between them), so the data "
            "does not pin them down. Add rows, or train for more steps.",
        )  # fmt: skip


_ASSUMPTION = {
    "perfect": "This verdict assumes perfect interventions: each cuts one latent off from its "
    "causes. The data cannot confirm that.",
    "imperfect": "This verdict assumes imperfect interventions. They identify the latent space, "
    "the targets and the ancestral order: an edge means 'is an ancestor of', and each latent may "
    "be mixed with its ancestors.",
}


def judge(
    found: Evidence,
    labels: Sequence[object],
    *,
    method: str,
    intervention: str,
    identified: str,
    d: int,
    agreement: float | None,
    warnings: Sequence[str],
) -> Diagnostics:
    """Turn the evidence into a verdict.

    Args:
        labels: Of the environments, the control first.
        agreement: The MCC between the chosen restart and the closest other one.
        warnings: Doubts about the input.
    """
    graded, checks = [(1, warning) for warning in warnings], {}
    if not found.active.any():
        reason = "No intervention could be told from the control, so the latents mean nothing."
        graded.append((2, f"{reason} Check the labels, add rows, or intervene more strongly."))
    else:
        for name, value, doubt, failure, reason in _concerns(found, labels, agreement, d):
            checks[name], worse = float(value), np.sign(failure - doubt)
            # Written so that a NaN counts as a failure.
            if grade := sum(not worse * value <= worse * bound for bound in (doubt, failure)):
                graded.append((grade, reason))
        graded += _design_concerns(found, labels, method, identified, d)
        # Only where no other reason accounts for the flaw.
        if found.reliability is not None and not any(grade for grade, _ in graded):
            graded += _fold_concerns(found)
    grade = max((grade for grade, _ in graded), default=0)
    reasons = [reason for _, reason in sorted(graded, key=lambda pair: -pair[0])]
    if grade == 0:
        reasons.insert(0, "Every held-out check passed.")
    verdict = ("ok", "doubtful", "failed")[grade]
    return Diagnostics(
        verdict, [*reasons, _ASSUMPTION[intervention]], identified, intervention, checks
    )


def _fold_concerns(found: Evidence) -> Iterator[tuple[int, str]]:
    if found.flaw > found.usual_flaw + _FOLD_MARGIN:
        yield 1, (
            f"Held-out rows fit the model less well than they do after a sound fit "
            f"({found.flaw:.3f} nats per dimension, against {found.usual_flaw:.3f} at most). "
            "Training may have stopped in a bad optimum, or the latents may not be quite Gaussian. "
            "Compare several restarts, or add rows."
        )  # fmt: skip


def _design_concerns(
    found: Evidence, labels: Sequence[object], method: str, identified: str, d: int
) -> Iterator[tuple[int, str]]:
    if method == "vae":
        yield 1, "A VAE ignores the interventions, so it identifies neither latents nor a graph."
    elif found.blurred.any():
        blurred = _some(labels, np.append(False, found.blurred))
        yield 1, (
            f"The features do not separate the latents of {blurred}, "
            "or some of these act on several. Those latents are best guesses, and the edges at "
            "them cannot be identified. Add features that respond to them differently."
        )  # fmt: skip
    elif identified == "span":
        yield 1, (
            "The interventions are pure shifts: they move means and leave the covariance as it "
            "was. The graph cannot be identified, and the latents only up to a linear map; those "
            "returned are the independent ones. Add interventions that change a latent's variance "
            "or cut it from its causes."
        )  # fmt: skip
    elif found.covariance_change < _FAINT_CHANGE:
        yield 1, (
            "The interventions are close to pure shifts: they change the covariance so little that "
            "the network's own error could account for it. The graph may not be identifiable. Add "
            "interventions that change a latent's variance or cut it from its causes."
        )  # fmt: skip
    if not found.active.all():
        idle = f"No effect was found for {_some(labels, np.append(False, ~found.active))}."
        if method != "hybrid":
            yield 1, f"{idle} This method gives each a latent all the same: use the hybrid."
        elif found.dimensions > d:
            yield 1, (
                f"{idle} The data varies in directions that no other intervention explains, so "
                "these may be too weak to see, and their latents missing from the graph. "
                "Strengthen them, or leave them out if they are meant to do nothing."
            )  # fmt: skip
        else:
            yield 0, idle
