"""After training, in float64 on the host: targets, alignment, the graph and its checks."""

from crl_jax.discover.structure import read_structure
from crl_jax.infer.moments import Moments

__all__ = ["Moments", "read_structure"]
