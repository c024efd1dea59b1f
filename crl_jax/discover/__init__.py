"""From a representation on the host to its latents, their targets and their graph."""

from crl_jax.discover.read_out import read_structure
from crl_jax.infer.moments import Moments

__all__ = ["Moments", "read_structure"]
