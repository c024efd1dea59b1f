"""From a recipe's defaults and the user's `Config` to the numbers of one training."""

import math
from collections import namedtuple
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from crl_jax.config import SETTINGS, Config
from crl_jax.methods.base import Hyper
from crl_jax.support.arguments import check_setting

_PLANNED = ("steps", "batch_size", "hidden", "decoder_hidden", *Hyper._fields)
_FALLBACK = {"hidden": 128, "decoder_hidden": 128}


class Problem(NamedTuple):
    """The sizes that a recipe's defaults may depend on.

    Attributes:
        environments: With the control.
        rows: Training rows in all.
        shape: Of one row, as the networks see it.
        latents: Dimensions of the representation, with the context latents.
        encoder: "mlp", "conv", "keypoint" or "custom".
    """

    environments: int
    rows: int
    shape: tuple[int, ...]
    latents: int
    encoder: str = "mlp"

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1


class Plan(NamedTuple):
    """A `Config` with its defaults filled in.

    Attributes:
        rows: Per environment and step.
        hyper: Has the fields of `Hyper`, then the recipe's own weights.
    """

    steps: int
    rows: int
    hidden: int
    decoder_hidden: int
    hyper: Hyper


@cache
def _hyper_with(own: tuple[str, ...]) -> Any:
    return namedtuple("Hyper", Hyper._fields + own) if own else Hyper


def make_plan(
    config: Config, defaults: Mapping[str, Any], weights: Mapping[str, float], problem: Problem
) -> Plan:
    """Fill in what `config` leaves open, from a recipe's `defaults` and its own `weights`."""
    for name in defaults:
        check_setting(name, (*_PLANNED, *weights))
    usual = {name: value for name, value in vars(Config()).items() if value is not None}
    given = {name: value for name in SETTINGS if (value := getattr(config, name)) is not None}
    given = {name: value for name, value in given.items() if value != usual.get(name)}
    values = {**_FALLBACK, **usual, **weights, **defaults, **given, **(config.weights or {})}
    if missing := {"steps", "batch_size", "learning_rate"} - values.keys():
        raise ValueError(f"The recipe's plan lacks {', '.join(sorted(missing))}.")
    rows = max(round(values["batch_size"] / problem.environments), 1)
    if config.epochs:
        values["steps"] = math.ceil(config.epochs * problem.rows / (rows * problem.environments))
    kind = _hyper_with(tuple(weights))
    hyper = kind(*(float(values.get(name, 0.0)) for name in kind._fields))
    return Plan(values["steps"], rows, values["hidden"], values["decoder_hidden"], hyper)


def image_defaults(problem: Problem, keypoint_steps: int = 1400) -> dict[str, Any]:
    """Return the defaults on images, which depend on the encoder far more than on the method."""
    keypoints = problem.encoder == "keypoint"
    widths = {"keypoint": max(problem.latents + 4, 8), "conv": 32}
    return {
        "steps": keypoint_steps if keypoints else 4000,
        "batch_size": max(64, 6 * problem.environments),
        "hidden": widths.get(problem.encoder, 256),
        "decoder_hidden": 128,
        "learning_rate": 1e-2 if keypoints else 3e-3,
        "weight_decay": 0.0 if keypoints else 0.1,
        "contrast_weight": 1.0,
        "reconstruction_weight": 1.0,
        "likelihood_weight": 1.0,
    }
