"""A linear SCM that was read from some of very many interventions, extended to them all."""

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.infer.found import Found
from crl_jax.infer.hits import Rules, choose_hits, prices
from crl_jax.infer.linear import LEAST_VARIANCE, cut_gains
from crl_jax.infer.moments import Moments, apply
from crl_jax.scm import Interventions, moments

_ROUNDS = 6
# Taking the error off can leave a direction less variance than this, or none.
_LEAST_CLEAN = 0.05


def extend(found: Found, read: Array, seen: Moments, error: Array, rules: Rules) -> Found:
    """Find each intervention's hits, means and variances by EM. The nodes and the graph stay.

    Args:
        read: (some,), the places in `seen` of the environments of `found`. Those keep their hits.
        seen, error: Of the responders' scores, and (environments, k, k), of their error.
    """
    with jax.default_matmul_precision("highest"):
        whitener, everyone = seen.whitener(), jnp.arange(len(seen.size))
        price = prices(seen.whitened(), whitener @ error[0] @ whitener)
        seen, error = seen.transform(found.unmixing, found.origin), found.unmixing @ error
        error = error @ found.unmixing.T
        error *= found.error[0].trace() / error[0].trace().clip(1e-30)
        latents = found.interventions.hits.any(0)

        def advance(number: Array, state: tuple[Found, Moments]) -> tuple[Found, Moments]:
            nodes = state[1]
            # At first the nodes are known only roughly, which would pass for further hits.
            limits = jnp.where(number == 0, rules.limits.clip(max=1), rules.limits)
            gains = jnp.where(latents, cut_gains(found.scm, nodes), -jnp.inf)
            hits = choose_hits(gains, price, rules._replace(limits=limits, latents=0))
            hits = hits.at[read].set(found.interventions.hits)
            variance = nodes.cov.diagonal(0, 1, 2).clip(LEAST_VARIANCE)
            own = Interventions(hits, 0 * variance, nodes.mean, variance, jnp.ones(len(hits)))
            mean, cov = moments(scm := found.scm._replace(interventions=own), everyone)
            gain = jnp.linalg.solve(cov + error, cov).mT
            expected = mean + apply(gain, seen.mean - mean)
            spread = cov + gain @ (seen.cov - cov - error) @ gain.mT
            model = Moments(seen.size, mean, cov + error)
            return found._replace(scm=scm, nodes=model), Moments(seen.size, expected, spread)

        values, axes = jnp.linalg.eigh(seen.cov - error)
        clean = seen._replace(cov=axes * values.clip(_LEAST_CLEAN)[:, None] @ axes.mT)
        first = advance(jnp.array(0), (found, clean))
        return jax.lax.fori_loop(1, _ROUNDS, advance, first)[0]._replace(error=error)
