"""From a representation's moments to latents, targets and a graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from crl_jax.discover import graph
from crl_jax.discover.align import Regimes, free_latents, refit, regress
from crl_jax.discover.crosstalk import Crosstalk, find_overlap
from crl_jax.discover.grouping import group_interventions
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.reading import Reading
from crl_jax.discover.targets import Changes, find_noise, group_targets
from crl_jax.infer.moments import Moments, apply, unit

# The divergence, in nats, below which an intervention's change of covariance may be encoder error.
SHIFT_ONLY = 0.012
# Merging pair by pair takes a time that grows with the cube of the interventions.
_MOST_MERGED = 40


@dataclass(frozen=True)
class Structure:
    """A causal reading of a representation `h` of k dimensions, d of them latents.

    Attributes:
        origin: (k,), the control's mean.
        unmixing: (k, k), the way to the `nodes`.
        loadings: (d, k), the way back.
        crosstalk: The correction for latents that the measurements do not separate.
        targets: (interventions,), the latent of each, or -1. Of several, it is the strongest.
        adjacency: (d, d), where [i, j] is the weight of the edge i -> j.
        scores: (d, d).
        thresholds: (d,), the score that an edge into each node had to pass.
        order: The latents, causes first.
        identified: "graph", "order" or "span".
        mechanisms: The linear Gaussian equations of `h`.
        covariance_change: Under the average intervention, in nats. Only the verdict needs it.
        given: The edges are a method's own weights, and were not tested in the moments.
        hits: (interventions, d), if an intervention may have several targets.
        backward: (d, d), the total effects against the order. Only the verdict needs them.
    """

    origin: np.ndarray
    unmixing: np.ndarray
    loadings: np.ndarray
    crosstalk: Crosstalk
    targets: np.ndarray
    adjacency: np.ndarray
    scores: np.ndarray
    thresholds: np.ndarray
    order: list[int]
    identified: str
    mechanisms: Mechanisms
    covariance_change: float = np.nan
    given: bool = False
    hits: np.ndarray | None = None
    backward: np.ndarray | None = None

    @property
    def d(self) -> int:
        return len(self.adjacency)

    @property
    def target_matrix(self) -> np.ndarray:
        """(interventions, d): true where an intervention hits a latent."""
        return self.targets[:, None] == np.arange(self.d) if self.hits is None else self.hits.copy()

    def nodes(self, h: np.ndarray) -> np.ndarray:
        """Map (rows, k) to (rows, k): the latents before any cross-talk is mended, then context."""
        return (h - self.origin) @ self.unmixing.T

    def latents(self, h: np.ndarray) -> np.ndarray:
        """Map (rows, k) to (rows, d)."""
        centred = h - self.origin
        return centred @ self.unmixing[: self.d].T + self.crosstalk.offsets(centred)

    def representation(self, z: np.ndarray) -> np.ndarray:
        """Map (rows, d) to (rows, k), with the context latents at their control mean."""
        return self.origin + z @ self.loadings

    def denoised(self, reading: Reading) -> "Structure":
        """Read the latents as posterior means, where the share of signal is known."""
        # Blurred latents are posterior means already, and a wider model's equations need theirs.
        if reading.signal is None or self.crosstalk.blurred.any() or self.hits is not None:
            return self
        unmixing = unit(reading.whitened(self.unmixing) @ reading.signal) @ reading.whitener
        return replace(self, unmixing=unmixing, loadings=np.linalg.pinv(unmixing).T[: self.d])

    def standardised(self, control: np.ndarray) -> "Structure":
        """Restore mean 0 and variance 1 on `control` (rows, k), which cross-talk disturbs."""
        if not self.crosstalk.blurred.any():
            return self
        z, unmixing = self.latents(control), self.unmixing.copy()
        unmixing[: self.d] /= z.std(0)[:, None]
        correction = (self.crosstalk.correction - z.mean(0)) / z.std(0)
        return replace(
            self,
            unmixing=unmixing,
            loadings=self.loadings * z.std(0)[:, None],
            crosstalk=self.crosstalk._replace(correction=correction),
        )


Read = Callable[[Reading], Structure]


def read_structure(
    moments: Moments,
    active: np.ndarray | None = None,
    *,
    n_latents: int | None = None,
    intervention: str = "perfect",
    threshold: float | None = None,
    refine: bool = True,
    signal: np.ndarray | None = None,
) -> Structure:
    """Find the targets, the latents and the graph.

    Args:
        moments: Of a representation that is right up to a linear map.
        active: (interventions,), false for those that do nothing. None has all active.
        n_latents: None finds it.
        threshold: Of the edge scores. None sets it from the data.
        refine: Fit the latents again under the order, then under the graph.
        signal: (k, k), the share of the whitened representation that is not error, if known.
    """
    changes, (interventions, k) = Changes(moments.whitened()), moments.mean[1:].shape
    active = np.ones(interventions, bool) if active is None else active
    if active.sum() > max(_MOST_MERGED, 2 * k):
        errors = 1 / moments.size[1:] + 1 / moments.size[0]
        targets = group_interventions(changes.moments, errors, active, active, n_latents)[0].targets
    else:
        targets = group_targets(changes, active, n_latents or k, exact=n_latents is not None)
    return structure_of_targets(moments, targets, intervention, threshold, refine, signal, changes)


def structure_of_targets(
    moments: Moments,
    targets: np.ndarray,
    intervention: str,
    threshold: float | None,
    refine: bool,
    signal: np.ndarray | None = None,
    changes: Changes | None = None,
    overlap: tuple[np.ndarray, np.ndarray] | None = None,
) -> Structure:
    """Find the latents and the graph, as `read_structure` does once it has the `targets`.

    Args:
        overlap: In place of what `find_overlap` returns.
    """
    changes = changes or Changes(moments.whitened())
    white, k, d = changes.moments, moments.mean.shape[1], targets.max() + 1
    noise, regimes = find_noise(changes, targets), Regimes.of(white, targets)
    mechanisms = Mechanisms.estimate(white, noise, targets)
    latents = free_latents(noise, regimes)
    effects = graph.noise_effects(latents, mechanisms.noise, d)
    order = graph.causal_order(effects)
    thresholds = graph.edge_thresholds(effects, order, regimes.cut.size, intervention)
    if signal is not None:
        # Error in the latents passes for edges, with scores of about its share of their variance.
        thresholds += 1 - ((latents[:d] @ signal) * latents[:d]).sum(1).mean()
    if threshold is not None:
        thresholds = np.full(d, threshold)

    allowed = graph.forward_pairs(order, k)
    if refine:
        latents = refit(latents, regimes, allowed)
    scores = graph.score_edges(latents, regimes, allowed, thresholds)
    support = np.zeros((k, k), bool)
    support[:, :d] = scores[:, :d] > thresholds
    # Context latents have no preferred axes, so a node depends on all of them or on none.
    support[d:] = support[d:].any(0)
    directions, blurred = overlap or find_overlap(changes, targets, noise)
    identified = "graph" if intervention == "perfect" else "order"
    change = covariance_change(white, mechanisms)
    if blurred.all() or change < SHIFT_ONLY:
        identified, support[:] = "span", False
    elif identified == "order":
        support[:d, :d] = graph.ancestors(support[:d, :d])
    elif refine:
        latents = refit(latents, regimes, support)

    # Cross-talk looks like an edge, so none is claimed where there is some.
    unclear = np.flatnonzero(blurred)
    support[unclear], support[:, unclear], latents[unclear] = False, False, directions[unclear]
    latents = oriented(latents, white, targets)
    loadings = np.linalg.pinv(latents).T[:d]
    loadings[unclear] = latents[unclear]
    crosstalk = Crosstalk.estimate(white, latents, targets, blurred)
    weights = edge_weights(latents, regimes.kept, support)
    whitener, origin = moments.whitener(), moments.mean[0]
    return Structure(
        origin=origin,
        unmixing=latents @ whitener,
        loadings=loadings @ np.linalg.inv(whitener),
        crosstalk=crosstalk._replace(weights=crosstalk.weights @ whitener),
        targets=targets,
        adjacency=weights[:d, :d],
        scores=scores[:d, :d],
        thresholds=thresholds,
        order=order,
        identified=identified,
        mechanisms=mechanisms.unwhitened(whitener, origin),
        covariance_change=change,
        backward=effects * allowed[:d, :d].T,
    )


def edge_weights(latents: np.ndarray, kept: Moments, support: np.ndarray) -> np.ndarray:
    """Return (k, k): each of `latents` (k, k) regressed on those that `support` (k, k) gives it.

    Args:
        kept: For each latent, the moments of all rows but those of its own interventions.
    """
    return regress(kept.transform(latents).cov, [np.flatnonzero(column) for column in support.T])


def without_effects(structure: Structure) -> Structure:
    """Disown the targets and edges, for data in which no intervention does anything."""
    none = np.full_like(structure.targets, -1)
    return replace(
        structure,
        targets=none,
        hits=None,
        adjacency=0 * structure.adjacency,
        identified="span",
        mechanisms=structure.mechanisms._replace(targets=none),
    )


def oriented(latents: np.ndarray, white: Moments, targets: np.ndarray) -> np.ndarray:
    """Give each latent variance 1, and the sign by which its interventions raise it on average."""
    shift = ((targets == np.arange(len(latents))[:, None]) @ white.mean[1:] * latents).sum(1)
    return unit(latents) * np.where(shift < 0, -1.0, 1.0)[:, None]


def covariance_change(white: Moments, mechanisms: Mechanisms) -> float:
    """Return the mean nats by which an intervention changes the covariance, beyond chance.

    Pure shifts change none. The mechanisms must be in the coordinates of `white`.
    """
    active, k = mechanisms.targets >= 0, len(mechanisms.noise)
    loadings = unit(np.linalg.inv(mechanisms.noise).T[mechanisms.targets[active]])
    cov = white.cov[1:][active]
    spread, sharpness = (apply(m, loadings) for m in (cov, np.linalg.inv(cov)))
    change = 0.5 * ((spread * loadings).sum(1) + np.log((sharpness * loadings).sum(1)) - 1)
    chance = k / 2 * (1 / white.size[1:][active] + 1 / white.size[0])
    return float(change.mean() - chance.mean() * (1 + 3 * (2 / k / len(cov)) ** 0.5))
