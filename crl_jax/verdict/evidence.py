"""What was measured of one attempt. None of it needs the truth."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from crl_jax.infer import goodness
from crl_jax.verdict import null

if TYPE_CHECKING:
    from crl_jax.verdict.measures.drift import Drift
    from crl_jax.verdict.measures.fold import Boundary
    from crl_jax.verdict.measures.skew import Skew

# In nats a row.
_ODD_ONE_OUT = 0.07


class AllRows(NamedTuple):
    """What all rows show of a table's chosen attempt.

    Attributes:
        largest: (environments,), from `measures.spared`.
        drift: From `measures.drift`.
        undecided: (d, d), the chance that each entry of the graph is wrong, if it is known.
        skew: From `measures.skew`.
        backward: (d, d), each total effect against the causal order, over an edge's threshold.
        uncut: (d,), from `measures.uncut`.
        unlike: (interventions,), true where one shares a latent with another that shifts otherwise.
    """

    largest: np.ndarray
    drift: "Drift"
    unexplained: float | None
    undecided: np.ndarray | None = None
    skew: "Skew | None" = None
    backward: np.ndarray | None = None
    uncut: np.ndarray | None = None
    unlike: np.ndarray | None = None


@dataclass(frozen=True)
class Evidence:
    """Arrays over environments start at the control.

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
        latent_rows: (interventions,), the rows of all that share each one's latent.
        clamped: (interventions,), true where one holds a latent at a constant, if modelled.
        wider: What the model has that the paper's lacks, in words.
        shaped: How many latents have a learned law of noise.
        through_noise: (d,), each latent's reliability, if the features are a noisy table's factors.
        bent: The share of their signal that lies in curves which a linear map of them drops.
        leeway: How much more the checks on all rows allow it. Noise varies from row to row, and
            dropped bends leak into a linear map.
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
    latent_rows: np.ndarray | None = None
    clamped: np.ndarray | None = None
    wider: tuple[str, ...] = ()
    shaped: int = 0
    through_noise: np.ndarray | None = None
    bent: float = 0.0
    leeway: float = 1.0
    all_rows: AllRows | None = None
    boundary: "Boundary | None" = None

    def typical(self, values: np.ndarray) -> float:
        """Average over environments. Those with few rows, whose values are noisy, count less."""
        return goodness.typical(values, self.held_rows)

    @property
    def chance(self) -> np.ndarray:
        """(environments,): the most misfit that sampling error gives."""
        return null.excess(self._moments) / (2 * self.dimensions * self.held_rows)

    @property
    def _moments(self) -> int:
        """The means and covariances that a misfit compares."""
        return self.dimensions * (self.dimensions + 3) // 2

    @property
    def allowance(self) -> float:
        """What sampling error may add to a `typical` misfit or negentropy."""
        return 2 * self.typical(self.chance) / len(self.chance) ** 0.5

    @property
    def estimation(self) -> float:
        """The `typical` misfit that comes of estimating the right mechanisms from finite rows."""
        return goodness.estimation(self.dimensions, self.rows, self.held_rows)

    @property
    def stands_out(self) -> np.ndarray:
        """(interventions,): true where one misfits far more than the others, as two targets do."""
        excess = self.misfit - self.chance - 2 * self.estimation - max(np.median(self.misfit), 0)
        return self.active & (self.dimensions * excess[1:] > _ODD_ONE_OUT)

    @property
    def total_misfit(self) -> float:
        return self.typical(self.misfit + self.non_gaussianity)

    @property
    def growth(self) -> float:
        """How the encoder's error, and with it a sound fit's misfits, grow with the dimensions."""
        return goodness.growth(self.dimensions)

    @property
    def usual_misfit(self) -> float:
        """The most that a good fit shows, allowing for its sampling error."""
        return goodness.usual_misfit(self.dimensions, self.rows, self.held_rows)

    @property
    def suspect(self) -> bool:
        return self.total_misfit > self.usual_misfit


@dataclass(frozen=True)
class NoisyEvidence:
    """What was measured of programmes. Arrays over interventions leave the control out.

    Attributes:
        active: (interventions,), true where one differs from the control.
        certain: (interventions,), true where that holds over all interventions together.
        targets: (interventions,), each one's latent, or -1.
        fit: (interventions,), the cosine of each one's shift with its latent's.
        reliability: (d,), each one's correlation with what it would be without noise.
        bent: The share of the signal that lies in curves which the model does not follow.
        no_graph: Why none is claimed.
    """

    active: np.ndarray
    certain: np.ndarray
    targets: np.ndarray
    fit: np.ndarray
    reliability: np.ndarray
    bent: float
    no_graph: str
