"""The one structural causal model: simulated from, trained, read out, checked and sampled."""

from crl_jax.scm.curves import Additive, Joint, Polynomials
from crl_jax.scm.laws import Laws
from crl_jax.scm.model import SCM, Interventions, intervene, moments

__all__ = [
    "SCM",
    "Additive",
    "Interventions",
    "Joint",
    "Laws",
    "Polynomials",
    "intervene",
    "moments",
]
