"""A structural causal model with additive noise, and its interventions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.scm.curves import Curves
from crl_jax.scm.laws import Laws
from crl_jax.support.inverse import inverse

# The times round a loop after which a gain of 0.8 leaves less than the rounding error.
_LAPS = 80
Environment = Array | int | None


class Interventions(NamedTuple):
    """What each environment changes. Arrays are (environments, d), and the control is first.

    Attributes:
        hits: True where it replaces a node's mechanism. A node that nothing hits is context.
        kept: The share of its parents' effect that a hit node keeps: 0 is a perfect intervention.
        mean, variance, laws: Of a hit node's noise. A variance of 0 makes it a do-intervention.
        share: (environments,), of the rows that respond. The others are like the control's.
    """

    hits: Array
    kept: Array
    mean: Array
    variance: Array
    share: Array
    laws: Laws | None = None


class SCM(NamedTuple):
    """`z = z @ adjacency + mean + sqrt(variance) * noise`, or curved by `curves(adjacency, z)`.

    Its methods take nodes `z` (..., d) and environments `e` that broadcast against (...,).
    None is the control.

    Attributes:
        adjacency: (d, d), where [i, j] is the weight of the edge i -> j, and 0 rules one out.
        mean, variance: (d,), of each node's noise.
        laws: (d,), of the noise. None is Gaussian.
        interventions: None has the control alone.
    """

    adjacency: Array
    mean: Array
    variance: Array
    curves: Curves | None = None
    laws: Laws | None = None
    interventions: Interventions | None = None

    def mechanisms(self, e: Environment = None) -> Interventions:
        """Return the parts (..., d) of every node's equation, among the responders to `e`."""
        ones = jnp.ones_like(self.mean)
        usual = Interventions(ones == 0, ones, self.mean, self.variance, ones[0], self.laws)
        if self.interventions is None or e is None:
            return usual
        own = jax.tree.map(lambda part: jnp.asarray(part)[e], self.interventions)

        def choose(new: Array, old: Array) -> Array:
            return jnp.where(own.hits.reshape(own.hits.shape + (1,) * (old.ndim - 1)), new, old)

        chosen = jax.tree.map(choose, own._replace(share=None), usual._replace(share=None))  # type: ignore[arg-type]
        return chosen._replace(share=own.share)

    def from_parents(self, z: Array) -> Array:
        """Return (..., d): what its parents give each node in the control."""
        if self.curves is None:
            return jnp.matmul(z, self.adjacency, precision="highest")
        return self.curves(self.adjacency, z)

    def slopes(self, z: Array) -> Array:
        """Return (..., d, d): the slope of `from_parents` of node j in node i."""
        return jnp.vectorize(jax.jacfwd(self.from_parents), signature="(d)->(j,i)")(z).mT

    def _terms(self, z: Array, parents: Array, e: Environment) -> tuple[Array, Array]:
        """Return the standard normal noise and each node's log-density, both (..., d)."""
        own = self.mechanisms(e)
        noise = (z - own.kept * parents - own.mean) * jax.lax.rsqrt(own.variance)
        normal, stretch = own.laws.to_normal(noise) if own.laws else (noise, 0.0)
        return normal, stretch - 0.5 * (normal**2 + jnp.log(2 * jnp.pi * own.variance))

    def noise(self, z: Array, e: Environment = None) -> Array:
        """Return (..., d): independent and standard normal, among the responders to `e`."""
        return self._terms(z, self.from_parents(z), e)[0]

    def node_log_prob(self, z: Array, e: Environment = None) -> Array:
        """Return (..., d): each node's log-density given its parents, in rows that respond."""
        return self._terms(z, self.from_parents(z), e)[1]

    def log_joint(self, z: Array, e: Environment = None) -> tuple[Array, Array]:
        """Return the log-densities (...,) of `z` with a response to `e`, and with an escape."""
        parents, share = self.from_parents(z), self.mechanisms(e).share
        responding, control = (self._terms(z, parents, own)[1].sum(-1) for own in (e, None))
        # Written so that a share of exactly 1 has a gradient too.
        escaping = jnp.where(share < 1, jnp.log1p(-jnp.where(share < 1, share, 0)), -jnp.inf)
        return responding + jnp.log(share), control + escaping

    def log_prob(self, z: Array, e: Environment = None) -> Array:
        """Return (...,): the log-density in `e`, with its escapers. With a loop, add `volume`."""
        return jnp.logaddexp(*self.log_joint(z, e))

    def volume(self, z: Array, e: Environment = None) -> Array:
        """Return (...,): what loops add to the log-density of rows that respond. A DAG adds 0."""
        feedback = self.slopes(z) * self.mechanisms(e).kept[..., None, :]
        return jnp.linalg.slogdet(jnp.eye(z.shape[-1]) - feedback)[1]

    def sample(
        self,
        noise: Array,
        e: Environment = None,
        loops: bool = False,
        heteroscedasticity: float = 0.0,
    ) -> Array:
        """Undo `noise`, which gives nodes (n, d) of one environment.

        Args:
            heteroscedasticity: As in `Design`. `log_prob` does not know of it.
        """
        own, d = self.mechanisms(e), noise.shape[-1]
        noise = own.laws.from_normal(noise) if own.laws else noise
        first = own.mean + jnp.sqrt(own.variance) * noise
        if self.curves is None and not heteroscedasticity:
            return jnp.matmul(first, total_effects(self.adjacency * own.kept), precision="highest")

        def settle(_: Array, z: Array) -> Array:
            given = own.kept * self.from_parents(z)
            if heteroscedasticity:
                given += heteroscedasticity * jnp.tanh(given) * (first - own.mean)
            return first + given

        # Each pass settles one more generation, so no order is needed.
        return jax.lax.fori_loop(0, _LAPS * d if loops else d - 1, settle, first)


def intervene(
    scm: SCM,
    target: Array | int,
    mean: Array | float,
    variance: Array | float,
    parent_scale: Array | float = 0.0,
) -> SCM:
    """Replace the mechanism of `target`. A negative target changes nothing.

    `parent_scale` multiplies the weights of its parents: 0 makes the intervention perfect. With a
    `variance` of 0 as well, it holds the node at `mean`.
    """
    hit = jnp.arange(scm.mean.shape[0]) == target
    return scm._replace(
        adjacency=scm.adjacency * jnp.where(hit, parent_scale, 1.0),
        mean=jnp.where(hit, mean, scm.mean),
        variance=jnp.where(hit, variance, scm.variance),
    )


def total_effects(adjacency: Array) -> Array:
    """Return (d, d), where [i, j] is the change in node j per unit of node i's noise."""
    d = adjacency.shape[0]
    # Squaring sums I + A + A² + … without a solver. Without a loop it ends at A^(d-1).
    with jax.default_matmul_precision("highest"):
        total, power = jnp.eye(d), jnp.asarray(adjacency)
        for _ in range((_LAPS * d).bit_length()):
            total, power = total + total @ power, power @ power
    return total


def moments(scm: SCM, e: Environment = None) -> tuple[Array, Array]:
    """Return the nodes' mean (..., d) and covariance (..., d, d), among the responders to `e`."""
    if scm.curves is not None or scm.laws is not None:
        raise ValueError("Curved mechanisms have no moments in closed form. Use sample_latents.")
    own = scm.mechanisms(e)
    effects = inverse(jnp.eye(len(scm.mean)) - scm.adjacency * own.kept[..., None, :])
    with jax.default_matmul_precision("highest"):
        mean = (own.mean[..., None] * effects).sum(-2)
        return mean, (effects.mT * own.variance[..., None, :]) @ effects
