"""How the latents arise in each environment. To add a model, write its file and list it here."""

from crl_jax.latents.base import Latents
from crl_jax.latents.linear_gaussian import LinearGaussian

# The keys are the values of the estimator's `mechanisms`, and the kinds that stored models name.
LATENTS: dict[str, type[Latents]] = {
    "linear": LinearGaussian,
}


def choose_latents(mechanisms: str) -> type[Latents]:
    return LinearGaussian if mechanisms == "auto" else LATENTS[mechanisms]
