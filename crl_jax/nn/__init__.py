"""Flax modules: encoders, the decoder and the log-odds heads."""

from crl_jax.nn.heads import LinearMechanisms, QuadraticHead, RankOneHead
from crl_jax.nn.images import Convolutions, Keypoints
from crl_jax.nn.modes import apply_module, init_module, training
from crl_jax.nn.pretrained import Pretrained
from crl_jax.nn.tables import MLP, Decoder, Encoder

__all__ = [
    "MLP",
    "Convolutions",
    "Decoder",
    "Encoder",
    "Keypoints",
    "LinearMechanisms",
    "Pretrained",
    "QuadraticHead",
    "RankOneHead",
    "apply_module",
    "init_module",
    "training",
]
