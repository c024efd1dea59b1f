"""Settings, and the one home of their defaults."""

import difflib
import json
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from crl_jax.checks import check_choice, check_integer, check_number
from crl_jax.methods.base import Hyper

METHODS = ("hybrid", "contrastive", "vae", "linear")
ENCODERS = ("auto", "mlp", "conv", "keypoint")


class Problem(NamedTuple):
    """The sizes that defaults may depend on.

    Attributes:
        environments: With the control.
        rows: Training rows in all.
        shape: Of one row, as the networks see it.
        latents: Dimensions of the representation, with the context latents.
    """

    environments: int
    rows: int
    shape: tuple[int, ...]
    latents: int
    encoder: str = "mlp"


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that is not an argument of the estimator. None picks a default from the data.

    Attributes:
        steps: Optimiser steps.
        epochs: Passes over the training rows, instead of `steps`.
        batch_size: Rows per step, shared equally between the environments.
        hidden: Width of the encoder. For the keypoint encoder, its number of keypoints.
        decoder_hidden: Width of the decoder.
        learning_rate: At its peak.
        weight_decay: Of AdamW, on the networks' kernels. The decoder gets a quarter.
        contrast_weight: Of the cross-entropy.
        reconstruction_weight: Of the decoder's mean squared error.
        likelihood_weight: Of the hybrid's Gaussian likelihood, or of the VAE's KL term.
        acyclicity_weight: Of NOTEARS, in the contrastive method.
        sparsity_weight: Of the absolute edge weights, in the contrastive method.
        centering_weight: Of the squared mean latent of the control, in the contrastive method.
        validation_fraction: Of each environment's rows, held out from training.
        edge_threshold: The edge score above which an edge is kept.
        max_repairs: How often the hybrid may train again when held-out checks find a bad optimum.
        refine: Fit the hybrid's latents again under the order, then under the graph.
        image_size: Images are averaged down until no side is longer than this.
        device_bytes: Data larger than this is streamed to the device in windows.
        checkpoint_dir: Training is saved here, and a fit with the same data, settings and
            `random_state` goes on from it.
        progress: Show a progress bar. None shows one on a terminal.
    """

    steps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    hidden: int | None = None
    decoder_hidden: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    contrast_weight: float | None = None
    reconstruction_weight: float | None = None
    likelihood_weight: float | None = None
    acyclicity_weight: float = 1e-5
    sparsity_weight: float = 1e-4
    centering_weight: float = 0.1
    validation_fraction: float | None = None
    edge_threshold: float | None = None
    max_repairs: int = 3
    refine: bool = True
    image_size: int = 32
    device_bytes: int = 1 << 30
    checkpoint_dir: str | os.PathLike[str] | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "epochs", "batch_size", "hidden", "decoder_hidden"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        for name in (*Hyper._fields, "edge_threshold", "validation_fraction"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), positive=name == "learning_rate")
        if self.validation_fraction is not None and not 0 < self.validation_fraction <= 0.5:
            raise ValueError("validation_fraction must be above 0 and at most 0.5.")
        if self.steps and self.epochs:
            raise ValueError("Give steps or epochs, not both.")
        check_choice("refine", self.refine, (True, False))
        check_integer("max_repairs", self.max_repairs, 0)
        check_integer("image_size", self.image_size, 8, 256)
        check_integer("device_bytes", self.device_bytes, 1)

    def held_out_fraction(self, method: str) -> float:
        """Return the share of rows to hold out. The paper's is a fifth."""
        return self.validation_fraction or (0.2 if method == "contrastive" else 0.1)


def parse_value(text: str) -> Any:
    """Read a number, true, false or null from a flag. Anything else stays text."""
    try:
        return json.loads(text.strip().lower())
    except ValueError:
        return text.strip()


def check_setting(name: str, known: Iterable[str]) -> None:
    if name not in (known := list(known)):
        close = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(known)}."
        raise ValueError(f"Unknown setting {name!r}. {hint}")


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Read fields of `Config` from texts such as "steps=500"."""
    settings = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        check_setting(name, (field.name for field in fields(Config)))
        settings[name] = value if name == "checkpoint_dir" else parse_value(value)
    return settings


class Plan(NamedTuple):
    """A `Config` with its defaults filled in, for one method and problem.

    Attributes:
        rows: Per environment and step.
    """

    steps: int
    rows: int
    hidden: int
    decoder_hidden: int
    hyper: Hyper


def make_plan(config: Config, method: str, problem: Problem) -> Plan:
    """Fill in what `config` leaves open."""
    check_choice("method", method, METHODS)
    defaults = (_image_defaults if len(problem.shape) > 1 else _table_defaults)(method, problem)
    given = {
        f.name: value for f in fields(config) if (value := getattr(config, f.name)) is not None
    }
    values = defaults | given
    rows = max(round(values["batch_size"] / problem.environments), 1)
    if config.epochs:
        values["steps"] = math.ceil(config.epochs * problem.rows / (rows * problem.environments))
    hyper = Hyper(*(float(values.get(name, 0.0)) for name in Hyper._fields))
    return Plan(values["steps"], rows, values["hidden"], values["decoder_hidden"], hyper)


def repair_plan(plan: Plan, repair: int) -> Plan:
    """Return the plan of the first, second or a later repair of a folded representation.

    The classifier is content with a fold, and the decoder is not. So a repair trains for longer,
    and each one gives the classifier less say.
    """
    hyper = plan.hyper._replace(
        weight_decay=0.5 * plan.hyper.weight_decay,
        contrast_weight=1.2 / (1 + repair) * plan.hyper.contrast_weight,
        reconstruction_weight=1.5 * plan.hyper.reconstruction_weight,
    )
    return plan._replace(steps=3 * plan.steps, hyper=hyper)


def _table_defaults(method: str, problem: Problem) -> dict[str, Any]:
    size = max(problem.latents / 10, 1.0)
    if method == "contrastive":
        return {
            "steps": 200 * round(35 * size**0.5),
            "batch_size": 512,
            "hidden": 512,
            "decoder_hidden": 0,
            "learning_rate": 3e-3,
            "weight_decay": 0.15,
            "contrast_weight": 1.0,
        }
    if method != "hybrid":
        return {
            "steps": 4000,
            "batch_size": 128,
            "hidden": 128,
            "decoder_hidden": 128,
            "learning_rate": 5e-3,
            "reconstruction_weight": 30.0 * problem.latents,
            "likelihood_weight": 1.0,
        }
    # With few rows the classifier learns them by heart, so it gets less say and less time.
    plenty = min(problem.rows / problem.environments / 9000, 1.0) ** 0.5
    # Few features make steps cheap and folds likely. With plenty of rows, little can overfit.
    narrow = min(max(100 / problem.shape[0], 1.0), 5.0) ** (plenty**2)
    # The decoder grows fastest: the likelihood is only as good as its tangents.
    growth = min(size**0.86, 4.0)
    return {
        "steps": 200 * round(13 * max(plenty, 0.6) * size**0.22 * narrow**0.4),
        "batch_size": max(128 * growth, 2 * problem.environments),
        "hidden": 32 * round(4 * growth),
        "decoder_hidden": 32 * round(5 * growth**1.34),
        "learning_rate": 0.013 * narrow**0.25 / growth,
        "weight_decay": 0.2 / plenty / narrow,
        "contrast_weight": 2.5 * plenty * size**0.72,
        "reconstruction_weight": max(2.0 * min(problem.latents, 10), 14.0) * size**0.15,
        "likelihood_weight": 0.4,
    }


def _image_defaults(method: str, problem: Problem) -> dict[str, Any]:
    keypoints = problem.encoder == "keypoint"
    widths = {"keypoint": max(problem.latents + 4, 8), "conv": 32}
    return {
        "steps": (1000 if method == "hybrid" else 1400) if keypoints else 4000,
        "batch_size": max(64, 6 * problem.environments),
        "hidden": widths.get(problem.encoder, 256),
        "decoder_hidden": 128,
        "learning_rate": 1e-2 if keypoints else 3e-3,
        "weight_decay": 0.0 if keypoints else 0.1,
        "contrast_weight": 1.0,
        "reconstruction_weight": 230.0 * problem.latents if method == "vae" else 1.0,
        "likelihood_weight": 1.0,
    }
