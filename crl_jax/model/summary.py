"""What a fit found about each intervention and each feature."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from crl_jax.analysis.effects import LEVEL, q_values, sizes
from crl_jax.analysis.intervals import intervals
from crl_jax.data.environments import Label
from crl_jax.discover.structure import Structure
from crl_jax.infer.moments import Moments

_MOST_MEMBERS, _LONGEST_NAME = 3, 48


class Loadings(NamedTuple):
    """How each feature follows each latent.

    Attributes:
        values: (features, d).
        clear: (features, d), true where a value is beyond chance.
        spread: (features,), each one's standard deviation, after `normalize`.
    """

    values: np.ndarray
    clear: np.ndarray
    spread: np.ndarray

    @classmethod
    def tested(cls, values: np.ndarray, errors: np.ndarray, spread: np.ndarray) -> "Loadings":
        """Test `values` by their standard `errors`, at a false discovery rate for each latent."""
        p_values = 2 * ndtr(-np.abs(values) / np.where(errors > 0, errors, np.inf))
        return cls(values, np.apply_along_axis(q_values, 0, p_values) < LEVEL, spread)


class Guides(NamedTuple):
    """Each intervention's gene, or "". The arrays are (interventions,), and NaN where unknown.

    Attributes:
        change, low, high, q_value: Of that gene, as `differential` has them.
        agreement: The cosine of its shift with that of the gene's other guides that act.
    """

    gene: list[str]
    change: np.ndarray
    low: np.ndarray
    high: np.ndarray
    q_value: np.ndarray
    agreement: np.ndarray

    def take(self, chosen: np.ndarray) -> "Guides":
        """Keep those with the numbers `chosen`. -1 stands for one without a gene."""
        values = np.pad(self[1:], ((0, 0), (0, 1)), constant_values=np.nan)[:, chosen]
        return Guides(np.array([*self.gene, ""], object)[chosen].tolist(), *values)


class Edges(NamedTuple):
    """What is known of each pair of latents. Arrays are (d, d), where [i, j] is of i -> j.

    Attributes:
        by_covariances, by_shifts: True where that evidence shows the edge.
        related: The weight of a pair that cannot be directed, or 0.
        errors, stability: Of the edges and of those pairs.
        hints: If the shifts decided the graph, the weight of each other pair, in standard errors.
    """

    by_covariances: np.ndarray
    by_shifts: np.ndarray
    related: np.ndarray
    errors: np.ndarray
    stability: np.ndarray
    hints: np.ndarray | None = None

    @classmethod
    def none(cls, d: int) -> "Edges":
        return cls(*np.zeros((2, d, d), bool), *np.zeros((3, d, d)))


class Summary(NamedTuple):
    """The first four are (interventions,).

    Attributes:
        effect: The distance from the control, in its standard deviations.
        responding: The share of the rows that respond. It is NaN without a target.
        loadings: None for images.
        names: Of the latents.
        intervals: (interventions, 4), the ends for `effect` and for `responding`.
        shifts: (interventions, d), of the latents' means. Earlier releases stored neither, nor
            those below.
        scores, whitener: (interventions, k), the shifts of the representation, and (k, k), which
            makes that white in the control.
    """

    rows: np.ndarray
    effect: np.ndarray
    q_value: np.ndarray
    responding: np.ndarray
    loadings: Loadings | None
    names: list[str]
    intervals: np.ndarray | None = None
    shifts: np.ndarray | None = None
    guides: Guides | None = None
    edges: Edges | None = None
    scores: np.ndarray | None = None
    whitener: np.ndarray | None = None

    @classmethod
    def of(
        cls, moments: Moments, structure: Structure, shares: np.ndarray, **more: Any
    ) -> "Summary":
        """Measure what follows from the `moments` of the representation."""
        effect, shares = sizes(moments), np.where(structure.targets >= 0, shares, np.nan)
        scores = moments.mean[1:] - moments.mean[0]
        more |= {"effect": effect, "responding": shares, "scores": scores}
        more |= {"shifts": scores @ structure.unmixing[: structure.d].T}
        more |= {"whitener": moments.whitener()}
        more["intervals"] = intervals(moments, effect, shares)
        return cls(**more)

    @property
    def unplaced(self) -> np.ndarray:
        """(interventions,): true where one acts, but it is unknown in which rows."""
        return np.isnan(self.responding) & (self.q_value < LEVEL)

    def record(self) -> dict[str, Any]:
        parts = {"loadings": self.loadings, "guides": self.guides, "edges": self.edges}
        return self._asdict() | {name: part and part._asdict() for name, part in parts.items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Summary":
        return cls(**record)._replace(
            loadings=record["loadings"] and Loadings(**record["loadings"]),
            guides=(guides := record.get("guides")) and Guides(**guides),
            edges=(edges := record.get("edges")) and Edges(**edges),
        )


def name_latents(
    labels: Sequence[Label], targets: np.ndarray, d: int, strength: np.ndarray | None = None
) -> list[str]:
    """Name each latent after its interventions, or with `strength`, after its strongest few."""
    names: list[str] = []
    for j in range(d):
        own = np.flatnonzero(targets == j).tolist()
        # Guides of one gene count once, as the strongest of them.
        ranked = own if strength is None else sorted(own, key=lambda e: strength[e])
        own = sorted({labels[e]: e for e in ranked}.values())
        name = "+".join(str(labels[e]) for e in own)
        if (
            strength is not None
            and len(own) > 1
            and (len(own) > _MOST_MEMBERS or len(name) > _LONGEST_NAME)
        ):
            first, second = sorted(own, key=lambda e: -strength[e])[:2]
            name = (
                "+".join(str(labels[e]) for e in sorted([first, second])) + f"+{len(own) - 2} more"
            )
            if len(name) > _LONGEST_NAME or len(own) == 2:
                name = f"{labels[first]}+{len(own) - 1} more"
        name = name or f"latent_{j}"
        # Tables of latents have these columns beside them.
        while name in (*names, "environment", *["barcode"] * (strength is not None)):
            name += "_"
        names.append(name)
    return names
