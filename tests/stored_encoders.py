"""The encoder of a stored model. A stored pickle names this module, so it must stay as it is."""

import flax.linen as nn


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.tanh(nn.BatchNorm(use_running_average=not train)(nn.Dense(6)(x)))
