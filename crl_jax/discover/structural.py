"""The density of scores that show the nodes of an `SCM`, with an error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import jax
import numpy as np
from scipy.special import expit, logit

from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.infer.found import Found, Proposal
from crl_jax.infer.moments import Moments, regress
from crl_jax.scm import SCM, Interventions, Joint
from crl_jax.support.compilation import in_chunks

_CHUNK, _GUESSES = 2048, 4


def _guess(model: tuple[SCM, Proposal], z: Any, e: Any, normal: Any) -> tuple[Any, ...]:
    """Return a guess at the nodes without error, its noise terms, and its weighted log-density."""
    (scm, proposal), e = model, e.astype(int)
    z, weight = proposal.draw(z, e, normal)
    return z, scm.noise(z, e), scm.node_log_prob(z, e).sum(-1) + weight


def _guess_in(model: tuple[SCM, Proposal, Any], z: Any, normal: Any) -> tuple[Any, ...]:
    return _guess(model[:2], z, model[2], normal)


def _sample(scm: SCM, normal: Any) -> Any:
    return scm.sample(normal, 0)


@cache
def _compiled(function: Any) -> Any:
    chunks = in_chunks(function, _CHUNK)
    return lambda *given: jax.tree.map(lambda *parts: np.concatenate(parts), *chunks(*given))


def _rows(scm: SCM, choose: Any) -> SCM:
    """Apply `choose` to each array (environments, ...) of the interventions."""
    return scm._replace(interventions=jax.tree.map(choose, scm.interventions))


def _tidied(scm: SCM, order: np.ndarray) -> SCM:
    """Put the nodes in another `order` (k,), and drop the curves and laws that are not used."""
    own, curves, adjacency = scm.interventions, scm.curves, scm.adjacency[order][:, order]
    assert own is not None
    own = jax.tree.map(lambda part: part[:, order] if part.ndim > 1 else part, own)
    laws = jax.tree.map(lambda part: part[order], scm.laws)
    if isinstance(curves, Joint) and curves.line is not None:
        inner, line = curves.inner[order][:, order], curves.line[order][:, order]
        curves = Joint(inner, curves.bias[order], curves.outer[order], line)
        adjacency, curves = (adjacency, curves) if curves.outer.any() else (adjacency * line, None)
    if own.laws and (own.laws.slopes == 1).all():
        laws, own = None, own._replace(laws=None)
    return SCM(adjacency, scm.mean[order], scm.variance[order], curves, laws, own)


@dataclass(frozen=True)
class Structural:
    """A `Density`. Its nodes are the latents and then the context, each on a scale of its own.

    Attributes:
        origin, unmixing: (k,) and (k, k), from the representation to the nodes with their error.
        proposal: For those nodes, in each environment's responders.
        found, clamped: While the fit goes on: what it was made of, and (environments, k), true
            where one holds a node at a constant.
        tested: What explains rows in its place, if anything does.
    """

    origin: np.ndarray
    unmixing: np.ndarray
    scm: SCM
    proposal: Proposal
    found: Any = None
    clamped: Any = None
    tested: Mechanisms | None = None

    @classmethod
    def of(cls, found: Found, places: np.ndarray, wide: bool) -> Self:
        """`places` (environments,) are those in `found`. Unless `wide`, it is the paper's model."""
        order = found.numbering
        mean, cov, error = (
            np.asarray(part, float)[places][:, order] for part in (*found.nodes[1:], found.error)
        )
        proposal = Proposal.of(Moments(None, mean, cov[..., order]), error[..., order])
        scm = _tidied(_rows(found.scm, lambda part: part[places]), order)
        axes = np.asarray(found.origin, float), np.asarray(found.unmixing, float)[order]
        return cls(*axes, scm, proposal, found, found.clamped[places][:, order] & wide)

    @property
    def interventions(self) -> Interventions:
        assert self.scm.interventions is not None
        return self.scm.interventions

    @property
    def shaped(self) -> np.ndarray:
        """(k,): true for a node whose noise is not Gaussian, in some environment."""
        laws = self.interventions.laws
        return np.ptp(laws.slopes, axis=-1).any(0) if laws else np.zeros(len(self.origin), bool)

    @property
    def reliability(self) -> np.ndarray:
        """(d,): each latent's correlation with what it would be without the error."""
        found, d = self.found, self.interventions.hits.any(0).sum()
        clean, total = (np.asarray(part, float) for part in (found.clean, found.nodes.cov[0]))
        shares = (clean @ np.linalg.solve(total, clean)).diagonal() / clean.diagonal()
        return np.sqrt(shares.clip(0, 1))[found.numbering[:d]]

    @property
    def departures(self) -> tuple[str, ...]:
        """What it has that the paper's model lacks, in words."""
        found = {
            "curved mechanisms": self.scm.curves is not None,
            "noise that is not Gaussian": self.shaped.any(),
            "interventions on several latents": self.interventions.hits.sum(1).max() > 1,
            "do-interventions": self.clamped.any(),
        }
        return tuple(name for name, present in found.items() if present)

    def on_edges(self, edges: np.ndarray, seen: Moments) -> Self:
        """Fit lines along `edges` (k, k) to the scores `seen`, with the nodes held as they are."""
        nodes, root = seen.transform(self.unmixing, self.origin), self.proposal.root
        nodes = nodes._replace(cov=nodes.cov - root.mT @ root)
        _, mean, cov = nodes.spared(self.interventions.hits[1:])
        weights = regress(cov, edges)
        own = np.eye(len(edges)) - weights.T
        variance = np.einsum("jk,jkl,jl->j", own, cov, own).clip(0.01 * self.scm.variance)
        scm = self.scm._replace(adjacency=weights, mean=(own * mean).sum(1), variance=variance)
        return replace(self, scm=scm)

    def with_copies(self, sources: np.ndarray, hits: np.ndarray) -> Self:
        """Add interventions that act as the `sources` (some,) do, at `hits` (some, d) alone."""
        places = np.append(np.arange(len(self.interventions.share)), sources + 1)
        own = jax.tree.map(lambda part: part[places], self.interventions)
        own.hits[len(places) - len(sources) :, : hits.shape[1]] &= hits
        proposal = jax.tree.map(lambda part: part[places], self.proposal)
        return replace(self, scm=self.scm._replace(interventions=own), proposal=proposal)

    def nodes(self, h: np.ndarray) -> np.ndarray:
        """Map (rows, k) to the nodes with their error."""
        return (h - self.origin) @ self.unmixing.T

    def _guess(self, z: np.ndarray, e: Any, normal: Any = 0.0) -> tuple[np.ndarray, ...]:
        model, normal = (self.scm, self.proposal), np.broadcast_to(normal, z.shape)
        # In one environment, no row needs matrices of its own.
        if len(some := np.unique(e)) == 1:
            return _compiled(_guess_in)((*model, np.int32(some[0])), z, normal)
        return _compiled(_guess)(model, z, e, normal)

    def log_odds(self, h: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """It is exact without error, and for a Gaussian. Otherwise it rests on one guess."""
        z, hits = self.nodes(h), self.interventions.hits[1:]
        odds = np.zeros((len(h), len(hits)) if which is None else len(h))
        if not len(h):
            return odds
        control = self._guess(z, 0)[2]
        if which is not None:
            return odds + self._guess(z, which + 1)[2] - control
        for e in np.flatnonzero(hits.any(1)):
            odds[:, e] = self._guess(z, e + 1)[2] - control
        return odds

    def explain(self, h: np.ndarray, environment: int) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the nodes and their noise terms, both (rows, k).

        The noise is standard normal if `h` is from that environment. Escapers come last, and have
        no nodes: theirs follow the control's mechanisms.
        """
        if self.tested:
            return self.tested.explain(h, environment)
        rng, e = np.random.default_rng(environment), np.full(len(h), environment)
        if (share := self.interventions.share[environment]) < 1:
            responds = rng.random(len(h)) < expit(self.log_odds(h, e - 1) + logit(share))
            first = np.argsort(~responds, kind="stable")
            h, e = h[first], (e * responds)[first]
        # Of several guesses at each row, one is drawn by their weights.
        count = _GUESSES if self.scm.curves or self.scm.laws else 1
        z = np.tile(self.nodes(h), (count, 1))
        z, noise, weights = self._guess(z, np.tile(e, count), rng.standard_normal(z.shape))
        chosen = (weights + rng.gumbel(size=len(z))).reshape(count, -1).argmax(0)
        z, noise = (part[chosen * len(h) + np.arange(len(h))] for part in (z, noise))
        # What a clamped node still varies by is the encoder's error, which follows no law.
        noise = np.where(self.clamped[e], rng.standard_normal(noise.shape), noise)
        return z[e == environment].astype(float), noise

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        """Draw scores without error. Of several interventions on a node, the last holds."""
        own, last = self.interventions, np.zeros(len(self.origin), int)
        for e in interventions:
            last[np.asarray(own.hits[e + 1])] = e + 1
        nodes = np.arange(len(last))
        scm = _rows(self.scm, lambda part: part[last, nodes][None] if part.ndim > 1 else part[:1])
        z = _compiled(_sample)(scm, rng.standard_normal((n, len(last))))
        return self.origin + np.linalg.solve(self.unmixing, z.T).T

    def from_parents(self, z: np.ndarray) -> np.ndarray:
        """Map the nodes (rows, k) to what their parents give them."""
        return _compiled(SCM.from_parents)(self.scm, z)
