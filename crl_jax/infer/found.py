"""What a read-out finds in scores."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from crl_jax.infer.graph import Edges
from crl_jax.infer.moments import Moments, apply, regress
from crl_jax.scm import SCM, Interventions

# In the control's standard deviations. A node that varies less under an intervention is clamped.
CLAMPED_SD = 0.15


class Found(NamedTuple):
    """An SCM of the k nodes, which are `(scores - origin) @ unmixing.T` but for an error.

    Attributes:
        origin: (k,).
        unmixing: (k, k).
        error: (environments, k, k), the covariance of that error.
        nodes: Their moments with that error, in the rows that respond, as the model has them.
        rank: (k,), each node's place in the causal order. Context comes first.
        weights: (k, k), of the edges. A curve's is its root mean square slope in the control, with
            the sign of its mean slope.
        effects: (k, k), the total effects of a line where any edge is allowed, as correlations.
            Without a loop, those against the order are error.
        cost: In nats a row, with the price of each hit. It compares read-outs of one kind.
        orderless: A linear SCM as it was while any edge was allowed.
    """

    origin: Array
    unmixing: Array
    error: Array
    nodes: Moments
    scm: SCM
    rank: Array
    edges: Edges
    weights: Array
    effects: Array
    cost: Array
    orderless: "Found | None" = None

    @property
    def interventions(self) -> Interventions:
        assert self.scm.interventions is not None
        return self.scm.interventions

    @property
    def clamped(self) -> Any:
        """(environments, k): true where one holds a node at a constant."""
        variance = self.nodes.cov.diagonal(0, 1, 2)
        return self.interventions.hits & (variance < CLAMPED_SD**2 * variance[0])

    @property
    def clean(self) -> Any:
        """(k, k), the control's covariance without the error. Rounding must not leave it none."""
        return self.nodes.cov[0] - (1 - 1e-5) * self.error[0]

    @property
    def numbering(self) -> Any:
        """(k,): the latents by the first intervention on each, then the context."""
        hits = self.interventions.hits
        first = hits.argmax(0) + len(hits) * ~hits.any(0)
        return first.argsort(stable=True)

    def standardised(self, seen: Moments, soft: bool) -> tuple[Any, Any]:
        """Return the map (k, k) from centred scores to the nodes' posterior means, and the weights.

        Both go by `numbering`. Each mean has the variance 1 in the control, and the sign by which
        its interventions raise it. The weights are those between the true nodes, scaled likewise.

        Args:
            seen: Of the scores, in the same environments.
            soft: Give every ancestor an edge, since no more is identified.
        """
        xp, order, weights = seen.cov.__array_namespace__(), self.numbering, self.weights
        _, mean, cov = seen.transform(self.unmixing, seen.mean[0])
        eye, clean = xp.eye(len(order)), self.clean
        gain = xp.linalg.solve(self.nodes.cov[0], clean).T
        sign = 1 - 2 * ((mean @ gain.T * self.interventions.hits).sum(0) < 0)
        variance = (gain @ cov[0] * gain).sum(1)
        if soft:
            reach = xp.linalg.matrix_power((eye + (weights != 0)) / 2, len(eye)) * (1 - eye) > 0
            spared = Moments(seen.size, mean, cov - self.error).spared(self.interventions.hits[1:])
            weights = regress(spared.cov, reach)
        scale = sign * (cov[0] - self.error[0]).diagonal().clip(variance) ** 0.5
        unmixing = (sign / variance**0.5)[:, None] * gain @ self.unmixing
        return unmixing[order], (weights * scale[:, None] / scale)[order][:, order] + 0.0


class Proposal(NamedTuple):
    """How to guess at a row's nodes without their error, as if each environment were Gaussian.

    The error is `u @ root`, with a standard normal `u`. Given a row, `u` lies around
    `gain @ (row - mean)`, with the covariance `spread @ spread.T`.

    Attributes:
        mean: (environments, k).
        root, gain, spread: (environments, k, k).
    """

    mean: Array
    root: Array
    gain: Array
    spread: Array

    @classmethod
    def of(cls, seen: Moments, error: Any, least: float = 1e-6) -> "Proposal":
        """`seen` is of the rows with their `error` (environments, k, k).

        Args:
            least: The least variance of `u` that a row leaves.
        """
        xp = seen.cov.__array_namespace__()
        values, axes = xp.linalg.eigh(error)
        root = values.clip(0)[..., None] ** 0.5 * axes.mT
        gain = xp.linalg.solve(seen.cov, root.mT).mT
        values, axes = xp.linalg.eigh(xp.eye(len(root[0])) - gain @ root.mT)
        return cls(seen.mean, root, gain, axes * values.clip(least)[:, None] ** 0.5)

    def draw(self, rows: Array, e: Array, normal: Array) -> tuple[Array, Array]:
        """Return a guess (..., k) for standard `normal` (..., k), and its log weight (...,).

        The density of `rows` (..., k) is the mean of their guesses' density times the weight.
        """
        u = apply(self.gain[e], rows - self.mean[e]) + apply(self.spread[e], normal)
        stretch = jnp.log((self.spread**2).sum(1)).sum(-1)[e]
        return rows - apply(self.root[e].mT, u), 0.5 * ((normal**2 - u**2).sum(-1) + stretch)
