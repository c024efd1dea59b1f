"""How the latents arise in each environment. To add a model, write its file and list it here."""

from crl_jax.latents.base import Density, Latents
from crl_jax.latents.combined import Combined
from crl_jax.latents.linear_gaussian import LinearGaussian
from crl_jax.latents.noisy import Noisy
from crl_jax.latents.structural import Structural

# The keys are the values of the estimator's `mechanisms`, and the kinds that stored models name.
LATENTS: dict[str, type[Latents]] = {
    "linear": LinearGaussian,
    "nonlinear": Structural,
}


def densities() -> dict[str, type[Density]]:
    """Return every kind that a model may hold. No value of `mechanisms` selects the last two."""
    return {**LATENTS, "noisy": Noisy, "combined": Combined}


def choose_latents(mechanisms: str) -> type[Latents]:
    return LinearGaussian if mechanisms == "auto" else LATENTS[mechanisms]
