"""From a recipe's defaults and the user's `Config` to the numbers of one training."""

import math
from collections import namedtuple
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from crl_jax.config import SETTINGS, Config
from crl_jax.methods.base import Hyper
from crl_jax.schedule import QUICK, USUAL, Pace, Schedule
from crl_jax.support.arguments import check_setting

_PLANNED = ("steps", "batch_size", "hidden", "decoder_hidden", *Hyper._fields)
_FALLBACK = {"hidden": 128, "decoder_hidden": 128}
# What grows with the effort, and by which power of it. The work grows with the square of a width.
_EFFORT = {"steps": 0.5, "batch_size": 0.25, "hidden": 0.125, "decoder_hidden": 0.125}


class Problem(NamedTuple):
    """The sizes that a recipe's defaults may depend on.

    Attributes:
        environments: With the control.
        rows: Training rows in all.
        shape: Of one row, as the networks see it.
        latents: Dimensions of the representation, with the context latents.
        encoder: "mlp", "conv", "keypoint" or "custom".
        noise: The variance of each feature's noise, if they are the factors of a noisy table.
        accelerator: It trains on a GPU or a TPU.
    """

    environments: int
    rows: int
    shape: tuple[int, ...]
    latents: int
    encoder: str = "mlp"
    noise: float | None = None
    accelerator: bool = False

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1


class Plan(NamedTuple):
    """A `Config` with its defaults filled in.

    Attributes:
        rows: Per environment and step.
        hyper: Has the fields of `Hyper`, then the recipe's own weights.
        shares: The least and the most of `steps` that are taken. Held-out rows decide between them.
    """

    steps: int
    rows: int
    hidden: int
    decoder_hidden: int
    hyper: Hyper
    shares: tuple[float, float] = (1, 1)
    pace: Pace = USUAL

    @property
    def schedule(self) -> Schedule:
        return Schedule.of(self.steps, self.shares)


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
    for name, power in _EFFORT.items():
        if config.effort and name not in given and (problem.is_table or name != "hidden"):
            values[name] = max(round(values[name] * config.effort**power), 1)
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


def _filling(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """An accelerator takes its steps one by one too, but has room for more rows and whole tiles."""
    widths = {name: 128 * math.ceil(defaults[name] / 128) for name in _FALLBACK}
    return widths | {"batch_size": 4 * defaults["batch_size"]}


def hybrid_defaults(problem: Problem) -> dict[str, Any]:
    if not problem.is_table:
        return image_defaults(problem, keypoint_steps=1000)
    size = max(problem.latents / 10, 1.0)
    # With few rows the classifier learns them by heart, so it gets less say and less time.
    # Interventions on one latent add their rows up.
    classes = min(problem.environments, 4 * (problem.latents + 1))
    plenty = min(problem.rows / classes / 9000, 1.0) ** 0.5
    # Few features make steps cheap and folds likely. With plenty of rows, little can overfit.
    narrow = min(max(100 / problem.shape[0], 1.0), 5.0) ** (plenty**2)
    # The decoder grows fastest: the likelihood is only as good as its tangents.
    growth = min(size**0.86, 4.0)
    defaults = {
        "steps": 200 * round(13 * max(plenty, 0.6) * size**0.22 * narrow**0.4),
        "batch_size": max(
            (112 if plenty == narrow == 1 else 128) * growth, 2 * problem.environments
        ),
        "hidden": 32 * round(4 * growth),
        "decoder_hidden": 32 * round(5 * growth**1.34),
        "learning_rate": 0.013 * narrow**0.25 / growth,
        "weight_decay": 0.2 / plenty / narrow,
        "contrast_weight": 2.5 * plenty * size**0.72,
        "reconstruction_weight": max(2.0 * min(problem.latents, 10), 14.0) * size**0.15,
        "likelihood_weight": 0.4,
    }
    if problem.noise is None:
        return defaults | _filling(defaults) if problem.accelerator and size >= 2 else defaults
    # Factors are few and bend gently, and the likelihood says what their reconstruction is worth.
    return defaults | {
        "steps": 3000,
        "batch_size": max(192, 2 * problem.environments),
        "hidden": 16 * round(4 * growth),
        "decoder_hidden": 16 * round(4 * growth),
        "learning_rate": 0.01,
        "weight_decay": 0.1,
        "contrast_weight": 1.2,
        "reconstruction_weight": 0.06 * problem.shape[0] / problem.noise,
    }


def first_plan(config: Config, problem: Problem) -> Plan:
    """Return that of the hybrid's first training, which may end when held-out rows stop gaining.

    That is for its own networks on a plain table, unless the steps are given.
    """
    defaults = hybrid_defaults(problem)
    plain = problem.is_table and problem.encoder == "mlp" and problem.noise is None
    if config.steps or config.epochs or not plain:
        return make_plan(config, defaults, {}, problem)
    # With more say for the likelihood, fewer starts end in a fold.
    weight = 14.0 * max(problem.latents / 10, 1) ** 0.33
    plan = make_plan(config, defaults | {"reconstruction_weight": weight}, {}, problem)
    # Only long trainings of many features are worth cutting short.
    least = 2000 * max(100 / problem.shape[0], 1) ** 0.8 * max(problem.latents / 10, 1) ** 0.6
    return plan._replace(shares=(min(least / defaults["steps"], 1), 1.4), pace=QUICK)


def going_on(first: Plan) -> Plan:
    """Return the plan by which a first training goes on: a repair's, with the usual steps."""
    return repair(first, 1)._replace(
        steps=first.steps, shares=(1, 1), pace=QUICK._replace(skip=1.0)
    )


def wider(usual: Plan) -> Plan:
    """A wider head lets the encoder stay bent, which weight decay favours and the labels do not."""
    hyper = usual.hyper._replace(
        weight_decay=0.3 * usual.hyper.weight_decay,
        contrast_weight=2.0 * usual.hyper.contrast_weight,
    )
    return usual._replace(hyper=hyper)


def repair(first: Plan, number: Any) -> Plan:
    """The classifier is content with a fold, and the decoder is not.

    So a repair trains for longer, and each one gives the classifier less say.
    """
    hyper = first.hyper._replace(
        weight_decay=0.5 * first.hyper.weight_decay,
        contrast_weight=1.2 / (1 + number) * first.hyper.contrast_weight,
        reconstruction_weight=1.5 * first.hyper.reconstruction_weight,
    )
    return first._replace(steps=3 * first.steps, hyper=hyper)
