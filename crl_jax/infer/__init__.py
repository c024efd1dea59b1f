"""Inference as pure functions, with no host callback: a whole fit, and the parts that it is of."""

from crl_jax.infer.spec import Spec
from crl_jax.infer.whole import Fit, fit, transform

__all__ = ["Fit", "Spec", "fit", "transform"]
