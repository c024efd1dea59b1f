"""The losses, each behind the `Method` protocol."""

from crl_jax.methods.base import Hyper, Method
from crl_jax.methods.contrastive import Contrastive, notears
from crl_jax.methods.hybrid import Hybrid
from crl_jax.methods.vae import VAE

__all__ = ["VAE", "Contrastive", "Hybrid", "Hyper", "Method", "notears"]
