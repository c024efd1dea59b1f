"""Wider than the paper's model: curved mechanisms, any law of noise, and several targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from crl_jax.discover import orders
from crl_jax.discover.basis import Basis
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.curved_edges import find_edges, resampled_edges
from crl_jax.discover.equations import SHAPED, Equations
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.moments import Moments
from crl_jax.discover.reading import Reading
from crl_jax.discover.regressions import Regressions
from crl_jax.discover.skeleton import Skeleton
from crl_jax.discover.structure import SHIFT_ONLY, Read, Structure
from crl_jax.latents.linear_gaussian import LinearGaussian

_PRODUCTS, _BUNDLES, _SLOPE_ROWS = 320, 10, 2000
# The nats that a node's curves must gain on held-out rows.
_WORTH_CURVES = 0.004


def _covariance_change(white: Moments, hits: np.ndarray) -> float:
    """Return the mean nats by which an intervention changes the covariance, beyond chance."""
    k = white.mean.shape[1]
    chance = k * (k + 1) / 4 * (1 / white.size + 1 / white.size[0])
    return float(
        (white._replace(mean=0 * white.mean).divergence() - chance)[1:][hits.any(1)].mean()
    )


@dataclass(frozen=True)
class AdditiveNoise:
    """A `Latents`. Each node is a function of its parents plus noise, or once cut, noise alone.

    Attributes:
        structure: Its mechanisms only whiten the control.
        equations: Of the nodes, which are the latents and then the context.
        flexible: Mechanisms may be curved, and noise other than Gaussian, where that is worth it.
    """

    structure: Structure
    equations: Equations
    flexible: bool

    @classmethod
    def fit(cls, reading: Reading, read: Read) -> Self:
        return cls.on(reading, Skeleton.of(read(reading)), flexible=True)

    @classmethod
    def on(cls, reading: Reading, skeleton: Skeleton, flexible: bool) -> Self:
        """Find the order and the edges among the nodes of `skeleton`, and fit the equations."""
        skeleton, k = skeleton.standardised(reading.moments), len(skeleton.origin)
        regressions = _regressions(reading, skeleton, flexible)
        if flexible:
            order = orders.climb(skeleton.order, lambda one: orders.order_cost(regressions, one))
            skeleton = skeleton._replace(order=order)
        allowed, threshold = skeleton.allowed, reading.config.edge_threshold
        edges = find_edges(regressions, allowed, np.full(k, flexible), threshold)
        support, d = edges.kept, len(skeleton.order)
        # Context latents have no preferred axes, so a node depends on all of them or on none.
        support[d:] = support[d:].any(0)
        if not flexible and reading.config.refine:
            skeleton = skeleton.refitted(reading.moments, support)
            regressions = _regressions(reading, skeleton, flexible)
        nodes = reading.moments.transform(skeleton.unmixing, skeleton.origin)
        change = _covariance_change(reading.moments.whitened(), skeleton.hits)
        strength = nodes.mean[1:] ** 2 + np.log(nodes.cov[1:].diagonal(0, 1, 2)) ** 2 / 2
        structure = Structure(
            origin=skeleton.origin,
            unmixing=skeleton.unmixing,
            loadings=np.linalg.inv(skeleton.unmixing).T[:d],
            crosstalk=Crosstalk.none(k, d),
            targets=np.where(skeleton.hits.any(1), (strength * skeleton.hits).argmax(1), -1),
            adjacency=np.zeros((d, d)),
            scores=edges.scores[:d, :d],
            thresholds=edges.thresholds[:d],
            order=skeleton.order,
            identified="span" if change < SHIFT_ONLY else "graph",
            mechanisms=Mechanisms.of_control(reading.whitener, skeleton.origin, len(skeleton.hits)),
            covariance_change=change,
            hits=skeleton.hits[:, :d],
        )
        return cls._estimated(structure, regressions, support, flexible)

    @classmethod
    def _estimated(
        cls, structure: Structure, regressions: Regressions, support: np.ndarray, flexible: bool
    ) -> Self:
        gains = np.array([regressions.curvature(j, own) for j, own in enumerate(support.T)])
        equations = Equations.estimate(regressions, support, gains > _WORTH_CURVES, flexible)
        slopes, d = equations.slopes(regressions.groups[0][:_SLOPE_ROWS]), structure.d
        weights = np.where(slopes.mean(0) < 0, -1, 1) * np.sqrt((slopes**2).mean(0))
        edges = np.where(support & (structure.identified != "span"), weights, 0.0)[:d, :d]
        return cls(replace(structure, adjacency=edges), equations, flexible)

    @property
    def skeleton(self) -> Skeleton:
        return Skeleton.of(self.structure)

    @property
    def support(self) -> np.ndarray:
        """(k, k): the edges among all nodes."""
        return self.equations.basis.uses.T @ (self.equations.weights != 0)

    @property
    def departures(self) -> tuple[str, ...]:
        """What it has that the paper's model lacks, in words."""
        found = {
            "curved mechanisms": self.equations.curved.any(),
            SHAPED: self.equations.shaped.any(),
            "interventions on several latents": self.structure.target_matrix.sum(1).max() > 1,
            "do-interventions": self.equations.held.any(),
        }
        return tuple(name for name, present in found.items() if present)

    def on_its_edges(self, reading: Reading) -> Self:
        """Fit the equations again, after `with_structure` has changed the graph."""
        support, structure, d = self.support, self.structure, self.structure.d
        support[:d, :d] = structure.adjacency != 0
        regressions = _regressions(reading, self.skeleton, self.flexible)
        return self._estimated(structure, regressions, support, self.flexible)

    def refit(self, reading: Reading, read: Read) -> Self:
        regressions = _regressions(reading, self.skeleton, self.flexible)
        equations = Equations.estimate(
            regressions, self.support, self.equations.curved, self.flexible
        )
        return replace(self, equations=equations)

    def stability(self, reading: Reading, read: Read, seed: int) -> np.ndarray:
        skeleton, found = self.skeleton, self.structure
        regressions = _regressions(reading, skeleton, self.flexible, _BUNDLES)
        curved = np.full(found.d, self.flexible)
        shares = resampled_edges(regressions, skeleton.allowed, curved, found.thresholds, seed)
        return shares[: found.d] * (found.identified != "span")

    def with_structure(self, structure: Structure) -> Self:
        """Only the graph and the idle interventions may differ: the equations need these nodes."""
        cuts = np.where(structure.targets[:, None] < 0, -1, self.equations.cuts)
        return replace(self, structure=structure, equations=self.equations._replace(cuts=cuts))

    def nodes(self, h: np.ndarray) -> np.ndarray:
        return self.structure.nodes(h)

    def noise_terms(self, h: np.ndarray, environment: int) -> np.ndarray:
        if not environment:
            return self.equations.normal(self.nodes(h), np.full(h.shape[1], -1))
        normal = self.equations.normal(self.nodes(h), self.equations.cuts[environment - 1])
        # What a held node still varies by is the encoder's error, which follows no law.
        stand_in = np.random.default_rng(environment).standard_normal(normal.shape)
        return np.where(self.equations.held[environment - 1], stand_in, normal)

    def log_odds(self, h: np.ndarray) -> np.ndarray:
        return self.equations.log_odds(self.nodes(h), range(len(self.structure.targets)))

    def own_log_odds(self, h: np.ndarray, interventions: np.ndarray) -> np.ndarray:
        z, odds = self.nodes(h), np.zeros(len(h))
        for e in np.unique(interventions).tolist():
            odds[interventions == e] = self.equations.log_odds(z[interventions == e], [e])[:, 0]
        return odds

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        """Of several interventions on one node, the last holds."""
        cuts = np.full(len(self.structure.origin), -1)
        for own in self.equations.cuts[list(interventions)]:
            cuts = np.where(own >= 0, own, cuts)
        order = [*range(self.structure.d, len(cuts)), *self.structure.order]
        z = self.equations.propagate(rng.standard_normal((n, len(cuts))), cuts, order)
        return self.structure.origin + np.linalg.solve(self.structure.unmixing, z.T).T

    def record(self) -> dict[str, Any]:
        equations = self.equations._asdict() | {"basis": self.equations.basis._asdict()}
        own = {"equations": equations, "flexible": self.flexible}
        return LinearGaussian(self.structure).record() | own

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        stored = record["equations"]
        equations = Equations(**stored | {"basis": Basis(**stored["basis"])})
        return cls(LinearGaussian.from_record(record).structure, equations, record["flexible"])


def _regressions(
    reading: Reading, skeleton: Skeleton, flexible: bool, bundles: int = 2
) -> Regressions:
    return Regressions(skeleton.nodes(reading.groups), skeleton.hits, _PRODUCTS * flexible, bundles)
