"""A nonlinear model of counts: a variational autoencoder with a negative binomial decoder."""

from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.special import gammaln

from crl_jax.methods.base import Hyper, Info, Params
from crl_jax.nn.tables import MLP, Encoder

MOST_SCORES = 64
# Adam moves every weight by about as much, so those that must travel far are scaled up.
CURVE_GAIN = SHIFT_GAIN = 3.0
# It brings the scores, whose noise has the variance 1, near to that variance in all.
SCORE_GAIN = 0.4
# The gamma function is slow, and only the dispersions need it. A few rows a step suffice for them.
_DISPERSION_ROWS = 8
_LARGEST_LOG = 25.0


def _net(hidden: int, outputs: int) -> nn.Module:
    return Encoder(MLP((hidden,)), outputs, skip=True)


def _log_rates(params: Params, z: Array) -> Array:
    """Map (rows, k) to (rows, features).

    Each feature has a curve of its own along one direction, which may switch or peak. A network
    of shared units would need one unit for each of those, so it only adds what they miss.
    """
    curves, weights = params["curves"], params["decoder"]
    shared = _net(*weights["params"]["out"]["kernel"].shape).apply(weights, z)
    drive = jnp.tanh(z @ curves["direction"] + curves["threshold"])
    return shared + CURVE_GAIN * drive * (curves["rise"] + drive * curves["peak"])


def _networks(key: Array, features: int, k: int, outputs: int, widths: tuple[int, int]) -> Params:
    first, second = jax.random.split(key)
    curves = {name: jnp.zeros(features) for name in ("threshold", "rise", "peak")}
    return {
        "encoder": _net(widths[0], outputs).init(first, jnp.zeros((1, min(features, MOST_SCORES)))),
        "decoder": _net(widths[1], features).init(second, jnp.zeros((1, k))),
        "curves": curves | {"direction": jnp.zeros((k, features))},
    }


class Cells(NamedTuple):
    """The parts of a row, in the order in which `CountVAE` takes them side by side.

    Attributes:
        environment: (rows, 1), 0 for the control.
        log_size: (rows, 1), relative to a typical row.
        scores: (rows, m), the leading factors.
        design: (rows, covariates).
        counts: (rows, features).
    """

    environment: Array
    log_size: Array
    scores: Array
    design: Array
    counts: Array


@dataclass(frozen=True)
class CountVAE:
    """A `Method` on rows of `Cells`. Each row names its environment, so batches may mix them.

    The control's latents are standard normal. In a share of its rows, an intervention changes the
    law of one coordinate given the others.
    """

    k: int
    features: int
    covariates: int
    environments: int
    hidden: int
    decoder_hidden: int

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (groups, rows, columns)."""
        widths, each = (self.hidden, self.decoder_hidden), (self.environments, self.k)
        return _networks(key, self.features, self.k, 2 * self.k, widths) | {
            "depth": jnp.full(self.k, -0.3),
            "covariates": jnp.zeros((self.covariates, self.features)),
            "log_shape": jnp.full(self.features, 2.5),
            "prior": {
                "direction": jnp.ones(each),
                "change": jnp.zeros(each),
                "mean": jnp.zeros(self.environments),
                "share": jnp.ones(self.environments),
            },
        }

    def cells(self, rows: Array) -> Cells:
        """Split (rows, columns) into its parts."""
        m = 2 + min(self.features, MOST_SCORES)
        return Cells(*jnp.split(rows, [1, 2, m, m + self.covariates], 1))

    def posterior(self, params: Params, scores: Array, log_size: Array) -> tuple[Array, Array]:
        """Return the latents' mean and log standard deviation, (rows, k). No label is used."""
        out = _net(self.hidden, 2 * self.k).apply(params["encoder"], SCORE_GAIN * scores)
        mean, log_sd = jnp.split(jnp.asarray(out), 2, 1)
        return mean, jnp.minimum(log_sd + log_size * params["depth"], 1.0)

    def log_rates(self, params: Params, z: Array) -> Array:
        """Map (rows, k) to the log mean counts (rows, features) of a typical row."""
        return _log_rates(params, z)

    @staticmethod
    def _log_odds(prior: Params, z: Array, environment: Array) -> Array:
        """Return (rows,), the log-density of `z` in its environment less that in the control."""
        direction = prior["direction"] / jnp.linalg.norm(prior["direction"], axis=1, keepdims=True)
        equation, share = direction + prior["change"], prior["share"][environment]
        old = (z * direction[environment]).sum(1)
        new = (z * equation[environment]).sum(1) - SHIFT_GAIN * prior["mean"][environment]
        volume = jnp.log(jnp.abs((direction * equation).sum(1)) + 1e-6)[environment]
        odds = 0.5 * (old**2 - new**2) + volume
        return (jnp.logaddexp(odds + share, 0) - jax.nn.softplus(share)) * (environment > 0)

    def loss(self, params: Params, key: Array, batch: Array, hyper: Hyper) -> tuple[Array, Info]:
        """Return the negative evidence bound of `batch` (groups, rows, columns), in nats a row."""
        cells = self.cells(batch.reshape(-1, batch.shape[-1]))
        mean, log_sd = self.posterior(params, cells.scores, cells.log_size)
        z = mean + jnp.exp(log_sd) * jax.random.normal(key, mean.shape)
        odds = self._log_odds(params["prior"], z, cells.environment[:, 0].astype(int))
        divergence = ((0.5 * (mean**2 + jnp.exp(2 * log_sd) - 1) - log_sd).sum(1) - odds).mean()

        logs = _log_rates(params, z) + cells.design @ params["covariates"] + cells.log_size
        x, logs = cells.counts, jnp.minimum(logs, _LARGEST_LOG)
        log_shape, few = params["log_shape"].clip(-4, 7), slice(_DISPERSION_ROWS)
        shape = jnp.exp(log_shape)
        of_rates = _surprise(x, logs, stop_gradient(shape)).sum(1).mean()
        constant = gammaln(shape) - shape * log_shape + gammaln(x[few] + 1)
        whole = _surprise(x[few], stop_gradient(logs[few]), shape) - gammaln(x[few] + shape)
        # The value is the few rows' whole likelihood. The rates get their gradient from all rows.
        surprise = (whole + constant).sum(1).mean() + (of_rates - stop_gradient(of_rates))
        info = {"reconstruction": surprise / self.features, "divergence": divergence}
        return surprise + hyper.likelihood_weight * divergence, info


def _surprise(x: Array, logs: Array, shape: Array) -> Array:
    """Return the terms of the negative binomial's negative log-likelihood that hold its mean."""
    return (x + shape) * jnp.log(shape + jnp.exp(logs)) - x * logs


@dataclass(frozen=True)
class CurvedMap:
    """What is kept of a `CountVAE`: from features to `k` scores with standard noise, and back."""

    k: int
    hidden: int
    decoder_hidden: int

    def init(self, key: Array, batch: Array) -> Params:
        """Return parameters for batches shaped like `batch` (environments, rows, features)."""
        p = batch.shape[-1]
        return _networks(key, p, self.k, self.k, (self.hidden, self.decoder_hidden)) | {
            "scores": jnp.eye(p, min(p, MOST_SCORES)),
            "units": {"mean": jnp.zeros(p), "scale": jnp.ones(p)},
        }

    def encode(self, params: Params, x: Array) -> Array:
        """Map (rows, features) to (rows, k)."""
        return jnp.asarray(_net(self.hidden, self.k).apply(params["encoder"], x @ params["scores"]))

    def decode(self, params: Params, h: Array) -> Array:
        """Map (rows, k) to the standardised log(1 + expected count), (rows, features)."""
        logs = jax.nn.softplus(jnp.minimum(_log_rates(params, h), _LARGEST_LOG))
        return (logs - params["units"]["mean"]) / params["units"]["scale"]
