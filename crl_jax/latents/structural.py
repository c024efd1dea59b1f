"""Latents that follow an `SCM`, and are seen through a representation that may have error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import jax
import numpy as np
from scipy.special import expit, logit

from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.read_out import ReadOut
from crl_jax.discover.reading import Reading
from crl_jax.discover.structure import SHIFT_ONLY, Read, Structure
from crl_jax.infer.found import Found, Proposal
from crl_jax.infer.moments import Moments
from crl_jax.latents.linear_gaussian import LinearGaussian
from crl_jax.scm import SCM, Interventions, Joint, Laws, Polynomials
from crl_jax.support.compilation import in_chunks

SHAPED = "noise that is not Gaussian"
_CHUNK, _GUESSES = 2048, 4


def _guess(model: tuple[SCM, Proposal], z: Any, e: Any, normal: Any) -> tuple[Any, ...]:
    """Return a guess at the nodes without error, its noise terms, and its weighted log-density."""
    (scm, proposal), e = model, e.astype(int)
    z, weight = proposal.draw(z, e, normal)
    return z, scm.noise(z, e), scm.node_log_prob(z, e).sum(-1) + weight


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


def _covariance_change(white: Moments, hits: np.ndarray) -> float:
    """Return the mean nats by which an intervention changes the covariance, beyond chance."""
    k = white.mean.shape[1]
    chance = k * (k + 1) / 4 * (1 / white.size + 1 / white.size[0])
    return float((white._replace(mean=0 * white.mean).divergence() - chance)[hits.any(1)].mean())


@dataclass(frozen=True)
class Structural:
    """A `Latents`. Its nodes are the latents and then the context, each on a scale of its own.

    Attributes:
        structure: Its latents are standardised posterior means. Its mechanisms only whiten.
        origin, unmixing: (k,) and (k, k), from the representation to the nodes with their error.
        proposal: For those nodes, in each environment's responders.
        source: What it was read by and from, while the fit goes on.
    """

    structure: Structure
    origin: np.ndarray
    unmixing: np.ndarray
    scm: SCM
    proposal: Proposal
    source: tuple[ReadOut, Found] | None = None

    @classmethod
    def fit(cls, reading: Reading, read: Read) -> Self:
        reader = ReadOut(reading)
        return cls.of(reading, reader, reader.widest(reader.linear()))

    @classmethod
    def linear(cls, reading: Reading, reader: ReadOut) -> Self:
        return cls.of(reading, reader, reader.linear())

    @classmethod
    def of(cls, reading: Reading, reader: ReadOut, found: Found) -> Self:
        """Return what `reader` has `found` in some rows, standardised on all those of `reading`."""
        # An intervention that was not read is like the control.
        places = np.zeros(len(reading.groups), int)
        places[reader.environments] = np.arange(len(reader.environments))
        order, soft = found.numbering, reading.intervention != "perfect"
        scm = _tidied(_rows(found.scm, lambda part: part[places]), order)
        hits = np.asarray(found.interventions.hits)[places][:, order]
        d, k, own = hits.any(0).sum(), len(order), reader.environments
        standard, weights = found.standardised(Moments(*(p[own] for p in reading.moments)), soft)
        _, mean, cov = reading.moments.transform(standard, reading.moments.mean[0])
        strength = mean**2 + np.log(cov.diagonal(0, 1, 2)) ** 2 / 2
        responders = Moments(*(part[places] for part in reader.responders[0]))
        change = _covariance_change(responders.whitened(), hits)
        origin, unmixing = np.asarray(found.origin, float), np.asarray(found.unmixing, float)[order]
        structure = Structure(
            origin=reading.moments.mean[0],
            unmixing=standard,
            loadings=np.linalg.pinv(standard).T[:d],
            crosstalk=Crosstalk.none(k, d),
            targets=np.where(hits.any(1), (strength * hits).argmax(1), -1)[1:],
            adjacency=weights[:d, :d] * (change >= SHIFT_ONLY) + 0.0,
            scores=np.asarray(found.edges.scores, float)[np.ix_(order[:d], order[:d])],
            thresholds=np.asarray(found.edges.thresholds, float)[order][:d],
            order=np.argsort(np.asarray(found.rank)[order][:d]).tolist(),
            identified="span" if change < SHIFT_ONLY else "order" if soft else "graph",
            mechanisms=Mechanisms.of_control(reading.whitener, origin, len(hits) - 1),
            covariance_change=change,
            hits=hits[1:, :d],
            backward=np.asarray(found.backward, float)[np.ix_(order[:d], order[:d])],
        )
        mean, cov, error = (
            np.asarray(part, float)[places][:, order] for part in (*found.nodes[1:], found.error)
        )
        proposal = Proposal.of(Moments(None, mean, cov[..., order]), error[..., order])
        return cls(structure, origin, unmixing, scm, proposal, (reader, found))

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
    def clamped(self) -> np.ndarray:
        """(environments, k): true where one holds a node at a constant."""
        clamped = np.zeros_like(self.interventions.hits)
        if self.source:
            reader, found = self.source
            clamped[reader.environments] = found.clamped[:, found.numbering]
        return clamped

    @property
    def is_flexible(self) -> bool:
        """Whether it was read with curves and laws allowed, be they used or not."""
        return self.source is not None and self.source[1].scm.curves is not None

    @property
    def reliability(self) -> np.ndarray:
        """(d,): each latent's correlation with what it would be without the error."""
        assert self.source is not None
        found = self.source[1]
        clean = (total := np.asarray(found.nodes.cov[0], float)) - found.error[0]
        shares = (clean @ np.linalg.solve(total, clean)).diagonal() / clean.diagonal()
        return np.sqrt(shares.clip(0, 1))[found.numbering[: self.structure.d]]

    @property
    def departures(self) -> tuple[str, ...]:
        """What it has that the paper's model lacks, in words."""
        found = {
            "curved mechanisms": self.scm.curves is not None,
            SHAPED: self.shaped.any(),
            "interventions on several latents": self.structure.target_matrix.sum(1).max() > 1,
            "do-interventions": self.clamped.any(),
        }
        return tuple(name for name, present in found.items() if present)

    def on_its_edges(self, reading: Reading) -> Self:
        """Fit the SCM again, after `with_structure` has changed the graph."""
        assert self.source is not None
        reader, found = self.source
        latents = found.numbering[: self.structure.d]
        known = np.asarray(found.weights) != 0
        known[np.ix_(latents, latents)] = self.structure.adjacency != 0
        again = self.of(reading, reader, reader.flexible(found, known))
        kept = {name: getattr(self.structure, name) for name in ("scores", "thresholds", "order")}
        return replace(again, structure=replace(again.structure, **kept))

    def refit(self, reading: Reading, read: Read) -> Self:
        assert self.source is not None
        return self if reading is self.source[0].reading else self.fit(reading, read)

    def stability(self, reading: Reading, read: Read, seed: int) -> np.ndarray:
        assert self.source is not None
        latents, found = self.source[1].numbering[: self.structure.d], self.structure
        shares = np.asarray(self.source[1].edges.stability, float)[np.ix_(latents, latents)]
        if found.identified == "order":
            # A path is as stable as its weakest edge.
            for via in range(found.d):
                shares = np.maximum(shares, np.minimum(shares[:, [via]], shares[via]))
        return shares * (found.identified != "span")

    def with_structure(self, structure: Structure) -> Self:
        """Only the graph and the idle interventions may differ."""
        own, idle = self.interventions, np.flatnonzero(structure.targets < 0) + 1
        places = np.where(np.isin(every := np.arange(len(own.share)), idle), 0, every)
        proposal = jax.tree.map(lambda part: part[places], self.proposal)
        scm = _rows(self.scm, lambda part: part[places])
        return replace(self, structure=structure, scm=scm, proposal=proposal)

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
        rows = z, np.broadcast_to(e, len(z)), np.broadcast_to(normal, z.shape)
        return _compiled(_guess)((self.scm, self.proposal), *rows)

    def own_log_odds(self, h: np.ndarray, interventions: np.ndarray) -> np.ndarray:
        """It is exact without error, and for a Gaussian. Otherwise it rests on one guess."""
        if not len(z := self.nodes(h)):
            return np.zeros(0)
        return (self._guess(z, interventions + 1)[2] - self._guess(z, 0)[2]).astype(float)

    def log_odds(self, h: np.ndarray) -> np.ndarray:
        z, odds = self.nodes(h), np.zeros((len(h), len(self.structure.targets)))
        control = self._guess(z, 0)[2]
        for e in np.flatnonzero(self.structure.targets >= 0):
            odds[:, e] = self._guess(z, e + 1)[2] - control
        return odds

    def explain(self, h: np.ndarray, environment: int) -> tuple[np.ndarray, np.ndarray]:
        rng, e = np.random.default_rng(environment), np.full(len(h), environment)
        if (share := self.interventions.share[environment]) < 1:
            responds = rng.random(len(h)) < expit(self.own_log_odds(h, e - 1) + logit(share))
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

    def record(self) -> dict[str, Any]:
        def plain(part: Any) -> Any:
            fields = getattr(part, "_fields", ())
            return dict(zip(fields, map(plain, part), strict=True)) if fields else part

        nodes = {"origin": self.origin, "unmixing": self.unmixing}
        own = {"nodes": nodes, "scm": plain(self.scm), "proposal": plain(self.proposal)}
        return LinearGaussian(self.structure).record() | own

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        def with_laws(part: dict[str, Any]) -> dict[str, Any]:
            return part | {"laws": part["laws"] and Laws(**part["laws"])}

        scm, curves = with_laws(record["scm"]), record["scm"]["curves"]
        scm["curves"] = curves and (Polynomials if "degrees" in curves else Joint)(**curves)
        scm["interventions"] = Interventions(**with_laws(scm["interventions"]))
        structure, proposal = LinearGaussian.from_record(record).structure, record["proposal"]
        return cls(structure, **record["nodes"], scm=SCM(**scm), proposal=Proposal(**proposal))
