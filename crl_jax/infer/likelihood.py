"""The likelihood of rows under an SCM with every freedom: curves, laws of noise and escapers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.infer.found import Found, Proposal
from crl_jax.infer.graph import forward
from crl_jax.infer.linear import LEAST_VARIANCE
from crl_jax.infer.moments import Moments, unit
from crl_jax.scm import SCM, Interventions, Joint, Laws

_UNITS = 12
_KNOTS, _ROUNDING = np.array([-2.4, -1.5, -0.9, -0.3, 0.3, 0.9, 1.5, 2.4], np.float32), 0.4
# In nats a row. Each grows with the logarithm of a size past `_SMALL`, so it spares large ones.
EDGE_PRICE, CURVE_PRICE, LAW_PRICE, _SMALL = 7e-4, 3e-4, 5e-4, 0.1
# Adam moves every parameter by about as much, and a share's logit must travel far.
_SHARE_GAIN = 3.0


class Parameters(NamedTuple):
    """What is trained. Arrays over environments hold the control's values, then each hit's.

    Attributes:
        unmixing: (k, k), from white scores to the nodes. Each row counts as of length 1.
        line, inner, bias, outer: As in `Joint`, in standard deviations of each effect's noise.
        mean, log_sd: (environments, k).
        shape: (environments, k, knots + 1), of a law's log slopes. A hit's adds to the control's.
        share: (environments,), on the scale of a logit.
    """

    unmixing: Array
    line: Array
    inner: Array
    bias: Array
    outer: Array
    mean: Array
    log_sd: Array
    shape: Array
    share: Array


class Freedom(NamedTuple):
    """What the SCM may have. It is traced, so that one program serves any design and graph.

    Attributes:
        hits: (environments, k).
        edges: (k, k).
        curves, laws: (k,), true where a mechanism may be curved, or noise not Gaussian.
        escapers: (environments,), true where some rows may not respond.
    """

    hits: Array
    edges: Array
    curves: Array
    laws: Array
    escapers: Array

    @classmethod
    def of(cls, found: Found, flexible: Array | bool) -> "Freedom":
        """Allow the hits, the escapers and the order of `found`; if `flexible`, curves and laws."""
        hits, share = found.interventions.hits, found.interventions.share
        hit = hits.any(0)
        return cls(hits, forward(found.rank, hit), hit & flexible, hit & flexible, share < 1)


class Setting(NamedTuple):
    """What stays fixed while `Parameters` are trained.

    Attributes:
        origin, whitener: (k,) and (k, k), which make the control's scores white.
        proposal: For the white scores of all rows, with their escapers.
        weight: (environments,), of each one's mean log-density. They add up to 1.
    """

    origin: Array
    whitener: Array
    proposal: Proposal
    weight: Array

    @classmethod
    def of(cls, seen: Moments, found: Found) -> "Setting":
        whitener, xp = seen.whitener(), seen.cov.__array_namespace__()
        mixing = whitener @ xp.linalg.inv(found.unmixing)
        # The error that is handed over may be more than a direction has in all.
        proposal = Proposal.of(seen.whitened(), mixing @ found.error @ mixing.T, least=0.1)
        # Each environment gives a batch as many rows, so a large one's cannot count in full.
        weight = seen.size.clip(max=2 * seen.size.mean())
        return cls(seen.mean[0], whitener, proposal, weight / weight.sum())

    def clean(self, h: Array, normal: Array) -> tuple[Array, Array]:
        """Guess at white scores without error, and weigh the guesses, as `Proposal.draw` does.

        Args:
            h: (environments, rows, k).
            normal: (guesses, environments, rows, k).
        """
        white = (h - self.origin) @ self.whitener
        return self.proposal.draw(white, jnp.arange(len(h))[:, None], normal)


def _laws(log_slopes: Any) -> Laws:
    zeros: Any = np.zeros(log_slopes.shape[:-1], np.float32)
    slopes = log_slopes.__array_namespace__().exp(log_slopes)
    return Laws(zeros[..., None] + _KNOTS, slopes, zeros, zeros + _ROUNDING)


def flexible_form(scm: SCM) -> SCM:
    """Restate a linear Gaussian `scm` with silent units and straight laws, as `scm_of` has them."""
    if scm.curves is not None:
        return scm
    assert scm.interventions is not None
    k, rng, own = len(scm.mean), np.random.default_rng(0), scm.interventions
    inner, bias = rng.uniform(-0.5, 0.5, (k, k, _UNITS)), rng.uniform(-1.5, 1.5, (k, _UNITS))
    curves = Joint(*(np.float32(part) for part in (inner, bias, 0 * bias)), scm.adjacency)  # type: ignore[arg-type, call-arg]
    laws, usual = (
        _laws(np.zeros((*part.shape, len(_KNOTS) + 1), np.float32)) for part in (own.mean, scm.mean)
    )
    edges = (scm.adjacency != 0).astype(np.float32)
    return SCM(edges, scm.mean, scm.variance, curves, usual, own._replace(laws=laws))


def first_parameters(found: Found, setting: Setting) -> Parameters:
    """Return those of `found`. With curves, its nodes must be as `scm_of` gave them, or nearly."""
    scm, xp = flexible_form(found.scm), setting.origin.__array_namespace__()
    own, curves, sd = scm.interventions, scm.curves, scm.variance**0.5
    assert isinstance(curves, Joint) and own and own.laws and scm.laws and curves.line is not None
    unmixing, line = found.unmixing @ xp.linalg.inv(setting.whitener), scm.adjacency * curves.line
    scale, shift = (
        xp.linalg.norm(unmixing, axis=1),
        found.unmixing @ (setting.origin - found.origin),
    )
    shape = xp.log(own.laws.slopes / scm.laws.slopes) * own.hits[..., None]
    share = own.share.clip(0.05, 0.95)
    return Parameters(
        unmixing=unit(unmixing),
        line=line * scale[:, None] / sd,
        inner=curves.inner,
        bias=curves.bias,
        outer=curves.outer / sd[:, None],
        mean=(xp.where(own.hits, own.mean, scm.mean + shift @ line) - shift) / scale,
        log_sd=0.5 * xp.log(xp.where(own.hits, own.variance, scm.variance) / scale**2),
        shape=xp.concat([xp.log(scm.laws.slopes)[None], shape[1:]]),
        share=xp.log(share / (1 - share)) / _SHARE_GAIN,
    )


def scm_of(params: Parameters, freedom: Freedom) -> SCM:
    """Return the SCM of the nodes. Its adjacency is 1 at each edge; its curves hold weights."""
    variance = jnp.exp(2 * params.log_sd) + LEAST_VARIANCE
    sd, shape = jnp.sqrt(variance[0]), params.shape.at[1:].add(params.shape[0])
    outer = params.outer * (freedom.curves * sd)[:, None]
    laws, zeros = _laws(shape * freedom.laws[:, None]), 0 * variance
    share = jnp.where(freedom.escapers, jax.nn.sigmoid(_SHARE_GAIN * params.share), 1)
    return SCM(
        adjacency=freedom.edges.astype(float),
        mean=params.mean[0],
        variance=variance[0],
        curves=Joint(params.inner, params.bias, outer, params.line * sd),
        laws=jax.tree.map(lambda part: part[0], laws),
        interventions=Interventions(freedom.hits, zeros, params.mean, variance, share, laws),
    )


def _price(squares: Array) -> Array:
    return jnp.log1p(jnp.sqrt(squares + 1e-5) / _SMALL).sum()


def penalty(params: Parameters, freedom: Freedom) -> Array:
    """Return the price of the edges, the curves and the laws, in nats a row."""
    bends = (params.inner**2 * (params.outer**2 + 0.01)).sum(-1) * freedom.curves
    edges = (params.line**2 + bends) * freedom.edges
    shapes = (params.shape**2).sum(-1)
    # A curve can hide in a law, and the reverse, unless a node's law is the same everywhere.
    laws = _price(shapes[0]) + 3 * jnp.sqrt(shapes[1:] + 1e-5).sum()
    curves = (params.outer**2).sum() + 0.1 * (params.inner**2).sum()
    return EDGE_PRICE * _price(edges) + CURVE_PRICE * curves + LAW_PRICE * laws


def log_likelihood(
    params: Parameters, freedom: Freedom, setting: Setting, h: Array, normal: Array
) -> Array:
    """Return a bound on the mean log-density of scores `h` (environments, rows, k).

    It is exact for scores without error, and for Gaussian ones.

    Args:
        normal: (guesses, environments, rows, k), for the guesses at the scores without error.
    """
    scm, unmixing, e = scm_of(params, freedom), unit(params.unmixing), jnp.arange(len(h))[:, None]
    clean, weights = setting.clean(h, normal)
    density = jax.nn.logsumexp(scm.log_prob(clean @ unmixing.T, e) + weights, 0) - jnp.log(
        len(clean)
    )
    return setting.weight @ density.mean(1) + jnp.linalg.slogdet(unmixing)[1]


def opposed(normal: Array, guesses: int) -> Array:
    """Map (...) to (guesses, ...), for one guess or for two opposite ones."""
    return jnp.stack([normal, -normal][:guesses])


def blank(environments: int, k: int) -> tuple[Parameters, Freedom, Setting]:
    """Return zeros of the right shapes."""
    each, square, units, zeros = (environments, k), (k, k), (k, _UNITS), jnp.zeros
    shapes = square, square, (k, *units), units, units, each, each, (*each, len(_KNOTS) + 1)
    proposal = Proposal(zeros(each), *[zeros((*each, k))] * 3)
    return (
        Parameters(*map(zeros, (*shapes, environments))),
        Freedom(*map(zeros, (each, square, k, k, environments))),
        Setting(zeros(k), zeros(square), proposal, zeros(environments)),
    )
